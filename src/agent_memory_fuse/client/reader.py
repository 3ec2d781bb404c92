"""Reading one scope's items and history."""

import time
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import trio
from cachetools import LRUCache

from agent_memory_fuse.client.http.channel import Channel, Fields, Request
from agent_memory_fuse.client.http.refusals import is_missing
from agent_memory_fuse.client.http.retry import Retry
from agent_memory_fuse.client.wire import replies, requests
from agent_memory_fuse.client.wire.dialects import Detector
from agent_memory_fuse.client.wire.paging import Cursor, Listing, Pages
from agent_memory_fuse.client.wire.requests import COMMON_PAGE_SIZE
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Item, Operation, Page, Version, VersionPage
from agent_memory_fuse.model.scope import Scope

T = TypeVar("T")

_WAIT_FOR_LISTING = 1.0  # for one that is under way, rather than send another
_MOST_UNDATED = 20_000
_MOST_SEEN = 5000


class Reader:
    """The reading half of `model.store.Store`, which states the contract of these methods."""

    def __init__(self, channel: Channel, store: str, scope: Scope, dialect: Dialect | None) -> None:
        self.channel = channel
        self.detector = Detector(dialect)
        self._address = requests.on_items(store, scope)
        self.listings = 0  # how many have succeeded, each of which proved the store
        self._listing_over = trio.Event()  # of the latest to begin
        self._listing_over.set()
        # By item id, for entries with no `createdAt`: when, on trio's clock, one was first listed.
        self._first_listed = LRUCache[str, float](_MOST_UNDATED)
        self.seen_ids = LRUCache[str, None](_MOST_SEEN)

    @property
    def dialect(self) -> Dialect | None:
        return self.detector.dialect

    @property
    def throttled_at(self) -> float:
        return self.channel.counters.throttled_at

    def request(self, action: str, fields: Fields, read: Callable[[bytearray], T]) -> Request[T]:
        return Request(action, self._address | fields, read)

    async def now(self) -> datetime:
        if self.channel.clock_offset is None:
            try:
                await self.prove_store(self.listings, Retry())
            except StoreError:
                if self.channel.clock_offset is None:  # Even a refusal is dated.
                    raise
        return datetime.fromtimestamp(time.time() + (self.channel.clock_offset or 0), UTC)

    async def list_page(
        self,
        folder: str,
        *,
        token: str | None = None,
        shallow: bool = False,
        with_content: bool = False,
        limit: int | None = None,
    ) -> Page:
        folder = paths.normalise(folder)
        if token:
            cursor = Cursor.parse(token)
        else:
            cursor = Cursor(self._listing_query(folder, shallow, with_content, limit))
        retry = Retry()
        page = await self._list(cursor, partial(_read_page, folder, cursor), retry)
        await self._learn_dialect(page.items, retry)
        return page

    async def _list(
        self, cursor: Cursor, read: Callable[[replies.ItemListing], T], retry: Retry
    ) -> T:
        def decode(body: bytearray) -> T:
            listing = replies.decode(replies.ItemListing, body)
            for entry in listing.entries or ():
                if entry.item_id and not entry.created_at:
                    self._first_listed.setdefault(entry.item_id, trio.current_time())
            return read(listing)

        request = self.request("ListItems", cursor.fields, decode)
        over = self._listing_over = trio.Event()
        try:
            result = await self.channel.read(request, retry)
            self.listings += 1
            return result
        finally:
            over.set()

    async def _learn_dialect(self, listed: list[Item], retry: Retry) -> None:
        self.detector.learn_from_listed(listed)
        if listed and not self.detector.has_seen:
            await self._get(listed[0].path, retry, with_content=False)
        self.detector.check()
        self.note_seen(*listed)

    def note_seen(self, *items: Item) -> None:
        if self.dialect is not Dialect.CURRENT:
            self.seen_ids.update(dict.fromkeys(item.id for item in items))

    async def prove_store(self, listings_before: int, retry: Retry) -> None:
        """Raise StoreError unless a listing succeeds, or has since there were that many."""
        if self.listings == listings_before:
            with trio.move_on_at(min(retry.deadline, trio.current_time() + _WAIT_FOR_LISTING)):
                await self._listing_over.wait()
        if self.listings == listings_before:
            await self._list(Cursor({"limit": 1}), lambda _: None, retry)

    def _listing_query(
        self, folder: str, shallow: bool, with_content: bool, limit: int | None
    ) -> Fields:
        listed = folder
        while not self._can_be_prefix(listed):
            listed, shallow, with_content = paths.parent(listed), False, False
        query = requests.list_items(self.dialect, shallow=shallow, with_content=with_content)
        if limit is not None and listed == folder:
            query["limit"] = max(min(limit, query["limit"]), 1)
        return query | {"pathPrefix": None if listed == paths.ROOT else paths.prefix(listed)}

    def _can_be_prefix(self, folder: str) -> bool:
        unfit = any(unicodedata.category(c) in ("Cc", "Cf", "Cs") for c in folder)
        return not unfit and not self._may_be_too_long(paths.prefix(folder))

    def _may_be_too_long(self, path: str) -> bool:
        return len(path.encode()) > (self.dialect or Dialect.LEGACY).max_path_bytes

    async def get(self, path: str, *, with_content: bool) -> Item | None:
        return await self._get(paths.normalise(path), Retry(), with_content=with_content)

    async def _get(self, path: str, retry: Retry, *, with_content: bool) -> Item | None:
        known = self.dialect
        try:
            item = await self.find({"path": path}, retry, with_content=with_content)
        except StoreError as error:
            refused = error.reason is Reason.VALIDATION_FAILED and error.http_status is not None
            if refused and (not paths.is_markdown(path) or self._may_be_too_long(path)):
                return None  # The service could not have stored such a path either.
            raise
        if item and with_content and item.content is None and known is None:
            return await self.find({"path": path}, retry, with_content=True)
        return item

    async def find(self, name: Fields, retry: Retry, *, with_content: bool = False) -> Item | None:
        """The item with this path or id. It may lack content while the dialect is unknown."""
        dialect = self.dialect

        def read(body: bytearray) -> Item:
            item = replies.decode(replies.Entry, body).to_item(with_content=with_content)
            if name.get("path", item.path) != item.path or name.get("itemId", item.id) != item.id:
                raise ValueError(f"it is about another file, {item.path!r}")
            if dialect and with_content and item.content is None:
                raise ValueError("it lacks the file's content")
            return item

        fields = name | requests.get_item(dialect, with_content=with_content)
        item = await self.unless_missing(self.request("GetItem", fields, read), retry)
        if item:
            self.detector.learn(item)
            self.note_seen(item)
        self.detector.check()
        return item

    async def created_since(self, began: float, began_ns: int, retry: Retry) -> list[Item]:
        """The live items that may be no older than one moment, given on both clocks."""

        def may_be_new(entry: replies.Entry) -> bool:
            if entry.created_at:
                return replies.nanoseconds(entry.created_at) >= began_ns
            if entry.updated_at and replies.nanoseconds(entry.updated_at) < began_ns:
                return False
            return self._first_listed.get(entry.item_id or "", began) >= began

        def read(listing: replies.ItemListing) -> Listing[Item]:
            new = filter(may_be_new, listing.entries or ())
            return Listing([entry.to_item(with_content=False) for entry in new], listing.next_token)

        query = self._listing_query(paths.ROOT, False, False, None)
        pages = Pages(query, lambda cursor: self._list(cursor, read, retry))
        found = [item async for page in pages for item in page]
        await self._learn_dialect(found, retry)
        return found

    async def list_versions(
        self,
        *,
        item_id: str | None = None,
        session: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        operation: Operation | None = None,
        with_content: bool = False,
        token: str | None = None,
    ) -> VersionPage:
        query: Fields = {"limit": COMMON_PAGE_SIZE, "itemId": item_id, "operation": operation}
        if self.dialect is Dialect.CURRENT:
            query |= requests.filter_versions(session, since, until, with_content=with_content)
        cursor = Cursor.parse(token) if token else Cursor(query)
        history = await self.history_page(cursor, Retry())
        records, following = history.entries or [], cursor.advance(history.next_token)
        versions = [
            version
            for version in map(replies.WireVersion.to_version, records)
            # The filters were not sent if the listing began before the dialect was known.
            if version.seq is not None or _matches(version, session, since, until)
        ]
        contents = replies.contents_of(records) if with_content else {}
        return VersionPage(versions, str(following) if following else None, contents)

    async def history_page(self, cursor: Cursor, retry: Retry) -> replies.History:
        read = partial(replies.decode, replies.History)
        request = self.request("ListItemVersions", cursor.fields, read)
        if cursor.query.get("itemId") and not cursor.token:
            return await self.unless_missing(request, retry) or replies.History([])
        return await self.channel.read(request, retry)

    async def version_content(self, version: Version, retry: Retry | None = None) -> bytes | None:
        def read(body: bytearray) -> bytes | None:
            record = replies.decode_record(body)
            if record.version_id != version.id:
                raise ValueError("it is about another version")
            return None if record.redacted else record.checked_content()

        fields = requests.name_version(self.dialect, version, with_content=True)
        request = self.request("GetItemVersion", fields, read)
        return await self.unless_missing(request, retry or Retry())

    async def unless_missing(self, request: Request[T], retry: Retry) -> T | None:
        listings_before = self.listings
        try:
            return await self.channel.read(request, retry)
        except StoreError as error:
            if not is_missing(error):
                raise
        await self.prove_store(listings_before, retry)
        return None


def _matches(
    version: Version, session: str | None, since: datetime | None, until: datetime | None
) -> bool:
    return (
        (not session or version.author == session)
        and (since is None or version.created_at >= since.astimezone())
        and (until is None or version.created_at <= until.astimezone())
    )


def _read_page(folder: str, cursor: Cursor, listing: replies.ItemListing) -> Page:
    listed = cursor.query["pathPrefix"] or paths.ROOT
    shallow, with_content = bool(cursor.query.get("depth")), bool(cursor.query.get("view"))
    wanted = paths.prefix(folder)
    items, folders = [], []
    for entry in listing.entries or ():
        path = entry.path.removesuffix("/") if entry.is_folder else entry.path
        if not path.startswith(listed) or (shallow and "/" in path[len(listed) :]):
            raise ValueError(f"the path {path!r} is not in the folder that was listed")
        if shallow and entry.is_folder:
            folders.append(replies.checked_path(path))
            continue
        item = entry.to_item(with_content=with_content)
        entry.content = None  # A page can hold megabytes: keep one copy at a time.
        if path.startswith(wanted):
            items.append(item)
    following = cursor.advance(listing.next_token)
    return Page(items, folders, shallow, str(following) if following else None, listing.read_only)
