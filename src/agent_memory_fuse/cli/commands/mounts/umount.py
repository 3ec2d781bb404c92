"""`umount`."""

import click

from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options.common import mountpoint_argument
from agent_memory_fuse.cli.output import complain
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.daemon.mountpoint import detach, is_dead, unmount
from agent_memory_fuse.daemon.requests import AwaitShutdown


@command("umount ~/memory")
@mountpoint_argument()
def umount(mountpoint: str) -> None:
    """Unmount, and wait until pending writes are settled."""
    mount = mount_table.require_mount_at(mountpoint)
    try:
        unsaved = control_client.call(mount, AwaitShutdown(), lambda watching: unmount(mount))
    except control_client.Unreachable:
        if is_dead(mount):
            detach(mount)
        else:
            unmount(mount)
            complain("unmounted, but its process is out of reach and may still be storing files")
        return
    if unsaved is None:
        complain("unmounted here; its process goes on serving a bind mount or another namespace")
    elif unsaved:
        raise click.ClickException(
            f"{unsaved} file(s) couldn't be stored; see `agent-memory-fuse recover list`"
        )
