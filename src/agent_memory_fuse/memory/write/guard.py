"""The read guard.

An agent reads, thinks, then rewrites, so the update that would be lost falls between two opens,
where no precondition taken at open can see it. The guard remembers what each process last read of
each file. That version is the base of its next save.

A shell reads through `cat` and saves through `mv`. So a process that hasn't read the file has the
last read of its nearest relatives as its base, and failing that the mount's last read.
"""

from collections import OrderedDict
from enum import Enum, auto

import msgspec
from msgspec.structs import replace

from agent_memory_fuse.memory.clock import Clock
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.changes import Process

_MOST_FILES = 100_000


class _Told(Enum):
    NOTHING = auto()
    ONLY_THE_KERNEL = auto()  # which repeats a call by path once, before the program hears of it
    REFUSED = auto()  # so it will read again, though perhaps through `cat`


class Read(msgspec.Struct, gc=False):
    sha256: str | None  # None if there was no stored file
    at: float
    shared_through: Process | None = None  # where a process saved, or tried to, on another's read
    is_miss: bool = False  # it only looked for the file
    was_removed: bool = False  # this mount took that very version away from the path
    told: _Told = _Told.NOTHING


_Reads = dict[Process | None, Read]  # the latest comes last. None has the mount's last read


class ReadGuard:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._duration = settings.read_guard
        self._tells_saves_apart = settings.merge
        self._clock = clock
        self._reads = OrderedDict[str, _Reads]()  # oldest first. A TTLCache would slow every open

    def note_read(self, path: str, sha256: str | None, process: Process | None) -> None:
        now, reads = self._clock.now(), self._reads.get(path, {})
        for read in reads.values():
            if read.sha256 != sha256 and read.told is _Told.REFUSED:
                read.sha256, read.at, read.is_miss, read.told = sha256, now, False, _Told.NOTHING
        reads[None] = Read(sha256, now)
        self._add(path, reads, process, Read(sha256, now))

    def note_missing(self, path: str, process: Process | None) -> None:
        """An agent that finds no file begins one, and must not replace what came meanwhile."""
        if process:
            miss = Read(None, self._clock.now(), is_miss=True)
            self._add(path, self._reads.get(path, {}), process, miss)

    def own_read(self, path: str, process: Process | None) -> Read | None:
        """Its base, if it has read the file, or found it missing, itself."""
        read = self.base_for(path, process)
        is_own = process and read and read is self._reads[path].get(process)
        return read if is_own and read and not read.shared_through else None

    def base_for(self, path: str, process: Process | None) -> Read | None:
        """None if the file is not guarded."""
        return self._find_base(path, process)[0]

    def family_of(self, path: str, process: Process | None) -> Process | None:
        """Itself or its nearest ancestor, by or under which its base was read."""
        return self._find_base(path, process)[1]

    def is_behind(self, path: str, sha256: str | None, process: Process | None) -> bool:
        """Whether its base is another version. Every open asks, and mostly nobody's is."""
        for read in self._reads.get(path, {}).values():
            if read.sha256 != sha256:
                base = self.base_for(path, process)
                return base is not None and base.sha256 != sha256
        return False

    def was_refused(self, path: str, process: Process | None) -> bool:
        base = self.base_for(path, process)
        return base is not None and base.told is _Told.REFUSED

    def is_a_base(self, path: str, sha256: str) -> bool:
        return any(read.sha256 == sha256 for read in self._recent(path).values())

    def note_refused(self, path: str, process: Process | None, *, by_path: bool) -> None:
        if read := self._take_base(path, process):
            is_first_try = by_path and read.told is _Told.NOTHING
            read.told = _Told.ONLY_THE_KERNEL if is_first_try else _Told.REFUSED

    def note_saved(
        self, path: str, process: Process | None, successors: dict[str | None, str]
    ) -> None:
        """Carry bases forward, each to its successor. That of None is a new file."""
        reads, lineage = self._reads.get(path, {}), process.lineage if process else ()
        if list(successors) == [None]:  # every creation begins with a miss, and starts no base
            for reader, read in list(reads.items()):
                if read.is_miss and process and reader and _hears_of_miss(process, reader):
                    del reads[reader]
        self._take_base(path, process)
        for reader, read in reads.items():
            successor = successors.get(read.sha256)
            if read.was_removed or reader in (None, process):
                successor = successor or successors.get(None)
            if successor and (reader is None or reader in lineage or not self._tells_saves_apart):
                reads[reader] = Read(successor, read.at, read.shared_through)

    def note_removed(self, path: str, sha256: str | None) -> None:
        """Bases stay, since many tools replace a file by removing it and making another."""
        reads = self._reads.get(path, {})
        reads.pop(None, None)
        for read in reads.values():
            read.was_removed = read.sha256 == sha256

    def note_moved(self, source: str, target: str, sha256: str, process: Process | None) -> None:
        moved = {reader: replace(read) for reader, read in self._recent(source).items()}
        self.note_removed(source, sha256)
        self._reads.get(target, {}).pop(None, None)
        self.note_saved(target, process, {None: sha256})
        if moved:
            self._keep(target, self._reads.get(target, {}) | moved)

    def _find_base(self, path: str, process: Process | None) -> tuple[Read | None, Process | None]:
        reads = self._recent(path)
        if process is None:
            return reads.get(None), None
        if (own := reads.get(process)) and not (own.shared_through or own.is_miss):
            return own, process
        for kin in process.lineage:
            for reader, read in reversed(reads.items()):
                is_near = reader and kin in (read.shared_through or reader).lineage
                if reader and is_near and (not read.is_miss or _hears_of_miss(process, reader)):
                    return read, kin
        return reads.get(None), None

    def _recent(self, path: str) -> _Reads:
        since = self._clock.now() - self._duration
        return {reader: r for reader, r in self._reads.get(path, {}).items() if r.at > since}

    def _take_base(self, path: str, process: Process | None) -> Read | None:
        """Its base as the latest record, and one that can change apart from a relative's."""
        (base, family), reads = self._find_base(path, process), self._reads.get(path, {})
        if not (process and base):
            return None
        if base is not reads.get(process):
            base = Read(base.sha256, base.at, family or process.lineage[-1], base.is_miss)
        self._add(path, reads, process, base)
        return base

    def _add(self, path: str, reads: _Reads, process: Process | None, read: Read) -> None:
        """Of the processes that have ended, each running ancestor needs only its latest."""
        reads.pop(process, None)
        reads[process] = read
        heirs: set[Process | None] = {None}
        for reader in list(reversed(reads)):
            if reader and reader.has_ended:
                if (heir := _nearest_running(reader)) in heirs:
                    del reads[reader]
                heirs.add(heir)
        self._keep(path, reads)

    def _keep(self, path: str, reads: _Reads) -> None:
        is_new = path not in self._reads
        self._reads[path] = reads
        self._reads.move_to_end(path)
        if is_new:
            self._make_room()

    def _make_room(self) -> None:
        since = self._clock.now() - self._duration
        oldest = next(iter(self._reads.values()))
        if len(self._reads) > _MOST_FILES or all(old.at <= since for old in oldest.values()):
            self._reads.popitem(last=False)


def _nearest_running(process: Process) -> Process | None:
    for kin in process.lineage:
        if not kin.has_ended:
            return kin
    return None


def _hears_of_miss(process: Process, reader: Process) -> bool:
    """Programs look for many files in passing, so a miss counts only within one script."""
    is_earlier_step = reader.has_ended and any(p in process.lineage for p in reader.lineage[1:2])
    return is_earlier_step or reader in process.lineage or process in reader.lineage
