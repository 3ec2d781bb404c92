"""What each process has seen of each file, which is the base of its next change to it.

An agent reads, thinks, then rewrites, so the update that would be lost falls between two opens,
where no precondition taken at open can see it.

1. A read sets a process's record, and its own change moves the record on.
2. To replace or delete a file, the record must be of its present text. With none, anything goes.
3. A shell reads through `cat` and saves through `mv`. So a process goes by the first record up its
   ancestry, and inherits those of its children. A program that reads the file itself goes by that.
"""

import logging
import math

import msgspec
import trio

from agent_memory_fuse.fs.guard.processes import Process, Processes
from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.changes import UNKNOWN_TEXT, Base
from agent_memory_fuse.model.errors import ChangedMeanwhile, FinalConflict

log = logging.getLogger(__name__)

_SWEEP_SLACK = 50_000  # paths
_READER_ENDS_WITHIN = 0.25
_FOLDER_MADE_WITHIN = 1.0  # of the look that a program takes first
# A lookup doesn't say what it is for. These look for a name only to write to it or to remove it.
COPIERS = frozenset({b"cp", b"mv", b"install", b"ln", b"rsync"})
_NON_READERS = COPIERS | {b"rm", b"touch", b"mktemp", b"realpath", b"readlink"}
_LISTERS = frozenset({b"ls", b"find", b"tree", b"stat", b"test", b"["})  # look for a folder itself


