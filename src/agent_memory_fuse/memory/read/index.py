"""What the service is known to hold, and since when. No I/O.

Every fact is dated `asked_at`, the moment its request was sent: the answer can be no older than
that. A fact never replaces one with a later date, so replies may arrive in any order and a slow
listing can't undo a newer write.
"""

import time
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from cachetools import TTLCache

from agent_memory_fuse.memory.clock import NEVER, Clock
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Item
from agent_memory_fuse.model.store import LONGEST_READ

# Changes and absences are remembered for longer than any read that could contradict them.
_MEMORY = LONGEST_READ + 10
_MEMORY_SIZE = 50_000


@dataclass(slots=True)
class KnownFile:
    item: Item  # without content
    confirmed_at: float
    mtime_ns: int  # near the item's own time, and never that of other content
    learned_at: float  # when word of this version arrived


@dataclass(slots=True)
class Folder:
    """A path prefix. Its members may be unknown or all gone: only a listing removes it."""

    confirmed_at: float
    listed_at: float
    changed_ns: int = field(default_factory=time.time_ns)
    files: set[str] = field(default_factory=set)  # stored paths
    folders: set[str] = field(default_factory=set)
    in_order: list[KnownFile] | None = None  # made when asked for, and never changed
    spans_pages: bool = False  # its last listing took more than one request


