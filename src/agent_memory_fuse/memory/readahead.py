"""Fetching ahead of a scan, such as `grep -r` or `find`.

Nothing happens until a scan is evident. Each step of the scan then earns a few requests of credit,
so a wrong guess has a bounded cost, and reading ahead stops soon after the scan does.
"""

import logging
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import islice
from math import ceil

import trio

from agent_memory_fuse.memory.clock import NEVER, READ_BOUND, deadline
from agent_memory_fuse.memory.index import KnownFile
from agent_memory_fuse.memory.remote import Listing, Remote
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.memory.tasks import Tasks
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Item

log = logging.getLogger(__name__)

_PAUSE_THAT_ENDS_A_SCAN = 0.5
_EVIDENCE = 4  # distinct files in one folder, or distinct folders listed
_EVIDENCE_KEPT = 4096
_CREDIT_PER_STEP = 4
_CREDIT_LIMIT = 256
_FILES_AHEAD = 400
_FOLDERS_AHEAD = 24
_REQUESTS_IN_FLIGHT = 24
_BYTES_IN_FLIGHT = 3 * 1024 * 1024  # a reply takes several times its size while it is decoded
_BYTES_AHEAD = 16 * 1024 * 1024
_FILE_WEIGHT = 16 * 1024  # counted on top of its size, so small files can't get far ahead either
_RENEW_AT = 0.7  # of an answer's lifetime: the next look comes before the rest has run out
_CAUTION_AFTER_THROTTLING = 5.0
_PATIENCE = 0.5  # how long a caller waits for a page, rather than ask for itself


class Need(Enum):
    NAMES = "names"
    ATTRIBUTES = "attributes"
    CONTENT = "content"


class Scan:
    """What a run of closely spaced calls has touched."""

    def __init__(self, folder: str) -> None:
        self.root = folder
        self.position = ""  # the files before this one in its folder are done with
        self.opens_files = False  # so a lookup is taken for the start of an open
        self.listed: set[str] = set()
        self.files: set[str] = set()
        self.files_by_folder = Counter[str]()
        self.files_on_offer = 0  # in the folders where it touched any
        self.planned_at: dict[tuple[str, Need], float] = {}
        self.looked_beyond_at: dict[tuple[str, Need], float] = {}

    def widen(self, folder: str) -> None:
        while not paths.is_within(folder, self.root):
            self.root = paths.parent(self.root)

    @property
    def is_thorough(self) -> bool:
        """Whether it takes most of each folder, and so will want the next ones too."""
        return len(self.files) >= max(2 * _EVIDENCE, self.files_on_offer / 4)


@dataclass(slots=True, eq=False)
class _Step:
    """The next request for one file, or for one listing."""

    target: Item | Listing
    size: int = 0  # of the content that it should bring
    landed: trio.Event | None = None  # set while it is in flight

    @property
    def key(self) -> str | tuple[str, bool]:
        target = self.target
        return target.path if isinstance(target, Item) else (target.folder, target.with_content)


