"""Which process a call comes from. The kernel names only a thread, and only in our PID namespace.

Of /proc, `stat` is never read: it waits for a lock that a process holds while its exec waits for us
to answer a flush. `cmdline` would wait for an munmap of our files, so only a newcomer's is read.
"""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from agent_memory_fuse.memory.clock import NEVER, Clock

_MOST_DESCRIPTORS = 256
_MOST_THREADS = 4096
_MOST_GENERATIONS = 32
_THREAD_ID_TRUSTED_FOR = 1.0
_SWEPT_PER_NEWCOMER = 16
_STATUS = re.compile(rb"(?:Name:\t([^\n]*))?.*?^Tgid:\s*(\d+)$.*?^PPid:\s*(\d+)$", re.M | re.S)
_IS_ZOMBIE = re.compile(rb"^State:\s*[ZX].*^Threads:\s*1$", re.M | re.S)
# These only start programs, or open a file to lock it for them. In a container, process 1 may be
# the agent itself.
_BYSTANDERS = re.compile(
    rb"flock|systemd|(docker-|dumb-)?init|tini|catatonit|pause|crond?|atd|sshd.*|tmux: .*|screen"
)
_SHELL = re.compile(r"(ba|da|a|z|k)?sh|busybox")
_HELD_LOCK = re.compile(r"^\d+: \w.* (\w+) +(-?\d+) \w+:\w+:(\d+) ", re.M)
_OFFSET_AND_INODE = re.compile(rb"\Apos:\s(\d+)\n.*?^ino:\s(\d+)$", re.M | re.S)
_FIRST_PID_NAMESPACE = "pid:[4026531836]"


class Process:
    def __init__(self, parent: "Process | None" = None, folder: Path | int | None = None) -> None:
        """A descriptor of its `folder` in /proc goes empty at exit, even if the id is reused."""
        self._folder = folder
        ancestors = parent.lineage[:_MOST_GENERATIONS] if parent else ()
        self.lineage: tuple[Process, ...] = (self, *ancestors)  # nearest first
        self.has_ended = False  # as far as `is_running` has been asked
        self.is_bystander = False
        self.path: Path | None = None  # its folder, while its id is its own
        self.began_at = NEVER  # to use the mount
        self.name = b""  # as it was then. For a script, that is the script's name
        self.command = b""  # its first argument then. For a script, that is the interpreter

    def is_shell(self) -> bool:
        return self._runs_a_shell(self._program())

    def hears_close(self) -> bool:
        """A shell ignores its result, and a process that closes its files by exiting gets none."""
        program = self._program()
        return program is not None and not self._runs_a_shell(program)

    def is_running(self) -> bool:
        if self._folder is not None and not self.has_ended:
            try:
                self.has_ended = bool(_IS_ZOMBIE.search(_read_status(self._folder)))
            except (FileNotFoundError, ProcessLookupError):
                self.has_ended = True
            if self.has_ended and isinstance(self._folder, int):
                os.close(self._folder)
        return not self.has_ended

    def offsets_in(self, inode: int) -> list[int] | None:
        """Of its descriptors for that file. None if they are hidden, as another user's are."""
        descriptors: list[Path] = []
        with suppress(OSError):
            descriptors = list((self.path / "fdinfo").iterdir()) if self.path else []
        shown = []
        for descriptor in descriptors:
            with suppress(OSError):  # closed meanwhile
                shown += _OFFSET_AND_INODE.findall(descriptor.read_bytes())
        return [int(offset) for offset, ino in shown if int(ino) == inode] if shown else None

    def locks_for(self, inode: int) -> set[int]:
        """The inodes whose lock may stand for that file: its own, and any that it holds alone.

        The kernel lists no holder for an OFD lock, so anyone's counts if it is on `inode`.
        """
        if self.path is None:
            return set()
        pid, listed = self.path.name, []
        with suppress(OSError):
            listed = _HELD_LOCK.findall((self.path.parent / "locks").read_text())
        return {
            int(locked)
            for kind, holder, locked in listed
            if (holder in (pid, "-1") if int(locked) == inode else (holder, kind) == (pid, "WRITE"))
        }

    def has_turn_after(self, other: "Process", inode: int) -> bool:
        """Whether it holds a lock for that file which `other` has open too, and so has let go."""
        return any(locked == inode or other.offsets_in(locked) for locked in self.locks_for(inode))

    def acts_for(self, other: "Process | None") -> bool:
        """Whether that is itself or a shell above it, which opens files for its commands."""
        return other is self or any(kin is other and kin.is_shell() for kin in self.lineage)

    def is_kin(self, other: "Process | None") -> bool:
        """Whether one is the other, or descends from it."""
        return other is not None and (other in self.lineage or self in other.lineage)

    def _runs_a_shell(self, program: str | None) -> bool:
        return bool(_SHELL.fullmatch(program or os.fsdecode(self.command or self.name)))

    def _program(self) -> str | None:
        """None once it is exiting, and empty if it is hidden, as another user's is."""
        if self._folder is None or self.has_ended:
            return ""
        try:
            if isinstance(self._folder, Path):
                return (self._folder / "exe").readlink().name
            return Path(os.readlink("exe", dir_fd=self._folder)).name
        except OSError as error:
            return "" if isinstance(error, PermissionError) else None


