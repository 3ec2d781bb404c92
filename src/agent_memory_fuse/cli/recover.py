"""`recover`: the bytes of saves that failed."""

from contextlib import suppress
from pathlib import Path

import click
import msgspec

from agent_memory_fuse.app.recovery import ApplyCopy
from agent_memory_fuse.cli.command import PROGRAM, group
from agent_memory_fuse.cli.options import (
    PATH_IN_MOUNT,
    json_option,
    mountpoint_option,
    state_dir_option,
)
from agent_memory_fuse.cli.output import print_content, print_json, print_table, say
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.memory.recovery import Copy, RecoveryFolder
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError, StoreError
from agent_memory_fuse.model.items import sha256

_id_argument = click.argument("copy_id", metavar="ID")


@group("recover list")
def recover() -> None:
    """Get back what a failed save had written."""


@recover.command("list", examples=["recover list --json"])
@state_dir_option
@json_option
def list_copies(state_dir: Path, as_json: bool) -> None:
    """List the recovery copies, oldest first."""
    folder = RecoveryFolder(state_dir)
    copies = folder.copies()
    if as_json:
        print_json([msgspec.to_builtins(c) | {"file": str(folder.data_path(c))} for c in copies])
    elif copies:
        print_table(
            ["ID", "TIME", "STORE", "SCOPE", "PATH", "SIZE", "CAUSE"],
            ([c.id, c.time, c.store, c.scope, c.path, c.size, _cause(c)] for c in copies),
        )
    else:
        say(f"no recovery copies in {folder.path}")


@recover.command(examples=[f"{PROGRAM} recover show 3fa85f64c1d2 | diff ~/memory/notes.md -"])
@state_dir_option
@_id_argument
def show(state_dir: Path, copy_id: str) -> None:
    """Print a copy."""
    folder = RecoveryFolder(state_dir)
    print_content(folder.data_path(folder.find(copy_id)).read_bytes())


@recover.command(examples=["recover apply 3fa85f64c1d2 --mountpoint ~/memory --to notes/mine.md"])
@mountpoint_option
@click.option("--to", type=PATH_IN_MOUNT, help="Another file in the mount to save it as.")
@click.option("--force", is_flag=True, help="Go ahead even if the file has changed since.")
@state_dir_option
@_id_argument
def apply(mount: MountEntry, to: str | None, force: bool, state_dir: Path, copy_id: str) -> None:
    """Save a copy through a mount, then drop it. An append goes on the end of the file."""
    folder = RecoveryFolder(state_dir)
    copy = folder.find(copy_id)
    content = folder.data_path(copy).read_bytes()
    if sha256(content) != copy.sha256 and not force:
        raise ConfigError(f"{folder.data_path(copy)} has been altered; pass --force to use it")
    target = None if to is None else _shown_path(mount, to)
    try:
        changed = control_client.call(mount, ApplyCopy(copy, content, target, force))
    except StoreError as error:
        if error.outcome_open and sha256(content) == copy.sha256:  # warn the next try
            folder.write_record(msgspec.structs.replace(copy, may_be_stored=True))
        raise
    folder.drop(copy.id)
    verb = "appended to" if copy.append else "saved as" if changed else "already in"
    say(f"{verb} {target or copy.path}")


@recover.command(examples=["recover drop 3fa85f64c1d2"])
@state_dir_option
@_id_argument
def drop(state_dir: Path, copy_id: str) -> None:
    """Delete a copy for good."""
    folder = RecoveryFolder(state_dir)
    copy = folder.find(copy_id)
    folder.drop(copy.id)
    say(f"dropped {copy.id}, a copy of {copy.path}")


def _cause(copy: Copy) -> str:
    facts = {
        "an append": copy.append,
        "cut off": copy.incomplete,
        "may have been stored": copy.may_be_stored,
    }
    notes = [note for note, applies in facts.items() if applies]
    return f"{copy.cause} ({', '.join(notes)})" if notes else copy.cause


def _shown_path(mount: MountEntry, text: str) -> str:
    """`text` as the shell means it if that is inside the mount, and else from the mount's root."""
    holder, path = mount, paths.normalise("/" + text.removeprefix("./").lstrip("/"))
    with suppress(ConfigError):
        holder, path = mount_table.locate(text)
    if holder.source != mount.source or not paths.is_well_formed(path):
        raise ConfigError(f"--to must name a file inside {mount.mountpoint}, not {text!r}")
    return path
