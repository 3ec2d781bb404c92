"""Which process a call comes from. The kernel names only a thread, and only in our PID namespace.

Of /proc, only `status` is read: `stat` waits for a lock that a process holds while its exec waits
for us to answer a flush.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from agent_memory_fuse.memory.clock import Clock

_MOST_PROCESSES = 256  # each takes a descriptor
_MOST_THREADS = 4096
_MOST_GENERATIONS = 32
_THREAD_ID_TRUSTED_FOR = 1.0
_IDS = re.compile(rb"^Tgid:\s*(\d+)$.*?^PPid:\s*(\d+)$", re.MULTILINE | re.DOTALL)


class Process:
    def __init__(self, folder: int, parent: "Process | None") -> None:
        self._folder = folder  # in /proc. It goes empty at exit, even if the id is used again
        ancestors = parent.lineage[:_MOST_GENERATIONS] if parent else ()
        self.lineage: tuple[Process, ...] = (self, *ancestors)
        self.has_ended = False

    def is_running(self) -> bool:
        return os.access("status", os.F_OK, dir_fd=self._folder)

    def forget(self) -> None:
        os.close(self._folder)
        self.has_ended = True


class Processes:
    def __init__(self, clock: Clock, proc: Path) -> None:
        self._clock = clock
        self._proc = proc
        self._by_pid: dict[int, Process] = {}  # the one that was seen last comes last
        self._by_thread: dict[int, tuple[Process | None, float]] = {}
        self._is_ours = False  # after `unshare -pf`, /proc is still that of the outer namespace
        with suppress(OSError):
            self._is_ours = os.readlink(proc / "self") == str(os.getpid())

    def of_thread(self, thread: int) -> Process | None:
        """None if there is no telling."""
        if not (thread and self._is_ours):
            return None
        now = self._clock.now()
        process, trusted_until = self._by_thread.get(thread, (None, 0))
        if now < trusted_until and not (process and process.has_ended):
            return process
        if len(self._by_thread) >= _MOST_THREADS:
            self._by_thread.clear()
        process = self._find(thread)
        self._by_thread[thread] = process, now + _THREAD_ID_TRUSTED_FOR
        return process

    def _find(self, thread: int, generations: int = _MOST_GENERATIONS) -> Process | None:
        try:
            pid, parent_pid = self._ids(thread)
            process = self._by_pid.get(pid)
            if process is None or not process.is_running():
                parent = None
                if parent_pid and generations:
                    parent = self._find(parent_pid, generations - 1)
                self._make_room()
                folder = os.open(self._proc / str(pid), os.O_PATH | os.O_DIRECTORY)
                process = Process(folder, parent)
        except OSError:
            return None
        self._by_pid.pop(pid, None)
        self._by_pid[pid] = process
        return process

    def _make_room(self) -> None:
        for pid in [pid for pid, process in self._by_pid.items() if not process.is_running()]:
            self._by_pid.pop(pid).forget()
        if len(self._by_pid) >= _MOST_PROCESSES:
            self._by_pid.pop(next(iter(self._by_pid))).forget()

    def _ids(self, thread: int) -> tuple[int, int]:
        """Of its process, and of that one's parent."""
        found = _IDS.search((self._proc / str(thread) / "status").read_bytes())
        return (int(found[1]), int(found[2])) if found else (0, 0)
