"""Every read of files, with what it reveals recorded in the index and the cache."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from agent_memory_fuse.memory.clock import NEVER, Clock
from agent_memory_fuse.memory.read.cache import ContentCache
from agent_memory_fuse.memory.read.index import Index
from agent_memory_fuse.memory.read.outage import Outage
from agent_memory_fuse.memory.tasks import Flight, SingleFlight, Tasks
from agent_memory_fuse.model.errors import FailureClass, Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Item, Page
from agent_memory_fuse.model.store import Store

T = TypeVar("T")

# Up to this size content comes along with every confirmation, which saves a trip if it changed.
SMALL_FILE = 16 * 1024


@dataclass(slots=True, eq=False)
class Listing:
    """A listing in progress, which `Remote.next_page` advances."""

    folder: str
    shallow: bool = True
    with_content: bool = False
    limit: int | None = None
    started_at: float | None = None
    token: str | None = None
    complete: bool = False


class Remote:
    def __init__(self, store: Store, cache_size: int, clock: Clock, tasks: Tasks) -> None:
        self.store = store
        self.clock = clock
        self.index = Index(clock)
        self.cache = ContentCache(cache_size)
        self.generated = False  # the service says that the files are read-only
        self.failing = False  # the latest request failed, and not for what it asked
        self.outage_at = NEVER  # when it failed, if the failure was retryable
        self.outage = Outage(clock)
        self.credential_refused = False
        self.wants_markdown = False  # the service has refused another name
        self._gets = SingleFlight[Item | None](tasks, clock)

    @property
    def dialect(self) -> Dialect:
        return self.store.dialect or Dialect.CURRENT

    def get(self, stored: str, since: float, *, with_content: bool) -> Flight[Item | None]:
        """Ask for one item, or share a request that began at or after `since`."""
        return self._gets.join(
            (stored, with_content), since, lambda: self._get(stored, with_content)
        )

    def get_again(self, known: Item, since: float) -> Flight[Item | None]:
        """As `get`, with the content unless that is large and at hand."""
        full = known.size <= SMALL_FILE or known.sha256 not in self.cache.hashes
        return self.get(known.path, since, with_content=full)

    async def next_page(self, listing: Listing) -> Page:
        asked_at = self.clock.now()
        if listing.started_at is None:
            listing.started_at = asked_at
        page = await self._read(
            self.store.list_page(
                listing.folder,
                token=listing.token,
                shallow=listing.shallow,
                with_content=listing.with_content,
                limit=listing.limit,
            )
        )
        self.generated |= page.read_only
        for item in page.items:
            self._note(item, asked_at)
        for subfolder in page.folders:
            self.index.note_folder(subfolder, asked_at)
        is_first_plain_page = not (listing.token or listing.with_content or listing.limit)
        if (
            is_first_plain_page
            and listing.shallow
            and (folder := self.index.folder(listing.folder))
        ):
            folder.spans_pages = page.next_token is not None
        listing.token = page.next_token
        if page.next_token is None:
            listing.complete = True
            self.index.note_listed(listing.folder, listing.started_at, shallow=page.shallow)
        return page

    async def finish(self, listing: Listing) -> None:
        while not listing.complete:
            await self.next_page(listing)

    async def _get(self, stored: str, with_content: bool) -> Item | None:
        asked_at = self.clock.now()
        item = await self._read(self.store.get(stored, with_content=with_content))
        if item is None:
            self.index.note_no_item(stored, asked_at)
        else:
            self._note(item, asked_at)
        return item

    def _note(self, item: Item, asked_at: float) -> None:
        if item.content is not None:
            self.cache.offer(item.sha256, item.content)
            item = msgspec.structs.replace(item, content=None)
        self.index.note_item(item, asked_at)

    async def _read(self, request: Awaitable[T]) -> T:
        asked_at = self.clock.now()
        try:
            return await self.request(request)
        except StoreError as error:
            self.outage.note_failed_read(error, asked_at)
            raise

    async def request(self, request: Awaitable[T]) -> T:
        try:
            answer = await request
        except StoreError as error:
            is_verdict = error.is_about_the_request or error.reason is Reason.READ_ONLY_STORE
            self.failing = not is_verdict
            self.outage_at = self.clock.now() if error.retryable else NEVER
            self.credential_refused |= error.reason.failure_class is FailureClass.AUTH
            raise
        self.failing = self.credential_refused = False
        self.outage_at = NEVER
        self.outage.note_answer()
        return answer
