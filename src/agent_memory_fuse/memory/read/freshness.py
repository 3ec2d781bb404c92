"""Bringing the index up to date for one call, in as few requests as the TTLs allow."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from cachetools import TTLCache

from agent_memory_fuse.memory.clock import NEVER, READ_BOUND, deadline
from agent_memory_fuse.memory.read.index import KnownFile
from agent_memory_fuse.memory.read.readahead import ReadAhead
from agent_memory_fuse.memory.read.remote import Listing, Remote
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.memory.tasks import Flight, SingleFlight, Tasks
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Dialect, Item

# For this long after a failure, stale answers are given without waiting for another one.
_OUTAGE_ASSUMED_FOR = 2.0
_OPENED_WITHIN = 2.0


class Fetched(msgspec.Struct, frozen=True, gc=False):
    item: Item
    content: bytes


class Freshness:
    def __init__(self, remote: Remote, settings: Settings, tasks: Tasks) -> None:
        self._remote = remote
        self._index = remote.index
        self._clock = remote.clock
        self._settings = settings
        self._read_ahead = ReadAhead(remote, settings, tasks)
        self._listings = SingleFlight[None](tasks, remote.clock)
        # For the open that follows a lookup, since the cache may be too small to keep them.
        self._just_fetched = TTLCache[str, bytes](64, _OPENED_WITHIN, remote.clock.now)

    async def confirm_name(self, path: str) -> None:
        """Learn whether `path` is a file, a folder or nothing, recently enough for a stat."""
        now = self._clock.now()
        record = self._index.find(path)
        known = self._index.folder(path) or record
        if record:
            self._read_ahead.note_file(record, now, is_open=False)
        elif not known:
            self._read_ahead.note_unknown_name(now)
        if self._is_name_fresh(path, now):
            return
        known_at = known.confirmed_at if known else NEVER
        if not self._is_outage_assumed(known_at):
            with (
                self._tolerating_outage(known_at),
                self._remote.outage.bound(),
                self._read_ahead.waiting(),
            ):
                await self._ask_about_name(path, now)

    async def confirm_listing(self, folder: str) -> None:
        """Learn the members of `folder`, recently enough for readdir."""
        now = self._clock.now()
        self._read_ahead.note_listing(folder, now)
        since = now - self._settings.directory_ttl
        listed_at = self._index.listed_at(folder)
        if listed_at < since and not self._is_outage_assumed(listed_at):
            with self._tolerating_outage(listed_at), self._remote.outage.bound():
                await self.list(folder, since)

    async def list(self, folder: str, since: float, *, shallow: bool = True) -> None:
        """Learn the members of `folder`, at all depths unless `shallow`, as of `since` or later."""
        covered = [folder] if shallow else [folder, *self._index.walk(folder)]
        if all(self._index.listed_at(path) >= since for path in covered):
            return
        with self._read_ahead.waiting():
            if shallow and await self._read_ahead.wait_for_listing(folder, since):
                return
            listing = Listing(folder, shallow)
            key = ("whole", folder, shallow)
            await self._listings.join(key, since, lambda: self._remote.finish(listing)).result()

    def at_hand_to_read(self, path: str, since: float, now: float) -> Fetched | None:
        """As `content_to_read`, if that needs no request."""
        record = self._index.find(path)
        if record is None:
            return None
        self._read_ahead.note_file(record, now, is_open=True)
        return self._cached(record, since)

    async def content_to_read(self, path: str, since: float) -> Fetched | None:
        """As `content`, for a reader: it may be part of a scan, and may accept a stale answer."""
        if fetched := self.at_hand_to_read(path, since, self._clock.now()):
            return fetched
        record = self._index.find(path)
        if record is None:
            return await self.content(path, since)
        stale_at = record.confirmed_at if record.item.sha256 in self._remote.cache.hashes else NEVER
        if not self._is_outage_assumed(stale_at):
            with (
                self._tolerating_outage(stale_at),
                deadline(READ_BOUND),
                self._read_ahead.waiting(),
            ):
                if self._read_ahead.prefers_first_page(record):
                    await self._try_first_page(paths.parent(record.item.path))
                else:
                    await self._read_ahead.wait_for_file(record, since)
                return await self.content(path, since)
        return await self.content(path, NEVER)

    async def content(self, path: str, since: float) -> Fetched | None:
        """The version at `path` as of `since` or later, which the index holds on return."""
        while (record := self._index.find(path)) or self._index.no_file_at(path) < since:
            if record and (cached := self._cached(record, since)):
                return cached
            with deadline(READ_BOUND):
                await self._ask_for_file(path, since)
        return None

    async def current(self, path: str) -> Fetched | None:
        """The version at `path`, asked of the service now."""
        return await self.content(path, self._clock.now())

    def text_of(self, digest: str) -> bytes | None:
        """If it is at hand."""
        return self._remote.cache.get(digest) or self._just_fetched.get(digest)

    def _cached(self, record: KnownFile, since: float) -> Fetched | None:
        if record.confirmed_at < since:
            return None
        content = self.text_of(record.item.sha256) if record.item.size else b""
        return None if content is None else Fetched(record.item, content)

    def _is_name_fresh(self, path: str, now: float) -> bool:
        if folder := self._index.folder(path):
            return folder.confirmed_at >= now - self._settings.metadata_ttl
        if record := self._index.find(path):
            return record.confirmed_at >= now - self._settings.file_stat_ttl
        return self._index.absent_at(path) >= now - self._settings.negative_ttl

    async def _ask_about_name(self, path: str, now: float) -> None:
        since = now - self._settings.metadata_ttl
        tried_parent = False
        while not self._is_name_fresh(path, now):
            if self._index.folder(path):
                # Where everything below fits in the same one request, the rest of the path is free.
                whole = self._index.holds_fewer_than(path, self._remote.dialect.page_size)
                await self._peek(Listing(path, shallow=not whole), since).result()
            elif record := self._index.find(path):
                since = now - self._settings.file_stat_ttl
                await self._read_ahead.wait_for_file(record, since)
                if record.confirmed_at < since:
                    await self._ask_for_file(path, since)
            elif self._fits_one_page(paths.parent(path)) and not tried_parent:
                # One request, like asking for the name alone, and it answers for the siblings too.
                tried_parent = True
                folder, listed_since = paths.parent(path), now - self._settings.negative_ttl
                if not await self._read_ahead.wait_for_listing(folder, listed_since):
                    await self._peek(Listing(folder), listed_since).result()
            else:
                as_folder = self._peek(Listing(path, limit=1), now - self._settings.negative_ttl)
                await self._ask_for_file(path, now - self._settings.negative_ttl)
                await as_folder.result()

    async def _ask_for_file(self, path: str, since: float) -> None:
        if record := self._index.find(path):
            flights = [self._remote.get_again(record.item, since)]
        else:
            forms = paths.stored_forms(path)
            flights = [self._remote.get(stored, since, with_content=True) for stored in forms]
        for item in [await flight.result() for flight in flights]:
            if item and item.content is not None and item.sha256 not in self._remote.cache.hashes:
                self._just_fetched[item.sha256] = item.content

    async def _try_first_page(self, folder: str) -> None:
        try:
            await self._remote.next_page(Listing(folder, with_content=True))
        except StoreError as error:
            if error.retryable:  # any other may be the fault of another file
                raise

    def _fits_one_page(self, path: str) -> bool:
        folder = self._index.folder(path)
        page_size = self._remote.dialect.page_size
        if folder is None:
            return True
        if folder.spans_pages:
            return False
        if self._remote.dialect is Dialect.LEGACY:  # its listings are always recursive
            return self._index.holds_fewer_than(path, page_size)
        return len(folder.files) + len(folder.folders) < page_size

    def _peek(self, listing: Listing, since: float) -> Flight[None]:
        """List as far as the first page that holds anything."""

        async def peek() -> None:
            while not listing.complete:
                page = await self._remote.next_page(listing)
                if page.items or page.folders:
                    return

        return self._listings.join(("peek", listing.folder, listing.limit), since, peek)

    @contextmanager
    def _tolerating_outage(self, known_at: float) -> Iterator[None]:
        """Do with what was known at `known_at`, where --stale-if-error allows."""
        try:
            yield
        except StoreError as error:
            if not (error.retryable and self._may_be_stale(known_at)):
                raise

    def _is_outage_assumed(self, known_at: float) -> bool:
        recent = self._clock.now() - self._remote.outage_at < _OUTAGE_ASSUMED_FOR
        return recent and self._may_be_stale(known_at)

    def _may_be_stale(self, known_at: float) -> bool:
        age = self._clock.now() - known_at
        return age < self._settings.stale_if_error and not self._remote.credential_refused
