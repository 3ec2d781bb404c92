"""The flags of `mount`, which `run` and `doctor` take too."""

import click

from agent_memory_fuse.app.runtime.options import MountOptions
from agent_memory_fuse.cli.options.common import (
    Decorator,
    flag,
    log_options,
    option_group,
    setting,
    state_dir_option,
)
from agent_memory_fuse.cli.options.connection import connection_options
from agent_memory_fuse.cli.options.profiles import PatternsOption
from agent_memory_fuse.cli.options.values import DURATION, MODE, PATTERN, SIZE, TIME, TIMEOUT, Kind
from agent_memory_fuse.memory.settings import Settings

_DEFAULTS = Settings()


def _tuning(name: str, kind: Kind, help: str) -> Decorator:
    default = getattr(_DEFAULTS, name.removeprefix("--").replace("-", "_"))
    return flag(name, help, type=kind, default=kind.format(default))


def _patterns(name: str, help: str) -> Decorator:
    return flag(name, help, cls=PatternsOption, type=PATTERN, multiple=True)


max_files_option = flag(
    "--max-files",
    "The service's limit of files in a scope.",
    type=click.IntRange(min=1),
    metavar="N",
    default=_DEFAULTS.max_files,
)
max_file_size_option = _tuning("--max-file-size", SIZE, "The service's limit on one file.")
protect_option = _patterns("--protect", "Paths that can't be changed, as in .amfignore.")
append_only_option = _patterns("--append-only", "Files that can only be created and added to.")
shutdown_timeout_option = flag(
    "--shutdown-timeout", "How long pending writes get at the end.", type=TIMEOUT, default="8s"
)

_settings_options = option_group(
    "settings",
    Settings,
    flag("--read-only", "Refuse every change, with EROFS.", is_flag=True),
    protect_option,
    append_only_option,
    _tuning("--content-ttl", DURATION, "How old the content that an open reads may be."),
    _tuning("--negative-ttl", DURATION, 'How old a "no such file" may be.'),
    _tuning("--metadata-ttl", DURATION, "How old the answer to a stat may be."),
    _tuning("--directory-ttl", DURATION, "How old a listing may be."),
    _tuning(
        "--stale-if-error", DURATION, "In an outage, read cached content up to this old. 0 is off."
    ),
    flag(
        "--read-guard",
        "For how long after a read a process can't replace what someone else has changed since. "
        "0 is off.  [default: while it lives]",
        type=DURATION,
        callback=lambda ctx, option, value: _DEFAULTS.read_guard if value is None else value,
    ),
    flag(
        "--merge", "Merge a save of *.md or *.txt with what others saved meanwhile.", is_flag=True
    ),
    _tuning("--file-mode", MODE, "The mode that files show, until chmod changes it."),
    _tuning("--dir-mode", MODE, "The same for folders."),
    _tuning("--mutation-timeout", TIMEOUT, "The longest that one write may take."),
    max_files_option,
    max_file_size_option,
    _tuning("--cache-size", SIZE, "Memory for cached content."),
)


# Passes `options: MountOptions`.
mount_options = option_group(
    "options",
    MountOptions,
    connection_options,
    _settings_options,
    setting("--at", "Show the scope as it was then, read-only.", type=TIME),
    flag("--allow-other", "Let other users read and write the files.", is_flag=True),
    flag("--history-files", "Show history under .amf/, deleted text included.", is_flag=True),
    state_dir_option,
    shutdown_timeout_option,
    log_options,
)