class Seen(msgspec.Struct, gc=False):
    holder: Process
    sha256: str | None  # None if there was no file
    item_id: str | None
    read_at: float
    updated_at: float  # also by a change or a refusal: an earlier read replaces it no more
    is_own: bool = False
    reader_began_at: float = NEVER
    was_refused: bool = False
    yields_since: float = math.inf  # a child that began later is taken to read on its behalf
    misses: int = 0  # how often it has looked in vain, if that is all that it has done
    counted_for: set[str] | None = None  # the files inside, should the missing name be a folder's
    next: "Seen | None" = None  # what a child has made of the text, which counts once that ends

    @property
    def is_firm(self) -> bool:
        """Its holder does its own reading. A shell leaves that to its commands."""
        return self.is_own and not (self.misses or self.holder.is_shell())

    @property
    def is_of_own_file(self) -> bool:
        """Its holder has read nothing, but created the file after a look."""
        return bool(self.misses and self.sha256)

    def is_look_for(self, path: str) -> bool:
        """Then a hidden name is likely no temporary one, and others may begin that file too."""
        return bool(self.misses) and not names.is_side_file(path)

    def move_on(self, new: "Seen") -> None:
        self.sha256, self.item_id, self.updated_at = new.sha256, new.item_id, new.updated_at
        self.was_refused, self.next, self.yields_since = False, None, math.inf
        self.counted_for = None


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
        self._add(path, Seen(process, sha256, item, now, now, is_own, process.began_at))

    def note_torn(self, path: str, process: Process) -> None:
        """It may have read the file in the middle of a change."""
        own, now = self._records.get(path, {}).get(process), self._now()
        self._add(
            path, Seen(process, UNKNOWN_TEXT.sha256, None, now, now, bool(own and own.is_own))
        )

    def yield_to_children(self, path: str, process: Process, since: float) -> None:
        """Its record may come from an open at `since` that was only to lock the file."""
        if (own := self._records.get(path, {}).get(process)) and own.read_at >= since:
            own.yields_since = min(own.yields_since, since)

    def note_missing(self, path: str, process: Process) -> None:
        """An agent that finds no file begins one, and must not replace what came meanwhile."""
        seen, only_lists = self.seen_by(path, process), process.name in _LISTERS
        if seen and seen.holder is process:
            seen.misses += bool(seen.misses)
        elif process is self._unknown or process.name in _NON_READERS:
            return
        else:
            earlier = seen.counted_for if seen and only_lists else None
            seen = Seen(process, None, None, now := self._now(), now, True, misses=1)
            seen.counted_for = earlier
            self._add(path, seen)
        if seen.misses and seen.counted_for is None and not only_lists:
            seen.counted_for = set()

    def note_creating(self, path: str, process: Process) -> None:
        """The kernel looks for a file before it creates one, which the program doesn't hear of."""
        records = self._records.get(path, {})
        if (seen := records.get(process)) and seen.misses == 1:
            del records[process]

    def note_folder_made(self, path: str, process: Process) -> None:
        """Who looks for a folder only to make it, as `makedirs` does, has looked for no file."""
        records, since = self._records.get(path, {}), self._now() - _FOLDER_MADE_WITHIN
        for holder, seen in list(records.items()):
            is_maker = holder in process.lineage or seen.read_at > since
            if seen.misses and seen.is_own and is_maker:
                del records[holder]

    def note_blind_save(self, path: str) -> None:
        """Programs that never read look for files too. Among them, the last save wins."""
        records = self._records.get(path, {})
        for holder in [holder for holder, seen in records.items() if seen.is_of_own_file]:
            del records[holder]

    def seen_by(self, path: str, process: Process) -> Seen | None:
        """None if the file is not guarded."""
        # A look ends at the first missing folder, so it counts for each file in there, once.
        for folder in filter(self._records.__contains__, paths.folders_above(path)):
            look = self._recorded(folder, process)
            if look and look.counted_for is not None and path not in look.counted_for:
                look.counted_for.add(path)
                if not (names.is_side_file(path) or look.holder in self._records.get(path, ())):
                    self._add(path, msgspec.structs.replace(look, counted_for=None))
        return self._recorded(path, process)

    def _recorded(self, path: str, process: Process) -> Seen | None:
        records, now = self._records.get(path, {}), self._now()
        for seen in list(records.values()):
            if seen.next and not seen.next.holder.is_running():
                seen.move_on(seen.next)
            if seen.read_at <= now - self._duration:
                del records[seen.holder]
        own = records.get(process)
        if own and own.is_firm and own.yields_since == math.inf and not process.has_ended:
            return own
        for holder in records:
            any(kin.is_running() for kin in holder.lineage)  # learn which of its heirs have ended
        _pass_on(records)
        # Only its own saves go by a child that is still running: a sibling is someone else.
        for seen in [s for s in records.values() if process in s.holder.lineage[1:]]:
            _inherit(records, process, seen)
        return next((records[kin] for kin in process.lineage if kin in records), None)

    def goes_by_own_read(self, path: str, process: Process | None) -> bool:
        own = self._records.get(path, {}).get(process) if process else None
        return own is not None and own.is_firm

    async def wait_for_pipeline(self, path: str, process: Process) -> None:
        """In `cat f | tee f`, the reader may be just about to end, and to pass its record on."""

        def has_newer_sibling(seen: Seen) -> bool:
            since = max(seen.updated_at, self._now() - _READER_ENDS_WITHIN)
            return any(
                other.read_at > since and other.sha256 != seen.sha256
                for holder, other in self._records[path].items()
                if seen.holder is not process and seen.holder in holder.lineage[1:]
            )

        with trio.move_on_after(_READER_ENDS_WITHIN):
            while (seen := self.seen_by(path, process)) and has_newer_sibling(seen):
                await trio.sleep(0.002)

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
            seen.was_refused = True
            seen.updated_at = seen.yields_since = self._now()
        return ChangedMeanwhile()

    def note_changed(
        self, path: str, process: Process | None, old: str | None, new: str | None
    ) -> None:
        """Move on its own and its ancestors' records of `old`. A new file's text is all its own."""
        is_created = bool(process and self.seen_by(path, process)) and old is None
        records, known = self._records.get(path, {}), self._memory.index.find(path)
        for kin in process.lineage if process else ():
            if process is None or (seen := records.get(kin)) is None:
                continue
            made = Seen(process, new, known.item.id if known else None, seen.read_at, self._now())
            if seen.misses and seen.is_own and old is None and kin.is_shell():  # `[ -e f ] || >f`
                del records[kin]
            elif seen.is_firm and kin is not process:  # the child is a writer of its own
                if (seen.next or seen).sha256 == old or is_created:
                    seen.next, seen.yields_since = made, made.updated_at
                    records.setdefault(process, made)
            elif seen.sha256 == old or is_created:
                seen.move_on(made)
            is_created &= bool(seen.misses)  # for all up to the nearest that has read the file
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
    if seen.is_of_own_file and seen.is_own:  # as `tar` leaves it, which no heir has seen
        is_news = False
    elif held is None:
        is_news = True
    elif held.is_firm:  # its workers read for themselves
        is_news = held.yields_since < seen.reader_began_at
    else:
        is_news = held.updated_at < seen.updated_at
    if is_news:
        records[heir] = msgspec.structs.replace(seen, holder=heir, is_own=False)
