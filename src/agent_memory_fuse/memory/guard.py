"""The read guard.

An agent reads, thinks, then rewrites, so the update that would be lost falls between two opens,
where no precondition taken at open can see it. The guard remembers what each process last read of
each file. That version is the base of its next save. A process that hasn't read the file, or that
can't be identified, has the mount's last read as its base.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from agent_memory_fuse.memory.clock import Clock
from agent_memory_fuse.memory.settings import Settings

_MOST_FILES = 100_000


class Process(Protocol):
    has_ended: bool

    def lineage(self) -> Iterator["Process"]:
        """Itself and its ancestors."""


class _Told(Enum):
    NOTHING = auto()
    ONLY_THE_KERNEL = auto()  # which repeats a call by path once, before the program hears of it
    REFUSED = auto()  # so it will read again, though perhaps through `cat`


@dataclass(slots=True)
class Read:
    sha256: str | None  # None if the file had not been stored
    at: float
    told: _Told = _Told.NOTHING


_Reads = dict[Process | None, Read]  # None has the mount's last read


class ReadGuard:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._duration = settings.read_guard
        self._tells_saves_apart = settings.merge
        self._clock = clock
        self._reads = OrderedDict[str, _Reads]()  # oldest first. A TTLCache would slow every open

    def note_read(self, path: str, sha256: str | None, process: Process | None) -> None:
        now = self._clock.now()
        reads: _Reads = {None: Read(sha256, now), process: Read(sha256, now)}
        for other, read in self._reads.pop(path, {}).items():
            if other is not None and other is not process and not other.has_ended:
                reads[other] = Read(sha256, now, read.told) if read.told is _Told.REFUSED else read
        self._reads[path] = reads
        oldest = next(iter(self._reads.values()))
        if len(self._reads) > _MOST_FILES or now - oldest[None].at >= self._duration:
            self._reads.popitem(last=False)

    def own_read(self, path: str, process: Process | None) -> Read | None:
        read = self._of(path).get(process) if process else None
        return read if read and self._clock.now() - read.at < self._duration else None

    def base_for(self, path: str, process: Process | None) -> Read | None:
        """None if the file is not guarded."""
        return self.own_read(path, process) or self._of(path).get(None)

    def is_a_base(self, path: str, sha256: str) -> bool:
        return any(read.sha256 == sha256 for read in self._of(path).values())

    def note_refused(self, path: str, process: Process | None, *, by_path: bool) -> None:
        if read := self.own_read(path, process):
            is_first_try = by_path and read.told is not _Told.ONLY_THE_KERNEL
            read.told = _Told.ONLY_THE_KERNEL if is_first_try else _Told.REFUSED

    def note_saved(
        self, path: str, process: Process | None, successors: dict[str | None, str]
    ) -> None:
        """Carry bases forward, each to its successor. That of None succeeds every base."""
        reads = self._of(path)
        carried = set(reads)
        if self._tells_saves_apart and len(reads) > 1:
            carried &= {None, *(process.lineage() if process else ())}
        for reader in carried:
            read = reads[reader]
            if successor := successors.get(read.sha256) or successors.get(None):
                read.sha256, read.told = successor, _Told.NOTHING

    def note_moved(self, source: str, target: str) -> None:
        self.forget(target)
        if reads := self._reads.pop(source, None):
            self._reads[target] = reads

    def forget(self, path: str) -> None:
        self._reads.pop(path, None)

    def _of(self, path: str) -> _Reads:
        reads = self._reads.get(path)
        return reads if reads and self._clock.now() - reads[None].at < self._duration else {}
