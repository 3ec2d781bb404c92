"""What each process has seen of each file, which is the base of its next change to it.

An agent reads, thinks, then rewrites, so the update that would be lost falls between two opens,
where no precondition taken at open can see it.

1. A read sets a process's record, and its own change moves the record on.
2. To replace or delete a file, the record must be of its present text. With none, anything goes.
3. A shell reads through `cat` and saves through `mv`. So a process goes by the first record up its
   ancestry, and inherits those of its children. Its own read outranks them until it is refused.
"""

import logging

import msgspec

from agent_memory_fuse.fs.guard.processes import Process, Processes
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.changes import UNKNOWN_TEXT, Base
from agent_memory_fuse.model.errors import ChangedMeanwhile, FinalConflict

log = logging.getLogger(__name__)

_SWEEP_SLACK = 50_000  # paths


class Seen(msgspec.Struct, gc=False):
    holder: Process
    sha256: str | None  # None if there was no file
    item_id: str | None
    read_at: float
    updated_at: float  # also by a change or a refusal: an earlier read replaces it no more
    is_own: bool = False
    was_refused: bool = False
    misses: int = 0  # how often it has looked in vain, if that is all that it has done

    @property
    def outranks_children(self) -> bool:
        return self.is_own and not (self.was_refused or self.misses)


_Records = dict[Process, Seen]


class ReadGuard:
    def __init__(self, memory: Memory, processes: Processes) -> None:
        self._memory = memory
        self._unknown = processes.unknown
        self.process_of = processes.of_thread
        self._now = memory.clock.now
        self._duration = memory.settings.read_guard
        self._records: dict[str, _Records] = {}
        self._sweep_at = _SWEEP_SLACK
        self._has_warned = False

    # Reading

    def note_read(self, path: str, sha256: str | None, item: str | None, process: Process) -> None:
        now, is_own = self._now(), process is not self._unknown
        if not (is_own or self._has_warned):
            self._has_warned = True
            log.warning(
                "callers in another PID namespace can't be told apart, so among them the last "
                "save wins; share the namespace, or use the Python API"
            )
        self._add(path, Seen(process, sha256, item, now, now, is_own))

    def note_torn(self, path: str, process: Process) -> None:
        """It may have read the file in the middle of a change."""
        own, now = self._records.get(path, {}).get(process), self._now()
        self._add(
            path, Seen(process, UNKNOWN_TEXT.sha256, None, now, now, bool(own and own.is_own))
        )

    def yield_to_children(self, path: str, process: Process) -> None:
        if own := self._records.get(path, {}).get(process):
            own.is_own = False

    def note_missing(self, path: str, process: Process) -> None:
        """An agent that finds no file begins one, and must not replace what came meanwhile."""
        if seen := self.seen_by(path, process):
            seen.misses += bool(seen.misses)
        elif process is not self._unknown:
            self._add(path, Seen(process, None, None, now := self._now(), now, True, misses=1))

    def note_creating(self, path: str, process: Process) -> None:
        """The kernel looks for a file before it creates one, which the program doesn't hear of."""
        records = self._records.get(path, {})
        if (seen := records.get(process)) and seen.misses == 1:
            del records[process]

    def seen_by(self, path: str, process: Process) -> Seen | None:
        """None if the file is not guarded."""
        records, since = self._records.get(path, {}), self._now() - self._duration
        for holder in [holder for holder, seen in records.items() if seen.read_at <= since]:
            del records[holder]
        own = records.get(process)
        if own and own.outranks_children and not process.has_ended:
            return own
        for holder in records:
            any(kin.is_running() for kin in holder.lineage)  # learn which of its heirs have ended
        _pass_on(records)
        # Only its own saves go by a child that is still running: a sibling is someone else.
        for seen in [s for s in records.values() if process in s.holder.lineage[1:]]:
            _inherit(records, process, seen)
        return next((records[kin] for kin in process.lineage if kin in records), None)

    def is_behind(self, path: str, sha256: str | None, process: Process) -> bool:
        """Whether it has seen another text. Every open asks, and mostly nobody has."""
        for other in self._records.get(path, {}).values():
            if other.sha256 != sha256:
                seen = self.seen_by(path, process)
                return seen is not None and seen.sha256 != sha256
        return False

    # Changing

    def base_of(self, seen: Seen) -> Base:
        return Base(seen.sha256, self._memory.remote.cache.get(seen.sha256 or ""), seen.item_id)

    def refuse(self, path: str, process: Process | None) -> FinalConflict:
        if process and (seen := self.seen_by(path, process)):
            seen.was_refused, seen.updated_at = True, self._now()
        return ChangedMeanwhile()

    def note_changed(
        self, path: str, process: Process | None, old: str | None, new: str | None
    ) -> None:
        """Move on its own and its ancestors' records of `old`. A new file's text is all its own."""
        used = self.seen_by(path, process) if process else None
        records, known = self._records.get(path, {}), self._memory.index.find(path)
        for seen in [
            records[kin] for kin in (process.lineage if process else ()) if kin in records
        ]:
            if seen.misses and old is None:  # or whoever creates a file would count as its reader
                del records[seen.holder]
            elif seen.sha256 == old or (seen is used and old is None):
                seen.sha256, seen.item_id = new, known.item.id if known else None
                seen.updated_at, seen.was_refused, seen.misses = self._now(), False, 0
        # A file that is appended to all day would fill the cache with its own past.
        is_a_base = any(seen.sha256 == old for seen in records.values())
        if old and not (is_a_base or self._memory.index.has_content(old)):
            self._memory.remote.cache.discard(old)

    def note_moved(self, source: str, target: str, sha256: str | None, process: Process) -> None:
        """Records follow the file. They also stay, since many tools then make the file anew."""
        self.note_changed(target, process, None, sha256)
        self.seen_by(source, process)
        for holder, seen in self._records.get(source, {}).items():
            if seen.sha256 and (
                holder.is_kin(process) or holder not in self._records.get(target, ())
            ):
                self._records.setdefault(target, {})[holder] = msgspec.structs.replace(seen)
        self.note_changed(source, process, sha256, None)

    def _add(self, path: str, seen: Seen) -> None:
        if seen.holder.is_bystander:
            return
        if (records := self._records.get(path)) is None:
            self._sweep_if_due()
            records = self._records[path] = {}
        for holder in records:
            if holder.has_ended:
                _pass_on(records)
                break
        records[seen.holder] = seen

    def _sweep_if_due(self) -> None:
        """Programs look for any number of files in vain. Records of a file that exists all stay."""
        if len(self._records) > self._sweep_at:
            gone = [path for path in self._records if not self._memory.index.find(path)]
            for path in gone[: -_SWEEP_SLACK // 2]:
                del self._records[path]
            self._sweep_at = len(self._records) + _SWEEP_SLACK


def _pass_on(records: _Records) -> None:
    """From each process that has ended to its parent, the youngest generation first."""
    while ended := [holder for holder in records if holder.has_ended]:
        depth = max(len(holder.lineage) for holder in ended)
        for holder in [holder for holder in ended if len(holder.lineage) == depth]:
            seen = records.pop(holder)
            for parent in holder.lineage[1:2]:
                _inherit(records, parent, seen)


def _inherit(records: _Records, heir: Process, seen: Seen) -> None:
    held = records.get(heir)
    if held is None or (held.updated_at < seen.updated_at and not held.outranks_children):
        records[heir] = msgspec.structs.replace(seen, holder=heir, is_own=False)
