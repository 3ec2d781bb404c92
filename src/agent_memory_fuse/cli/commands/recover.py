"""`recover`: the bytes of saves that failed."""

from contextlib import suppress
from pathlib import Path

import click
import msgspec

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.app.ops.recovery_apply import Applied, CopyApplier
from agent_memory_fuse.app.reporting.failures import classify
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.command import group
from agent_memory_fuse.cli.commands.calls import sender_to
from agent_memory_fuse.cli.options.common import PATH_IN_MOUNT, json_option, state_dir_option
from agent_memory_fuse.cli.options.connection import from_root, mount_or_connection
from agent_memory_fuse.cli.output import complain, print_content, print_json, print_table, say
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError, StoreError
from agent_memory_fuse.recovery.folder import DamagedRecord, RecoveryFolder
from agent_memory_fuse.recovery.record import Copy


@group("recover list")
def recover() -> None:
    """Get back what a failed save had written."""


@recover.command("list", examples=["recover list --json"])
@state_dir_option
@json_option
def list_copies(state_dir: Path, as_json: bool) -> None:
    """List the recovery copies, oldest first."""
    folder = RecoveryFolder(state_dir)
    copies = folder.copies(_name_damage)
    if as_json:
        print_json([_as_json(folder, copy) for copy in copies])
    elif copies:
        print_table(
            ["ID", "TIME", "STORE", "SCOPE", "PATH", "SIZE", "CAUSE"],
            ([c.id, c.time, c.store, c.scope, c.path, c.size, _cause(c)] for c in copies),
        )
    else:
        say(f"no recovery copies in {folder.path}")


@recover.command(examples=[f"{PROGRAM} recover show 3fa85f64c1d2 | diff ~/memory/notes.md -"])
@state_dir_option
@click.argument("copy_id", metavar="ID")
def show(state_dir: Path, copy_id: str) -> None:
    """Print a copy."""
    folder = RecoveryFolder(state_dir)
    print_content(folder.data_path(folder.find(copy_id)).read_bytes())


@recover.command(
    examples=[
        "recover apply 3fa85f64c1d2 --mountpoint ~/memory --to notes/mine.md",
        "recover apply --all --merge --mountpoint ~/memory",
    ]
)
@click.argument("copy_id", metavar="[ID]", required=False)
@click.option("--all", "every", is_flag=True, help="Every copy of this scope, oldest first.")
@click.option("--merge", is_flag=True, help="If the file has changed since, keep both edits.")
@click.option("--to", type=PATH_IN_MOUNT, help="Another file in the scope to save it as.")
@click.option("--force", is_flag=True, help="Go ahead even if the file has changed since.")
@state_dir_option
@mount_or_connection(needs_store=True)
def apply(
    copy_id: str | None,
    every: bool,
    merge: bool,
    to: str | None,
    force: bool,
    state_dir: Path,
    target: MountEntry | ConnectionOptions,
) -> None:
    """Save a copy after all, then drop it. An append goes on the end of the file."""
    if every == (copy_id is not None):
        raise ConfigError("give either the ID of a copy or --all; `recover list` shows the ids")
    if every and (force or to is not None):
        raise ConfigError("--to and --force are for one copy at a time, and not for --all")
    folder = RecoveryFolder(state_dir)
    copy = None if copy_id is None else folder.find(copy_id)
    path = None if to is None else _shown_path(target, to)
    send = sender_to(target, state_dir)
    with folder.applying(lambda: complain("waiting for another `recover apply` to end")):
        copies = CopyApplier(folder, send)
        if copy is None:
            _apply_all(copies, merge=merge)
        else:
            applied = copies.apply(copy.id, to=path, force=force, merge=merge)
            say(f"{applied} {path or copy.path}{_caveat(copy)}")


@recover.command(examples=["recover drop 3fa85f64c1d2 9c01e7b2d4aa", "recover drop --superseded"])
@click.argument("copy_ids", metavar="[ID]...", nargs=-1)
@click.option("--superseded", is_flag=True, help="Every copy that a later save has superseded.")
@state_dir_option
def drop(copy_ids: tuple[str, ...], superseded: bool, state_dir: Path) -> None:
    """Delete copies for good."""
    if not (copy_ids or superseded):
        raise ConfigError("give the IDs of copies, or --superseded; `recover list` shows them")
    folder = RecoveryFolder(state_dir)
    doomed = {}  # all are looked up first, so that a mistyped id drops none
    for text in copy_ids:
        try:
            what = f"a copy of {folder.find(text).path}"
        except DamagedRecord:
            what = "whose record can't be read"
        doomed[folder.id_of(text)] = what
    if superseded:
        doomed |= {c.id: f"a copy of {c.path}" for c in folder.copies(_name_damage) if c.superseded}
    for copy_id, what in doomed.items():
        folder.drop(copy_id)
        say(f"dropped {copy_id}, {what}")
    if not doomed:
        say("no copy is superseded")


def _apply_all(copies: CopyApplier, *, merge: bool) -> None:
    def report(copy: Copy, outcome: Applied | StoreError | ConfigError) -> None:
        if isinstance(outcome, Applied):
            say(f"{copy.id}: {outcome} {copy.path}{_caveat(copy)}")
        else:
            complain(f"{copy.id}: {copy.path} is left: {outcome}")

    for damage in copies.damaged:
        _name_damage(damage)
    tally = copies.apply_all(report, merge=merge)
    left = {
        "failed": len(tally.errors),
        "not tried": tally.total - tally.done - len(tally.errors),
        "superseded": tally.superseded,
        "of other scopes or services": tally.elsewhere,
        "damaged": len(copies.damaged),
    }
    rest = ", ".join(f"{count} {kind}" for kind, count in left.items() if count)
    say(f"applied {tally.done} of {tally.total}; left: {rest or 'none'}")
    if errors := [*copies.damaged, *tally.errors]:
        click.get_current_context().exit(classify(errors[-1]).exit_code)


def _caveat(copy: Copy) -> str:
    return " (cut off: it may lack its end)" if copy.incomplete else ""


def _name_damage(damage: DamagedRecord) -> None:
    complain(f"warning: {damage}")


def _as_json(folder: RecoveryFolder, copy: Copy) -> dict[str, object]:
    fields: dict[str, object] = msgspec.to_builtins(copy)
    del fields["attempts"], fields["replaces"]
    return fields | {"may_be_stored": copy.is_in_doubt, "file": str(folder.data_path(copy))}


def _cause(copy: Copy) -> str:
    facts = {
        "an append": copy.append,
        "cut off": copy.incomplete,
        "may have been stored": copy.is_in_doubt,
        "superseded": copy.superseded,
    }
    notes = [note for note, applies in facts.items() if applies]
    return f"{copy.cause} ({', '.join(notes)})" if notes else copy.cause


def _shown_path(target: MountEntry | ConnectionOptions, text: str) -> str:
    """`text` as the shell means it if that is inside the mount, and else from the scope's root."""
    found = None
    if isinstance(target, MountEntry):
        with suppress(ConfigError):
            found = mount_table.locate(text)
        if found and found[0].source != target.source:
            raise ConfigError(f"--to must name a file inside {target.mountpoint}, not {text!r}")
    path = found[1] if found else from_root(text)
    if text.endswith("/") or not paths.is_well_formed(path):
        raise ConfigError(f"--to must name a file, and {text!r} is a folder")
    return path
