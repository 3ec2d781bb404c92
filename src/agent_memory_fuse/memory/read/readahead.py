"""Fetching ahead of a scan, such as `grep -r`, `rg` or `find`.

Nothing happens until a scan is evident. Each of its steps then earns a few requests of credit, so
a wrong guess has a bounded cost. A listing goes on only while it has files to bring that a walker
will take soon. So a slow walker is given each file once, just as a fast one is.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import ceil

import trio
from cachetools import TTLCache

from agent_memory_fuse.memory.clock import NEVER, READ_BOUND, deadline
from agent_memory_fuse.memory.read.bookmarks import Bookmark, Bookmarks
from agent_memory_fuse.memory.read.index import KnownFile
from agent_memory_fuse.memory.read.remote import SMALL_FILE, Listing, Remote
from agent_memory_fuse.memory.read.scans import Need, Scan, Walker, Want
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.memory.tasks import Tasks
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Item

log = logging.getLogger(__name__)

_PAUSE_THAT_ENDS_A_SCAN = 0.5
_LONGEST_SCAN = 50_000  # steps, which bounds what is remembered of it
_CREDIT_PER_STEP = 4
_CREDIT_LIMIT = 256
_REQUESTS_IN_FLIGHT = 24
_BYTES_IN_FLIGHT = 3 * 1024 * 1024  # a reply takes several times its size while it is decoded
_SMALL_PAGE = 128 * 1024
_CAUTION_AFTER_THROTTLING = 5.0
_MOST_STREAMS = 256
_STREAM_KEPT_FOR = 30.0  # it outlives its scan, since a stall of the machine looks like an end
_PAGES_WORTH_WAITING_FOR = 3
_PATIENCE = 0.5  # how long a caller waits for a page, rather than ask for itself

# A file's path, a page, or a folder's path and whether content comes along.
_Key = str | Bookmark | tuple[str, bool]


@dataclass(slots=True, eq=False)
class _Stream:
    """A listing that is advanced as its files are needed."""

    listing: Listing
    size: int = 0  # of a page's content, as estimated
    passed: set[str] = field(default_factory=set)

    @property
    def key(self) -> tuple[str, bool]:
        return self.listing.folder, self.listing.with_content


@dataclass(slots=True, eq=False)
class _Reread:
    """A page that is asked for again, for the sake of some files that it held."""

    key: Bookmark
    files: list[Item]

    @property
    def size(self) -> int:
        return FULL_PAGE_SIZE * self.files[0].size if self.key.with_content else 0


_Target = Item | _Stream | _Reread


@dataclass(slots=True, eq=False)
class _Order:
    want: Want
    done: set[_Key] = field(default_factory=set)  # not to be asked for again, whatever came of it


@dataclass(slots=True, eq=False)
class _Request:
    size: int
    landed: trio.Event = field(default_factory=trio.Event)


class ReadAhead:
    def __init__(self, remote: Remote, settings: Settings, tasks: Tasks) -> None:
        self._remote = remote
        self._index = remote.index
        self._cache = remote.cache
        self._now = remote.clock.now
        self._settings = settings
        self._tasks = tasks
        self._scan = Scan(self._index, settings)
        self._active_at = NEVER
        self._waiters = 0
        self._credit = 0
        self._orders: dict[str, _Order] = {}  # by folder, the nearest first
        self._streams = TTLCache[_Key, _Stream](_MOST_STREAMS, _STREAM_KEPT_FOR, self._now)
        self._bookmarks = Bookmarks(self._now)
        self._in_flight: dict[_Key, _Request] = {}

    # What the callers do

    def note_listing(self, folder: str, now: float) -> None:
        self._follow(self._scan_at(now).note_listing(folder), now)

    def note_file(self, record: KnownFile, now: float, *, is_open: bool) -> None:
        scan = self._scan_at(now)
        scan.opens_files |= is_open
        if walker := scan.note_file(record.item.path):
            self._follow(walker, now)

    def note_unknown_name(self, now: float) -> None:
        self._scan_at(now).probes_names = True

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """A caller waits for the service, which is no pause and says nothing of its pace."""
        self._scan_at(self._now())
        self._waiters += 1
        try:
            yield
        finally:
            self._waiters -= 1
            self._active_at = self._now()

    def prefers_first_page(self, record: KnownFile) -> bool:
        """Whether its reader, who is short of a scan, had better ask for that than for the file."""
        path, folder = record.item.path, paths.parent(record.item.path)
        walker, known = self._scan.walker_in(folder), self._index.folder(folder)
        if not (walker and known) or len(walker.taken) != 2 or self._scan.is_evident(walker):
            return False
        page = self._index.records_in(folder)[: max(0, FULL_PAGE_SIZE - len(known.folders))]
        lacking = [other.item.path for other in page if self._lacks_content(other)]
        return (
            self._remote.dialect is Dialect.CURRENT
            and path in lacking
            and len(lacking) > 1
            and sum(other.item.size for other in page) <= _SMALL_PAGE <= self._cache.limit // 4
        )

    async def wait_for_file(self, record: KnownFile, since: float) -> None:
        """Wait briefly, if pages are coming that may bring the file or confirm it."""
        folder = paths.parent(record.item.path)
        walker = self._scan.walker_in(folder)
        if walker and self._scan.is_evident(walker):
            self._plan(walker, self._now())
        for _ in range(_PAGES_WORTH_WAITING_FOR):
            lacks_content = self._scan.opens_files and self._lacks_content(record)
            if not lacks_content and record.confirmed_at >= since:
                return
            page = self._page_finder(folder, with_content=lacks_content)(record.item)
            stream = self._streams.get((folder, lacks_content))
            if page and page in self._in_flight:
                coming: _Key = page
            elif stream and record.item.path not in stream.passed:
                coming = stream.key
            else:
                return
            if not await self._arrival_of(coming):
                return

    async def wait_for_listing(self, folder: str, since: float) -> bool:
        """Wait briefly for one under way that began at `since` or later. True if it has ended."""
        for _ in range(_PAGES_WORTH_WAITING_FOR):
            streams = (self._streams.get((folder, kind)) for kind in (False, True))
            stream = next((s for s in streams if s and s.key in self._in_flight), None)
            if not stream or (stream.listing.started_at or self._now()) < since:
                break
            if not await self._arrival_of(stream.key) or stream.listing.complete:
                break
        return self._index.listed_at(folder) >= since

    async def _arrival_of(self, key: _Key) -> bool:
        """Whether it was on its way, and came."""
        if request := self._in_flight.get(key):
            with trio.move_on_after(_PATIENCE):
                await request.landed.wait()
                return True
        return False

    def _scan_at(self, now: float) -> Scan:
        if self._has_paused(now) or self._scan.steps > _LONGEST_SCAN:
            self._scan = Scan(self._index, self._settings)
            self._give_up()
        elif not self._waiters:
            self._scan.note_time(now - self._active_at)
        self._active_at = now
        return self._scan

    def _has_paused(self, now: float) -> bool:
        return now - self._active_at > _PAUSE_THAT_ENDS_A_SCAN and not self._waiters

    def _follow(self, walker: Walker, now: float) -> None:
        if walker.steps_foreseen > 0 or self._scan.is_evident(walker):
            self._credit = min(_CREDIT_LIMIT, self._credit + _CREDIT_PER_STEP)
            if walker.steps_foreseen <= 0:
                self._plan(walker, now)
            elif self._orders and self._credit == _CREDIT_PER_STEP:  # they were waiting for it
                self._launch(now)

    def _plan(self, walker: Walker, now: float) -> None:
        for want in self._scan.forecast(walker, now):
            self._orders[want.folder] = _Order(want)
        self._launch(now)

    def _give_up(self) -> None:
        self._orders.clear()
        self._credit = 0

    # Which requests to make

    def _targets(self, want: Want) -> Iterator[_Target]:
        """The fewest requests that will have the folder ready in time."""
        lacking, stale = [], []
        wants_content, cache = want.need is Need.CONTENT, self._cache.hashes
        for record, since in zip(want.files, want.confirmed_since, strict=False):
            if wants_content and record.item.sha256 not in cache and record.item.size:
                lacking.append(record)  # its content will bring a confirmation too
            elif record.confirmed_at < since:
                stale.append(record)
        if lacking:
            yield from self._cheapest(want, lacking, self._lacks_content, with_content=True)
        if stale:
            since = want.confirmed_since[-1]

            def is_stale(record: KnownFile) -> bool:
                will_come = wants_content and self._lacks_content(record)
                return record.confirmed_at < since and not will_come

            yield from self._cheapest(want, stale, is_stale)
        folder, listed_since = want.folder, want.listed_since
        is_listed_anyway = stale or (folder, True) in self._streams
        if self._index.listed_at(folder) < listed_since and not is_listed_anyway:
            yield self._streams.get((folder, False)) or _Stream(Listing(folder))

    def _cheapest(
        self,
        want: Want,
        due: list[KnownFile],
        is_unready: Callable[[KnownFile], bool],
        *,
        with_content: bool = False,
    ) -> Iterator[_Target]:
        """For the files that are `due`: a listing's next page, a new listing, or piecemeal."""
        page_of = self._page_finder(want.folder, with_content=with_content)
        if stream := self._streams.get((want.folder, with_content)):
            missed = [record for record in due if record.item.path in stream.passed]
            if len(missed) < len(due):
                yield stream
            yield from _piecemeal(missed, page_of, with_content=with_content)
            return
        files = self._index.records_in(want.folder)
        pages = ceil(len(files) / self._remote.dialect.page_size)
        if with_content:
            pages = ceil(len(files) / FULL_PAGE_SIZE)
        pieces = (page_of(r.item) or r.item.path for r in filter(is_unready, want.files))
        if files and _at_least(pages, pieces):
            size = sum(record.item.size for record in files) // pages if with_content else 0
            fits = size <= self._cache.limit // 2
            if fits and (self._remote.dialect is Dialect.CURRENT or not with_content):
                yield _Stream(Listing(want.folder, with_content=with_content), size)
                return
        yield from _piecemeal(due, page_of, with_content=with_content)

    def _page_finder(self, folder: str, *, with_content: bool) -> Callable[[Item], Bookmark | None]:
        """For a file: the page that would bring its content, or else would confirm it."""
        full = self._bookmarks.by_path(folder, with_content=True)
        if with_content:
            return lambda item: full.get(item.path)
        plain = self._bookmarks.by_path(folder, with_content=False)
        return lambda item: (
            plain.get(item.path) or (full.get(item.path) if item.size <= SMALL_FILE else None)
        )

    def _lacks_content(self, record: KnownFile) -> bool:
        return record.item.size > 0 and record.item.sha256 not in self._cache.hashes

    # Making them

    def _launch(self, now: float) -> None:
        for order in list(self._orders.values()):
            is_filled = True
            for target in self._targets(order.want):
                key = target.path if isinstance(target, Item) else target.key
                if key in order.done:
                    continue
                is_filled = False
                if key in self._in_flight:
                    continue
                request = _Request(target.size)
                if not self._has_room_for(request, now):
                    return
                self._credit -= 1
                self._in_flight[key] = request
                if isinstance(target, _Stream):
                    self._streams[key] = target
                self._tasks.start(partial(self._take, key, target, order.want.folder))
            if is_filled:
                del self._orders[order.want.folder]

    def _has_room_for(self, request: _Request, now: float) -> bool:
        others = self._in_flight.values()
        if not (self._credit and others):
            return self._credit > 0
        return (
            len(others) < _REQUESTS_IN_FLIGHT
            and request.size + sum(other.size for other in others) <= _BYTES_IN_FLIGHT
            and now - self._remote.store.throttled_at > _CAUTION_AFTER_THROTTLING
        )

    async def _take(self, key: _Key, target: _Target, folder: str) -> None:
        has_more = False
        try:
            has_more = await self._fetch(target)
        except StoreError as error:
            log.debug("read-ahead stopped: %r", error.message)
            self._give_up()
        finally:
            self._in_flight.pop(key).landed.set()
            if not has_more:
                self._streams.pop(key, None)
                if order := self._orders.get(folder):
                    order.done.add(key)
        if not self._has_paused(now := self._now()):
            self._launch(now)

    async def _fetch(self, target: _Target) -> bool:
        """Make one request. True if there are more to make for this target."""
        if isinstance(target, Item):
            await self._remote.get_again(target, NEVER).result()
            return False
        if isinstance(target, _Reread):
            await self._reread(target)
            return False
        target.passed.update(await self._next_page(target.listing))
        return not target.listing.complete

    async def _reread(self, target: _Reread) -> None:
        folder, with_content, token = target.key
        known = self._bookmarks.by_path(folder, with_content=with_content)
        # With no date, reaching the end proves nothing about the files that it didn't hold.
        listing = Listing(folder, with_content=with_content, started_at=NEVER, token=token)
        try:
            held = await self._next_page(listing)
        except StoreError:  # its tokens may have expired, so the next listing starts afresh
            known.clear()
            self._streams.pop((folder, with_content), None)
            raise
        for path in {item.path for item in target.files}.difference(held):
            known.pop(path, None)

    async def _next_page(self, listing: Listing) -> list[str]:
        """The paths that it holds."""
        bookmark = Bookmark(listing.folder, listing.with_content, listing.token)
        with deadline(READ_BOUND):
            page = await self._remote.next_page(listing)
        held = [item.path for item in page.items]
        if bookmark.token or page.next_token:
            self._bookmarks.note(bookmark, held)
        return held


def _piecemeal(
    records: list[KnownFile], page_of: Callable[[Item], Bookmark | None], *, with_content: bool
) -> Iterator[_Target]:
    """By their pages where those are known, and else one by one."""
    pieces: dict[Bookmark | str, list[Item]] = {}
    for record in records:
        pieces.setdefault(page_of(record.item) or record.item.path, []).append(record.item)
    for piece, files in pieces.items():
        # A file that has changed is alone in that, but files expire with their neighbours.
        is_worth_a_page = len(files) > 1 or not with_content
        yield _Reread(piece, files) if isinstance(piece, Bookmark) and is_worth_a_page else files[0]


def _at_least(count: int, things: Iterable[object]) -> bool:
    """Whether that many of them differ."""
    seen = set()
    for thing in things:
        seen.add(thing)
        if len(seen) >= count:
            return True
    return False
