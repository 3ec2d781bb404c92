"""`mount` and `run`."""

import gc
import sys
from collections.abc import Sequence
from functools import partial

import click

from agent_memory_fuse.app import logs
from agent_memory_fuse.app.options import LocalService, MountOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.mount_options import mount_options
from agent_memory_fuse.cli.options import MOUNTPOINT, as_flags, log_options, typed
from agent_memory_fuse.cli.sync import (
    allow_deletes_option,
    in_place_of_mount,
    interval_option,
    keep_syncing,
)
from agent_memory_fuse.model.errors import ConfigError


@command(
    "mount --local ~/memory",
    "mount --endpoint https://demo.cn-hangzhou.ots.aliyuncs.com --instance demo \\\n"
    "    --store agent_files --scope 'app#tenant#agent#run' --credential-file key ~/memory",
)
@mount_options
@log_options
@click.argument("mountpoint", type=MOUNTPOINT)
def mount(options: MountOptions, log: logs.LogOptions, mountpoint: str) -> None:
    """Mount a scope, and stay in the foreground until it is unmounted.

    An AGENT_MEMORY_* variable can stand in for any flag but --local and --at:
    AGENT_MEMORY_ENDPOINT for --endpoint, and so on.
    """
    _run_daemon(options, log, mountpoint, ())


@command("run --local /memory -- python agent.py", "run --sync --local memory -- python agent.py")
@click.option("--sync", is_flag=True, help="Sync an ordinary folder, for a machine with no FUSE.")
@interval_option
@allow_deletes_option
@mount_options
@log_options
@click.argument("mountpoint", type=MOUNTPOINT)
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
def run(
    options: MountOptions,
    log: logs.LogOptions,
    mountpoint: str,
    program: Sequence[str],
    sync: bool,
    interval: float,
    allow_deletes: bool,
) -> None:
    """Mount, run a command, store what it wrote, and unmount.

    With --sync there is no mount: the folder is synced before, during and after the command.
    Exits with the command's code, or with 1 if that is 0 but a save failed.
    """
    if "--" in sys.argv and len(sys.argv[sys.argv.index("--") + 1 :]) > len(program):
        raise click.UsageError("The mountpoint goes before --.")  # or we'd mount on the command
    if sync:
        logs.configure(log)
        synced = in_place_of_mount(options, mountpoint, interval, allow_deletes=allow_deletes)
        click.get_current_context().exit(keep_syncing(synced, program))
    if needless := typed("interval", "allow_deletes"):
        raise ConfigError(f"give --sync, or leave out {as_flags(needless)}")
    _run_daemon(options, log, mountpoint, program)


def _run_daemon(
    options: MountOptions, log: logs.LogOptions, path: str, program: Sequence[str]
) -> None:
    gc.disable()  # What imports create lasts for good, so collecting only delays the mount.
    import trio

    from agent_memory_fuse.app.lifetime import UntilSignal, WhileCommandRuns
    from agent_memory_fuse.daemon.host import check_binding

    check_binding()
    from agent_memory_fuse.daemon.lifecycle import Daemon

    gc.freeze()
    gc.enable()
    logs.configure(log)
    daemon = Daemon(options, path, WhileCommandRuns(program) if program else UntilSignal())
    create = bool(program) or isinstance(options.connection.service, LocalService)
    click.get_current_context().exit(trio.run(partial(daemon.run, create_mountpoint=create)))