class Processes:
    def __init__(self, clock: Clock, proc: Path) -> None:
        self._clock = clock
        self._proc = proc
        self._by_pid: dict[int, Process] = {}
        self._by_thread: dict[int, tuple[Process, float]] = {}
        self._newcomers = 0  # since the last sweep
        self.unknown = Process()  # all the callers that can't be told apart
        self._is_ours = False  # after `unshare -pf`, /proc is still that of the outer namespace
        self._system_init: int | None = 1
        with suppress(OSError):
            self._is_ours = os.readlink(proc / "self") == str(os.getpid())
            if os.readlink(proc / "self/ns/pid") != _FIRST_PID_NAMESPACE:
                self._system_init = None

    def of_thread(self, thread: int) -> Process:
        now = self._clock.now()
        process, trusted_until = self._by_thread.get(thread, (self.unknown, 0))
        if now < trusted_until and not process.has_ended:
            return process
        if len(self._by_thread) >= _MOST_THREADS:
            self._by_thread.clear()
        process = (self._find(thread) if thread and self._is_ours else None) or self.unknown
        if not process.is_bystander:  # which may become another program
            self._by_thread[thread] = process, now + _THREAD_ID_TRUSTED_FOR
        return process

    def _find(self, thread: int, generations: int = _MOST_GENERATIONS) -> Process | None:
        try:
            if not (status := _STATUS.match(_read_status(self._proc / str(thread)))):
                return None
            name, pid, parent_pid = status[1] or b"", int(status[2]), int(status[3])
            if (known := self._by_pid.get(pid)) and known.is_running():
                return known
            parent = self._find(parent_pid, generations - 1) if parent_pid and generations else None
            if parent and parent.is_bystander:
                parent = next(iter(parent.lineage[1:]), None)
            if pid == self._system_init or _BYSTANDERS.fullmatch(name):
                bystander = Process(parent)
                bystander.is_bystander = True
                return bystander
            self._sweep_if_due()
            command = (self._proc / f"{pid}/cmdline").read_bytes().partition(b"\0")[0]
            folder: Path | int = self._proc / str(pid)
            if len(self._by_pid) < _MOST_DESCRIPTORS:
                folder = os.open(self._proc / str(pid), os.O_PATH | os.O_DIRECTORY)
        except OSError:
            return None
        process = self._by_pid[pid] = Process(parent, folder)
        process.began_at, process.name = self._clock.now(), name
        process.path = self._proc / str(pid)
        process.command = os.path.basename(command).lstrip(b"-")
        return process

    def _sweep_if_due(self) -> None:
        self._newcomers += 1
        if self._newcomers * _SWEPT_PER_NEWCOMER >= len(self._by_pid):
            self._by_pid = {pid: p for pid, p in self._by_pid.items() if p.is_running()}
            self._newcomers = 0


def _read_status(folder: Path | int) -> bytes:
    if isinstance(folder, Path):
        return (folder / "status").read_bytes()
    with open("status", "rb", buffering=0, opener=partial(os.open, dir_fd=folder)) as status:
        return status.read()
