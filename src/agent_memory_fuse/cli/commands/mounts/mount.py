"""`mount`."""

import gc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agent_memory_fuse.app.runtime.options import MountOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options.common import FILE, flag, mountpoint_argument, setting, typed
from agent_memory_fuse.cli.options.mount import mount_options
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.model.errors import ConfigError

if TYPE_CHECKING:
    from agent_memory_fuse.app.runtime.lifetime import Lifetime

log_file_option = flag(
    "--log-file", "The log of a mount in the background.  [default: in the state folder]", type=FILE
)


@command(
    "mount --local ~/memory",
    "mount --daemon --profile org",
    "mount --endpoint https://demo.cn-hangzhou.ots.aliyuncs.com --instance demo \\\n"
    "    --store agent_files --scope 'app#tenant#agent#run' --credential-file key ~/memory",
)
@setting("--daemon", "Return once it is mounted, and go on in the background.", is_flag=True)
@log_file_option
@mount_options
@mountpoint_argument()
def mount(options: MountOptions, mountpoint: str, daemon: bool, log_file: Path | None) -> None:
    """Mount a scope, and stay in the foreground until it is unmounted.

    An AGENT_MEMORY_* variable can stand in for any flag but --local, --at and --daemon:
    AGENT_MEMORY_ENDPOINT for --endpoint, and so on.
    """
    if daemon:
        code = mount_in_background(options, mountpoint, log_file)
    elif typed("log_file"):
        raise ConfigError("give --daemon, or leave out --log-file; the log then goes to stderr")
    else:
        hold = mounter(options, mountpoint)
        from agent_memory_fuse.app.runtime.lifetime import Lifetime

        code = hold(Lifetime())
    click.get_current_context().exit(code)


def mount_in_background(options: MountOptions, mountpoint: str, log_file: Path | None) -> int:
    """It leaves the working folder, so as not to keep that busy, unless a command may need it."""
    from agent_memory_fuse.daemon import handed_over

    path = mountpoint
    if (descriptor := handed_over.descriptor_of(path)) is None:
        path = mount_table.resolve(path)
    else:
        handed_over.claim(descriptor)  # or it would be closed with all else that was inherited
    hold = mounter(options, path)
    from agent_memory_fuse.daemon import background
    from agent_memory_fuse.daemon.mountpoint import refuse_to_cover

    file = (log_file or background.default_log_file(options.state_dir, path)).expanduser()
    refuse_to_cover(path, file, "--log-file" if log_file else "--state-dir")
    return background.run(hold, file, keep_folder=bool(options.connection.credential.command))


def mounter(
    options: MountOptions, path: str, *, create: bool = False
) -> "Callable[[Lifetime], int]":
    """A function that holds the mount for a lifetime, and returns the exit code."""
    gc.disable()  # What imports create lasts for good, so collecting only delays the mount.
    from agent_memory_fuse.daemon.host import check_binding

    check_binding()
    from agent_memory_fuse.daemon.lifecycle import hold

    gc.freeze()
    gc.enable()
    return partial(hold, options, path, create or options.connection.is_local)
