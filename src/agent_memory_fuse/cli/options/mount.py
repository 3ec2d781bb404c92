"""The flags of `mount`, which `run` and `doctor` take too."""

from typing import Any

import click

from agent_memory_fuse.app.runtime.options import MountOptions
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import (
    Decorator,
    flag,
    option_group,
    setting,
    state_dir_option,
)
from agent_memory_fuse.cli.options.connection import connection_options
from agent_memory_fuse.cli.options.settings import PatternsOption
from agent_memory_fuse.memory.settings import Settings

_DEFAULTS = Settings()


def _duration(name: str, help: str, kind: click.ParamType[float] = values.DURATION) -> Decorator:
    return flag(name, help, type=kind, default=values.format_duration(_default(name)))


def _size(name: str, help: str) -> Decorator:
    return flag(name, help, type=values.SIZE, default=values.format_size(_default(name)))


def _mode(name: str, help: str) -> Decorator:
    return flag(name, help, type=values.MODE, default=f"{_default(name):04o}")


def _patterns(name: str, help: str) -> Decorator:
    return flag(name, help, cls=PatternsOption, type=values.PATTERN, multiple=True)


def _default(name: str) -> Any:
    return getattr(_DEFAULTS, name.removeprefix("--").replace("-", "_"))


max_files_option = flag(
    "--max-files",
    "The service's limit of files in a scope.",
    type=click.IntRange(min=1),
    metavar="N",
    default=_DEFAULTS.max_files,
)
max_file_size_option = _size("--max-file-size", "The service's limit on one file.")
protect_option = _patterns("--protect", "Paths that can't be changed, as in .amfignore.")
append_only_option = _patterns("--append-only", "Files that can only be created and added to.")
shutdown_timeout_option = flag(
    "--shutdown-timeout",
    "How long pending writes get at the end.",
    type=values.TIMEOUT,
    default="8s",
)

_settings_options = option_group(
    "settings",
    Settings,
    flag("--read-only", "Refuse every change, with EROFS.", is_flag=True),
    protect_option,
    append_only_option,
    _duration("--content-ttl", "How old the content that an open reads may be."),
    _duration("--negative-ttl", 'How old a "no such file" may be.'),
    _duration("--metadata-ttl", "How old the answer to a stat may be."),
    _duration("--directory-ttl", "How old a listing may be."),
    _duration("--stale-if-error", "In an outage, read cached content up to this old. 0 is off."),
    flag(
        "--read-guard",
        "For how long after a read a process can't replace what someone else has changed since. "
        "0 is off.  [default: while it lives]",
        type=values.DURATION,
        callback=lambda ctx, option, value: _DEFAULTS.read_guard if value is None else value,
    ),
    flag(
        "--merge", "Merge a save of *.md or *.txt with what others saved meanwhile.", is_flag=True
    ),
    _mode("--file-mode", "The mode that files show, until chmod changes it."),
    _mode("--dir-mode", "The same for folders."),
    _duration("--mutation-timeout", "The longest that one write may take.", values.TIMEOUT),
    max_files_option,
    max_file_size_option,
    _size("--cache-size", "Memory for cached content."),
)


# Passes `options: MountOptions`.
mount_options = option_group(
    "options",
    MountOptions,
    connection_options,
    _settings_options,
    setting("--at", "Show the scope as it was then, read-only.", type=values.TIME),
    flag("--allow-other", "Let other users read and write the files.", is_flag=True),
    flag("--history-files", "Show history under .amf/, deleted text included.", is_flag=True),
    state_dir_option,
    shutdown_timeout_option,
)
