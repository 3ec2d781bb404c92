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
from agent_memory_fuse.cli.options import MOUNTPOINT, log_options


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


@command("run --local /memory -- python agent.py")
@mount_options
@log_options
@click.argument("mountpoint", type=MOUNTPOINT)
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
def run(
    options: MountOptions, log: logs.LogOptions, mountpoint: str, program: Sequence[str]
) -> None:
    """Mount, run a command, store what it wrote, and unmount.

    Exits with the command's code, or with 1 if that is 0 but a save failed.
    """
    if "--" in sys.argv and len(sys.argv[sys.argv.index("--") + 1 :]) > len(program):
        raise click.UsageError("The mountpoint goes before --.")  # or we'd mount on the command
    _run_daemon(options, log, mountpoint, program)


def _run_daemon(
    options: MountOptions, log: logs.LogOptions, path: str, program: Sequence[str]
) -> None:
    gc.disable()  # What imports create lasts for good, so collecting only delays the mount.
    import trio

    from agent_memory_fuse.app.lifetime import UntilSignal, WhileCommandRuns
    from agent_memory_fuse.daemon.lifecycle import Daemon

    gc.freeze()
    gc.enable()
    logs.configure(log)
    daemon = Daemon(options, path, WhileCommandRuns(program) if program else UntilSignal())
    create = bool(program) or isinstance(options.connection.service, LocalService)
    click.get_current_context().exit(trio.run(partial(daemon.run, create_mountpoint=create)))
