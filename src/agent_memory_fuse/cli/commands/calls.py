"""What the commands about history, conversations and stores have in common."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from agent_memory_fuse.app.ops.context import OnProgress, Sender, unwatched
from agent_memory_fuse.app.ops.history import Point
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import option_group, state_dir_path
from agent_memory_fuse.cli.options.profiles import forbids_changes
from agent_memory_fuse.cli.output import complain, showing_progress
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.control.protocol import Request
from agent_memory_fuse.model.errors import READ_ONLY, ConfigError, Reason, StoreError

ReplyT = TypeVar("ReplyT")

dry_run_option = click.option("--dry-run", is_flag=True, help="Print the plan, and stop.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Go ahead without asking.")

# Passes `point: Point | None`.
point_options = option_group(
    "point",
    Point.of,
    click.option("--version", type=values.NAME, metavar="ID", help="As `history` lists it."),
    click.option("--at", type=values.TIME, help="RFC 3339, a date, or an age such as 2h."),
)


def required(point: Point | None) -> Point:
    if point is None:
        raise ConfigError("give --version ID or --at TIME; `history` lists both")
    return point


def call_with_progress(send: Sender, request: Request[ReplyT]) -> ReplyT:
    with showing_progress() as on_progress:
        return send(request, on_progress)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        complain(f"note: {note}")


def reads_credential_from_stdin(target: MountEntry | ConnectionOptions) -> bool:
    return isinstance(target, ConnectionOptions) and target.credential.stdin


def sender_to(target: MountEntry | ConnectionOptions, state_dir: Path | None = None) -> Sender:
    """A way to the service until the command ends: through a mount, or from this process."""
    send: Sender
    if isinstance(target, MountEntry):
        send = partial(control_client.call, target)
    else:
        from agent_memory_fuse.app.runtime.direct import direct_sender

        direct = direct_sender(target, state_dir_path(state_dir))
        send = click.get_current_context().with_resource(direct)
    return partial(_send_only_reads, send) if forbids_changes() else send


def _send_only_reads(
    send: Sender, request: Request[ReplyT], on_progress: OnProgress = unwatched
) -> ReplyT:
    """A mount's gate knows only its own flags, and not this command's settings."""
    if request.writes and not getattr(request, "dry_run", False):
        raise StoreError(Reason.READ_ONLY_STORE, READ_ONLY)
    return send(request, on_progress)
