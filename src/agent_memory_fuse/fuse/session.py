"""One kernel mount, from mounting to unmounting. A process can have only one at a time."""

import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import pyfuse3
import trio

from agent_memory_fuse.fs.filesystem import Filesystem
from agent_memory_fuse.fs.tree.states import Inode
from agent_memory_fuse.fuse.operations import Operations
from agent_memory_fuse.fuse.pyfuse3_hook import waiting_through
from agent_memory_fuse.fuse.waiting import waiting_for_calls
from agent_memory_fuse.model.errors import ConfigError

SUBTYPE = "agent-memory-fuse"

# Calls can't be interrupted, and the mount stalls when every task is waiting for the service.
_MAX_TASKS = 4096


class Session:
    was_greeted = False

    async def greet(self) -> bool:
        """Answer the kernel's first call. False if another process has had it.

        The kernel makes it only once, on mounting, and without it libfuse answers all with EIO.
        """
        turns = iter([True])

        async def wait(fd: int) -> None:
            device = select.poll()
            device.register(fd, select.POLLIN)
            if not (next(turns, False) and device.poll(0)):
                raise trio.ClosedResourceError  # which ends pyfuse3's loop

        with waiting_through(wait):
            await pyfuse3.main()
        return self.was_greeted

    async def serve(self) -> None:
        """Answer the kernel until someone unmounts, or until cancelled."""
        with waiting_for_calls() as waiter, waiting_through(waiter.wait):
            await pyfuse3.main(min_tasks=1, max_tasks=_MAX_TASKS)


@contextmanager
def mounted(
    fs: Filesystem,
    mountpoint: str,
    *,
    source: str,
    allow_other: bool,
    rotate: Callable[[bytes], None],
    is_still_there: Callable[[], bool],
) -> Iterator[Session]:
    """libfuse unmounts by path, where a newer mount may be by then: hence `is_still_there`."""
    # Neither `ro` nor `default_permissions`: they would block rotation by xattr, and other users.
    options = {f"fsname={source}", f"subtype={SUBTYPE}", "noatime"}
    if allow_other:
        options.add("allow_other")
    session = Session()

    class Greeted(Operations):
        def init(self) -> None:
            session.was_greeted = True

    try:
        pyfuse3.init(Greeted(fs, rotate), mountpoint, options)
    except RuntimeError:
        advice = "; --allow-other needs user_allow_other in /etc/fuse.conf" if allow_other else ""
        raise ConfigError(
            f"can't mount at {mountpoint!r}. It takes root, CAP_SYS_ADMIN (in a container, "
            f"--device /dev/fuse --cap-add SYS_ADMIN), or fusermount3 and a folder of your own"
            f"{advice}. On a host with Ubuntu 25.04 or newer, AppArmor lets fusermount3 mount only "
            f"in a few places, such as a home or /mnt"
        ) from None
    fs.on_stale_attributes(_invalidate_attributes)
    try:
        yield session
    finally:
        fs.on_stale_attributes(lambda inode: None)
        pyfuse3.close(unmount=is_still_there())


def _invalidate_attributes(inode: Inode) -> None:
    """The only notice that we send: those for pages and names can deadlock, even in a thread."""
    with suppress(OSError):  # the kernel doesn't have the inode, or the mount is gone
        pyfuse3.invalidate_inode(inode, attr_only=True)
