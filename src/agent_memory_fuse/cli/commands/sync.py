"""`sync`, and what `run --sync` shares with it."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from platformdirs import user_config_path

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.app.reporting.failures import advice
from agent_memory_fuse.app.runtime.options import ConnectionOptions, MountOptions, SyncOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options import profiles, values
from agent_memory_fuse.cli.options.common import (
    as_flags,
    flag,
    json_option,
    log_options,
    mountpoint_argument,
    setting,
    state_dir_option,
    typed,
)
from agent_memory_fuse.cli.options.connection import connection_options
from agent_memory_fuse.cli.options.mount import (
    append_only_option,
    max_file_size_option,
    max_files_option,
    protect_option,
    shutdown_timeout_option,
)
from agent_memory_fuse.cli.output import complain, print_json, say, showing_progress
from agent_memory_fuse.control.protocol import Progress
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.sync.plan.steps import Action, Direction, Report, Step, Trouble, Wishes
from agent_memory_fuse.sync.scan.folder import MARKER

if TYPE_CHECKING:
    from agent_memory_fuse.app.runtime.lifetime import Lifetime

_DONE = {
    Action.PUSH: "pushed",
    Action.PULL: "pulled",
    Action.MERGE: "merged",
    Action.CONFLICT: "in conflict",
    Action.RENAME_LOCAL: "renamed here",
    Action.RENAME_REMOTE: "renamed in the scope",
    Action.DELETE_LOCAL: "deleted here",
    Action.DELETE_REMOTE: "deleted in the scope",
}

interval_option = flag(
    "--interval", "The time between passes of a sync.", type=values.TIMEOUT, default="10s"
)
# No variable sets it: consent to deletes is given for one command.
allow_deletes_option = click.option(
    "--allow-deletes", is_flag=True, help="Carry out the deletes that a sync would hold back."
)


@command(
    "sync --local ~/memory",
    "sync --local --direction push --dry-run ~/notes",
    "sync --watch --endpoint https://demo.cn-hangzhou.ots.aliyuncs.com --instance demo \\\n"
    "    --store agent_files --scope 'app#tenant#agent#run' --credential-file key ~/memory",
)
@setting(
    "--direction",
    "push only imports the folder, and pull only exports the scope.",
    type=values.Choice(*map(str, Direction)),
    default="both",
)
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@allow_deletes_option
@click.option("--watch", is_flag=True, help="Keep going until a signal.")
@interval_option
@json_option
@connection_options
@protect_option
@append_only_option
@max_files_option
@max_file_size_option
@state_dir_option
@shutdown_timeout_option
@log_options
@mountpoint_argument("folder", metavar="DIR")
def sync(
    connection: ConnectionOptions,
    log: logs.LogOptions,
    folder: str,
    direction: str,
    dry_run: bool,
    allow_deletes: bool,
    watch: bool,
    interval: float,
    as_json: bool,
    state_dir: Path,
    shutdown_timeout: float,
    **settings: Any,
) -> None:
    """Keep an ordinary folder in step with a scope, with no FUSE.

    Exits with 0 if nothing remains to do, and with 1 if a file could not be synced, a conflict
    arose or a delete was held back.
    """
    if watch and (dry_run or as_json):
        raise ConfigError("--watch can't be combined with --dry-run or --json")
    if not watch and (needless := typed("interval", "shutdown_timeout")):
        raise ConfigError(f"give --watch, or leave out {as_flags(needless)}")
    read_only = connection.rules.read_only and not typed("direction")
    way = Direction.PULL if read_only else Direction(direction)
    options = SyncOptions(
        connection=connection,
        settings=Settings(read_only, **settings),
        state_dir=state_dir,
        shutdown_timeout=shutdown_timeout,
        folder=_folder_path(folder),
        wishes=Wishes(direction=way, allow_deletes=allow_deletes, dry_run=dry_run),
        interval=interval,
        settings_file=_settings_file(),
    )
    logs.configure(log)
    code = keep_syncing(options) if watch else _sync_once(options, as_json=as_json)
    click.get_current_context().exit(code)


def in_place_of_mount(
    mount: MountOptions, folder: str, interval: float, *, allow_deletes: bool
) -> SyncOptions:
    """The flags of `run`. Those about caching do no harm, so one command line serves both ways."""
    if mount.at:
        raise ConfigError("--sync can't be combined with --at")
    way = Direction.PULL if mount.settings.read_only else Direction.BOTH
    return SyncOptions(
        connection=mount.connection,
        settings=mount.settings,
        state_dir=mount.state_dir,
        shutdown_timeout=mount.shutdown_timeout,
        folder=_folder_path(folder),
        wishes=Wishes(direction=way, allow_deletes=allow_deletes),
        interval=interval,
        settings_file=_settings_file(),
    )


def _folder_path(text: str) -> Path:
    if not text:  # such as from a variable that isn't set, and Path would make it "."
        raise ConfigError("the folder's path is empty")
    return Path(text).absolute()


def keep_syncing(options: SyncOptions, command: "Lifetime | None" = None) -> int:
    """While `command` runs, or with none until a signal."""
    import trio

    from agent_memory_fuse.app.runtime import lifetime
    from agent_memory_fuse.app.runtime.sync_watch import SyncWatch

    watch = SyncWatch(options, command or lifetime.Lifetime(), for_command=bool(command))
    return trio.run(watch.run, showing_progress)


def _settings_file() -> Path:
    """The one in use, or else the usual one. It may hold a credential."""
    given = profiles.current().config or user_config_path(PROGRAM) / "config.toml"
    return Path(os.path.realpath(os.path.expanduser(given)))


def _sync_once(options: SyncOptions, *, as_json: bool) -> int:
    import trio

    from agent_memory_fuse.app.runtime.sync import sync_once

    with showing_progress() as show:
        report = trio.run(sync_once, options, lambda *now: show(Progress(*now)))
    (_print_json if as_json else _print_text)(report, options)
    if report.failure:
        complain(f"{report.failure}; {advice(report.failure)}")
    return report.exit_code


def _print_json(report: Report, options: SyncOptions) -> None:
    failure = report.failure
    print_json(
        {
            "folder": str(options.folder),
            "dry_run": options.wishes.dry_run,
            "first_sync": report.first_sync,
            "changes": report.changes,
            "problems": report.problems,
            "other_way": report.other_way,
            "left_out": list(report.left_out),
            "unseen_pulls": report.unseen_pulls,
            "error": failure and {**failure.event_fields(), "message": failure.message},
        }
    )


def _print_text(report: Report, options: SyncOptions) -> None:
    for step in report.changes:
        say(_describe(step))
    for path, note in report.notes():
        say(f"note: {path[1:]}: {note}")
    for names, reason in report.left_out_in_brief():
        say(f"left out: {names} ({reason})")
    for problem in report.problems:
        complain(f"{problem.path[1:]} is not synced: {problem.message}")
    if any(problem.reason is Trouble.DELETE_HELD for problem in report.problems):
        complain(f"to put those files back instead, delete {options.folder}{MARKER} and sync")
    counts = Counter(_DONE[step.action] for step in report.changes)
    counts["not synced"] = len(report.problems)
    counts["left for a pass the other way"] = len(report.other_way)
    summary = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    if summary or not report.failure:
        prefix = "Dry run, so nothing was changed: " if options.wishes.dry_run else ""
        nothing = "nothing to do" + (": the scope is empty" if report.scope_is_empty else "")
        say(prefix + (summary or nothing))


def _describe(step: Step) -> str:
    line = f"{_DONE[step.action]}: {step.path[1:]}"
    if step.to is None:
        return line
    link = "; the local text is in " if step.action is Action.CONFLICT else " -> "
    return line + link + step.to[1:]