class ReadAhead:
    def __init__(self, remote: Remote, settings: Settings, tasks: Tasks) -> None:
        self._remote = remote
        self._index = remote.index
        self._cache = remote.cache
        self._tasks = tasks
        self._ttl = {
            Need.NAMES: settings.folder_stat_ttl,
            Need.ATTRIBUTES: settings.file_stat_ttl,
            Need.CONTENT: settings.file_stat_ttl,
        }
        self._ahead_limit = min(_BYTES_AHEAD, settings.cache_size // 4)
        self._scan = Scan(paths.ROOT)
        self._last_step_at = NEVER
        self._credit = 0
        self._bytes_ahead = 0
        self._queue = deque[_Step]()
        self._steps: dict[str | tuple[str, bool], _Step] = {}  # queued or in flight
        self._in_flight: set[_Step] = set()

    @property
    def opens_files(self) -> bool:
        return self._scan.opens_files

    def note_listing(self, folder: str, now: float) -> None:
        scan = self._continue_scan(folder, now)
        scan.listed.add(folder)
        if len(scan.listed) >= _EVIDENCE and not scan.files:
            self._advance(folder, Need.NAMES, now, look_beyond=True)

    def note_file(self, record: KnownFile, need: Need, now: float) -> None:
        item = record.item
        folder = paths.parent(item.path)
        scan = self._continue_scan(folder, now)
        if item.path not in scan.files:
            scan.files.add(item.path)
            if folder not in scan.files_by_folder:
                scan.files_on_offer += len(self._index.records_in(folder))
            scan.files_by_folder[folder] += 1
        is_open = need is Need.CONTENT
        scan.opens_files |= is_open
        need = Need.CONTENT if scan.opens_files else need
        caught_up = need is Need.CONTENT and item.sha256 not in self._cache
        if is_open or caught_up:
            unread = self._bytes_ahead - item.size - _FILE_WEIGHT
            self._bytes_ahead = 0 if caught_up else max(0, unread)
        thorough = scan.is_thorough
        if thorough or scan.files_by_folder[folder] >= _EVIDENCE:
            # A file that has expired before its turn shows that the scan isn't going in order.
            in_order = caught_up or record.confirmed_at >= now - self._ttl[need]
            scan.position = item.path if in_order else ""
            self._advance(folder, need, now, look_beyond=thorough)

    async def wait_for_page(self, folder: str, *, with_content: bool) -> bool:
        """Wait briefly for a page of `folder` that is on its way. False if none came."""
        step = self._steps.get((folder, with_content))
        if step is None or step.landed is None:
            return False
        with trio.move_on_after(_PATIENCE):
            await step.landed.wait()
            return True
        return False

    def _continue_scan(self, folder: str, now: float) -> Scan:
        paused = now - self._last_step_at > _PAUSE_THAT_ENDS_A_SCAN
        if paused:
            self._abandon_queue()
        if paused or len(self._scan.files) + len(self._scan.listed) > _EVIDENCE_KEPT:
            self._scan = Scan(folder if paused else self._scan.root)
        self._last_step_at = now
        self._scan.widen(folder)
        return self._scan

    def _abandon_queue(self) -> None:
        while self._queue:
            del self._steps[self._queue.pop().key]
        self._credit = self._bytes_ahead = 0

    def _advance(self, folder: str, need: Need, now: float, *, look_beyond: bool) -> None:
        if not self._ttl[need]:
            return  # nothing fetched now could answer a later call
        self._credit = min(_CREDIT_LIMIT, self._credit + _CREDIT_PER_STEP)
        folders = [folder]
        if look_beyond and self._is_due(self._scan.looked_beyond_at, folder, need, now):
            folders += self._window_after(folder)
        for path in folders:
            if self._is_due(self._scan.planned_at, path, need, now):
                self._plan(path, need, now)
        self._launch(now)

    def _is_due(
        self, done_at: dict[tuple[str, Need], float], folder: str, need: Need, now: float
    ) -> bool:
        """True a few times per lifetime of an answer, which keeps planning off the hot path."""
        if now - done_at.get((folder, need), NEVER) < self._ttl[need] / 4:
            return False
        done_at[folder, need] = now
        return True

    def _window_after(self, folder: str) -> Iterator[str]:
        room = _FILES_AHEAD
        for later in islice(self._index.walk_on(folder, self._scan.root), _FOLDERS_AHEAD):
            yield later
            room -= len(self._index.records_in(later))
            if room <= 0:
                return

    def _plan(self, folder: str, need: Need, now: float) -> None:
        """Queue the fewest requests that will have `folder` ready when the scan gets there."""
        expiring = now - self._ttl[need] * _RENEW_AT
        if need is Need.NAMES:
            if self._index.listed_at(folder) < expiring:
                self._enqueue(_Step(Listing(folder)))
            return
        records = self._index.records_in(folder)
        if need is Need.CONTENT and self._ahead_limit:
            self._plan_content(folder, records)
        # Content that is still to come will bring its own confirmation.
        done = self._scan.position if paths.parent(self._scan.position) == folder else ""
        stale = sum(
            record.confirmed_at < expiring
            and record.item.path > done
            and (need is not Need.CONTENT or record.item.sha256 in self._cache)
            for record in records
        )
        if stale and stale >= len(records) / self._remote.dialect.page_size:
            self._enqueue(_Step(Listing(folder)))

    def _plan_content(self, folder: str, records: list[KnownFile]) -> None:
        if (folder, True) in self._steps:
            return
        missing = [record.item for record in records if record.item.sha256 not in self._cache]
        pages = ceil(len(records) / FULL_PAGE_SIZE)
        if self._remote.dialect is Dialect.CURRENT and len(missing) > pages:
            page_bytes = sum(record.item.size for record in records) // pages
            self._enqueue(_Step(Listing(folder, with_content=True), page_bytes))
            return
        for item in sorted(missing, key=lambda item: item.path):
            self._enqueue(_Step(item, item.size))

    def _enqueue(self, step: _Step) -> None:
        if self._steps.setdefault(step.key, step) is step:
            self._queue.append(step)

    def _launch(self, now: float) -> None:
        while self._queue and self._credit and self._has_room_for(self._queue[0], now):
            step = self._queue.popleft()
            if isinstance(step.target, Item) and step.target.sha256 in self._cache:
                del self._steps[step.key]
                continue
            self._credit -= 1
            self._in_flight.add(step)
            step.landed = trio.Event()
            self._tasks.start(partial(self._take, step, step.landed))

    def _has_room_for(self, step: _Step, now: float) -> bool:
        if step.size and self._bytes_ahead >= self._ahead_limit:
            return False
        if not self._in_flight:
            return True
        return (
            len(self._in_flight) < _REQUESTS_IN_FLIGHT
            and step.size + sum(other.size for other in self._in_flight) <= _BYTES_IN_FLIGHT
            and now - self._remote.store.throttled_at > _CAUTION_AFTER_THROTTLING
        )

    async def _take(self, step: _Step, landed: trio.Event) -> None:
        unfinished = False
        try:
            unfinished = await self._fetch(step.target)
        except StoreError as error:
            log.debug("read-ahead stopped: %r", error.message)
            self._abandon_queue()
        finally:
            self._in_flight.remove(step)
            step.landed = None
            landed.set()
            if unfinished:
                self._queue.appendleft(step)
            else:
                del self._steps[step.key]
        now = self._remote.clock.now()
        if now - self._last_step_at <= _PAUSE_THAT_ENDS_A_SCAN:
            self._launch(now)

    async def _fetch(self, target: Item | Listing) -> bool:
        """Make one request. True if there are more to make for this target."""
        if isinstance(target, Item):
            await self._remote.get(target.path, NEVER, with_content=True).result()
            self._bytes_ahead += target.size + _FILE_WEIGHT
            return False
        with deadline(READ_BOUND):
            page = await self._remote.next_page(target)
        if target.with_content:
            self._bytes_ahead += sum(item.size + _FILE_WEIGHT for item in page.items)
        return not target.complete