class Index:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._records: dict[str, KnownFile] = {}
        self._folders = {paths.ROOT: Folder(NEVER, NEVER)}
        self._holders = Counter[str]()  # how many files have each hash
        self.stamp = object()  # replaced whenever a file comes, goes or gets another text
        # By stored path: when it was last written here or found absent.
        self._settled_at = TTLCache[str, float](_MEMORY_SIZE, _MEMORY, clock.now)
        # By folder: when it was found to hold nothing.
        self._empty_at = TTLCache[str, float](_MEMORY_SIZE, _MEMORY, clock.now)

    @property
    def file_count(self) -> int:
        return len(self._records)

    @property
    def total_size(self) -> int:
        return sum(record.item.size for record in self._records.values())

    def find(self, path: str) -> KnownFile | None:
        """The file that shows at `path`."""
        record = self._records.get(path)
        if record is None:
            return None if paths.is_markdown(path) else self._records.get(path + paths.SUFFIX)
        return None if path.endswith(paths.SUFFIX) and self.shown_path(path) != path else record

    def shown_path(self, stored: str) -> str:
        if not stored.endswith(paths.SUFFIX):
            return stored
        shown = paths.without_suffix(stored)
        return stored if shown in self._records else shown

    def folder(self, path: str) -> Folder | None:
        return self._folders.get(path)

    def has_content(self, sha256: str) -> bool:
        """Whether any file has it."""
        return sha256 in self._holders

    def records_in(self, path: str) -> list[KnownFile]:
        """The folder's files, sorted by path."""
        folder = self._folders.get(path)
        if folder is None:
            return []
        if folder.in_order is None:
            folder.in_order = [self._records[stored] for stored in sorted(folder.files)]
        return folder.in_order

    def walk(self, top: str, *, backward: bool = False) -> Iterator[str]:
        """`top` and every folder below it, as `find` visits them, or with siblings reversed."""
        stack = [top] if top in self._folders else []
        while stack:
            path = stack.pop()
            yield path
            stack.extend(sorted(self._folders[path].folders, reverse=not backward))

    def files_within(self, top: str) -> Iterator[str]:
        """The shown path of every file at any depth, those hidden by a folder included."""
        for path in self.walk(top):
            yield from map(self.shown_path, self._folders[path].files)

    def walk_on(self, path: str, top: str, *, backward: bool) -> Iterator[str]:
        """Where a walk of `top` goes on leaving `path`. Backward, a parent's own files are last."""
        while path != top and (parent := self._folders.get(paths.parent(path))):
            later = (sub for sub in parent.folders if (sub < path if backward else sub > path))
            for sibling in sorted(later, reverse=backward):
                yield from self.walk(sibling, backward=backward)
            path = paths.parent(path)
            if backward and parent.files:
                yield path

    def holds_fewer_than(self, top: str, limit: int) -> bool:
        """Whether the files known at all depths below `top` number less than `limit`."""
        for path in self.walk(top):
            limit -= len(self._folders[path].files)
            if limit <= 0:
                return False
        return True

    def listed_at(self, path: str) -> float:
        """Since when the members of a folder, existing or not, are fully known."""
        known = NEVER
        while (folder := self._folders.get(path)) is None:
            known = max(known, self._empty_at.get(path, NEVER))
            path = paths.parent(path)
        return max(known, folder.listed_at)

    def no_file_at(self, path: str) -> float:
        """For a path that `find` doesn't find: since when that is known."""
        if shown_elsewhere := self._records.get(path):
            return shown_elsewhere.confirmed_at
        asked = min(self._settled_at.get(stored, NEVER) for stored in paths.stored_forms(path))
        return max(asked, self.listed_at(paths.parent(path)))

    def absent_at(self, path: str) -> float:
        """For a path that is neither file nor folder: since when that is known."""
        return min(self.no_file_at(path), self.listed_at(path))

    def note_item(self, item: Item, asked_at: float) -> None:
        if asked_at < self._settled_at.get(item.path, NEVER):
            return
        record = self._records.get(item.path)
        if record is None:
            if asked_at >= self.listed_at(paths.parent(item.path)):
                self._put(item, asked_at)
        elif lead := _lead(item, record.item):
            # Unless the requests overlapped, an earlier version means a restored backup.
            is_later = lead > 0 or asked_at > record.learned_at
            self._put(item if is_later else record.item, max(asked_at, record.confirmed_at))
        elif asked_at >= record.confirmed_at:
            self._put(record.item if _only_repeats(item, record.item) else item, asked_at)

    def note_no_item(self, stored: str, asked_at: float) -> None:
        record = self._records.get(stored)
        if asked_at < self._settled_at.get(stored, NEVER):
            return
        if record is None or asked_at > record.confirmed_at:
            self._remove(stored, asked_at)

    def note_folder(self, path: str, asked_at: float) -> None:
        if asked_at < self._empty_at.get(path, NEVER):
            return
        folder = self._confirm_folder(path, asked_at)
        if not (folder.files or folder.folders):
            folder.listed_at = NEVER  # it has members, and we know of none

    def note_listed(self, top: str, asked_at: float, *, shallow: bool) -> None:
        """A listing that began at `asked_at` is complete: what it didn't confirm is gone."""
        # After that long, a doubted file may have been written since, and the write forgotten.
        spares_doubted = self._clock.now() - asked_at > _MEMORY
        covered = list(self.walk(top)) if not shallow else self._covered_by_shallow(top, asked_at)
        for path in reversed(covered):
            folder = self._folders[path]
            for record in self.records_in(path):
                is_spared = spares_doubted and record.confirmed_at == NEVER
                if record.confirmed_at < asked_at and not is_spared:
                    self.note_no_item(record.item.path, asked_at)
            folder.listed_at = max(folder.listed_at, asked_at)
            if folder.confirmed_at < asked_at:
                self._drop_if_empty(path, asked_at)
        if not covered:
            self._empty_at[top] = max(asked_at, self._empty_at.get(top, NEVER))

    def note_written(self, item: Item, asked_at: float) -> None:
        """This mount made `item`. Reads that overlap the write may predate it, so they yield."""
        folder = paths.parent(item.path)
        # If this write begins the folder, its absence is as good as a listing of that date.
        listed_at = self.listed_at(folder)
        self._put(item, asked_at)
        self._folders[folder].listed_at = listed_at
        self._settled_at[item.path] = self._clock.now()

    def note_deleted(self, stored: str) -> None:
        self._remove(stored, self._clock.now())

    def note_folder_removed(self, top: str) -> None:
        for path in reversed(list(self.walk(top))):
            self._drop_if_empty(path, self._clock.now())

    def doubt(self, stored: str) -> None:
        """A write may have changed the item, so the next reader must ask."""
        if record := self._records.get(stored):
            record.confirmed_at = NEVER

    def _covered_by_shallow(self, top: str, asked_at: float) -> list[str]:
        folder = self._folders.get(top)
        if folder is None:
            return []
        unlisted = (sub for sub in folder.folders if self._folders[sub].confirmed_at < asked_at)
        return [top, *(path for sub in unlisted for path in self.walk(sub))]

    def _put(self, item: Item, asked_at: float) -> None:
        folder = self._confirm_folder(paths.parent(item.path), asked_at)
        record = self._records.get(item.path)
        if record is None:
            self._records[item.path] = KnownFile(item, asked_at, _mtime(item), self._clock.now())
            self._hold(item.sha256, +1)
            folder.files.add(item.path)
            folder.changed_ns, folder.in_order = time.time_ns(), None
            return
        if item.sha256 != record.item.sha256:
            record.mtime_ns = max(_mtime(item), record.mtime_ns + 1)
            self._hold(item.sha256, +1)
            self._hold(record.item.sha256, -1)
        if item != record.item:
            record.learned_at = self._clock.now()
        record.item = item
        record.confirmed_at = asked_at

    def _remove(self, stored: str, asked_at: float) -> None:
        self._settled_at[stored] = asked_at
        if record := self._records.pop(stored, None):
            self._hold(record.item.sha256, -1)
            folder = self._folders[paths.parent(stored)]
            folder.files.remove(stored)
            folder.changed_ns, folder.in_order = time.time_ns(), None

    def _hold(self, sha256: str, more: int) -> None:
        self.stamp = object()
        self._holders[sha256] += more
        if not self._holders[sha256]:
            del self._holders[sha256]

    def _confirm_folder(self, path: str, asked_at: float) -> Folder:
        """Confirm a folder and its ancestors, adding those that are new."""
        lineage = [path]
        while lineage[-1] not in self._folders:
            lineage.append(paths.parent(lineage[-1]))
        known = lineage.pop()
        ancestor = known
        while self._folders[ancestor].confirmed_at < asked_at:
            self._folders[ancestor].confirmed_at = asked_at
            ancestor = paths.parent(ancestor)
        for new in reversed(lineage):
            self._folders[new] = Folder(asked_at, NEVER)
            parent = self._folders[paths.parent(new)]
            parent.folders.add(new)
            parent.changed_ns = time.time_ns()
        return self._folders[path]

    def _drop_if_empty(self, path: str, asked_at: float) -> None:
        folder = self._folders[path]
        if path == paths.ROOT or folder.files or folder.folders:
            return
        del self._folders[path]
        self._empty_at[path] = asked_at
        parent = self._folders[paths.parent(path)]
        parent.folders.remove(path)
        parent.changed_ns = time.time_ns()


def _lead(item: Item, known: Item) -> int:
    """Above 0 if `item` is a later version than `known`, below if earlier, and else 0."""
    if item.id != known.id:
        return 0
    if item.seq and known.seq:
        return item.seq - known.seq
    if item.updated_ns and known.updated_ns:
        return item.updated_ns - known.updated_ns
    return 0


def _only_repeats(item: Item, known: Item) -> bool:
    """Whether `item` is `known`, but for what a listing may leave out."""
    return (
        (item.id, item.sha256) == (known.id, known.sha256)
        and item.seq in (None, known.seq)
        and item.version_id in (None, known.version_id)
        and item.updated_ns in (None, known.updated_ns)
    )


def _mtime(item: Item) -> int:
    """A time in whole seconds gets up to a millisecond from the hash, to tell contents apart."""
    if item.updated_ns is None:
        return time.time_ns()
    is_whole = item.updated_ns % 10**9 == 0
    return item.updated_ns + (zlib.crc32(item.sha256.encode()) % 10**6 if is_whole else 0)
