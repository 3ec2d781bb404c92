"""Filesystems over an in-process service: no kernel, no socket, and virtual time."""

import errno
import os
import shutil
from contextlib import contextmanager

import pytest
import trio

from agent_memory_fuse.memory.memory import open_memory
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery
from tests.fs.kernel import Kernel
from tests.support.copies import ORIGIN

ROUND_TRIP = 0.02
LONGER_THAN_ANY_TTL = 11


class World:
    def __init__(self, service, nursery, state_dir):
        self.service = service
        self.files = service.files
        self.recovery = RecoveryFolder(state_dir)
        self._nursery = nursery
        self._mounts = 0
        self._proc = state_dir / "proc"
        self._proc.mkdir(exist_ok=True)
        (self._proc / "self").symlink_to(str(os.getpid()))

    def process(self, pid, *, parent=0, thread_of=None, name="agent"):
        """List a process, or one more thread of one, in the mounts' /proc."""
        (self._proc / str(pid)).mkdir()
        status = f"Name:\t{name}\nTgid:\t{thread_of or pid}\nPPid:\t{parent}\n"
        (self._proc / f"{pid}/status").write_text(status)
        (self._proc / f"{pid}/cmdline").write_text(f"{name}\0")
        (self._proc / f"{pid}/exe").symlink_to(f"/bin/{name}")
        return pid

    def show_descriptor(self, pid, inode, offset=0):
        """Without one, a process's descriptors are hidden, as another user's are."""
        (self._proc / f"{pid}/fdinfo").mkdir(exist_ok=True)
        (self._proc / f"{pid}/fdinfo/{inode}").write_text(f"pos:\t{offset}\nino:\t{inode}\n")

    def show_lock(self, pid, inode):
        (self._proc / "locks").write_text(f"1: POSIX ADVISORY WRITE {pid} 00:2a:{inode} 0 EOF\n")

    def end_process(self, pid):
        shutil.rmtree(self._proc / str(pid))

    async def mount(self, **settings):
        """A loaded filesystem. The service's log starts afresh."""
        self._mounts += 1
        kernel = await self._nursery.start(self._serve, f"mount-{self._mounts}", settings)
        self.service.log.clear()
        return kernel

    def recovered(self):
        copies = self.recovery.copies()
        return [(copy.path, self.recovery.data_path(copy).read_bytes()) for copy in copies]

    async def _serve(self, session, settings, task_status):
        recovery = ScopeRecovery(self.recovery, ORIGIN, session)
        async with (
            self.service.connect(session=session) as connection,
            open_memory(connection.store, Settings(**settings), recovery) as memory,
        ):
            await memory.load()
            task_status.started(Kernel(memory, self._proc))
            await trio.sleep_forever()


@contextmanager
def fails_with(number):
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] == errno.errorcode[number]


async def round_trips(work):
    """How many round trips of virtual time `work` takes."""
    start = trio.current_time()
    await work
    return round((trio.current_time() - start) / ROUND_TRIP, 1)
