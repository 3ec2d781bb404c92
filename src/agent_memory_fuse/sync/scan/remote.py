"""What the scope holds, and its contents, in few requests. A failure is a StoreError."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from math import ceil

import trio

from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.memory.read.remote import Listing, Remote
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Item, Version
from agent_memory_fuse.model.paths import folders_of
from agent_memory_fuse.sync.plan.steps import OnProgress

_FOLDERS_AT_ONCE = 8
# Listing by folder takes more requests than listing the whole scope, but far fewer round trips.
_EXTRA_REQUESTS_WORTH_IT = 1.25
# History may be late or leave a change out, so no listing serves for longer.
LISTING_LASTS = 300.0
_HISTORY_WAITS = 5.0
_ONE_PAGE = 100


async def list_scope(memory: Memory, on_progress: OnProgress) -> dict[str, Item]:
    """By shown path. From the pages themselves, since the index also keeps what it last knew."""
    listing, stored = Listing(paths.ROOT, shallow=False), dict[str, Item]()
    while not listing.complete:
        stored |= {item.path: item for item in (await memory.remote.next_page(listing)).items}
        on_progress("list", len(stored), None)
    # One that was renamed meanwhile can be there under both names.
    times_listed = Counter(item.id for item in stored.values())
    for path in [path for path, item in stored.items() if times_listed[item.id] > 1]:
        if await memory.remote.get(path, memory.clock.now(), with_content=False).result() is None:
            del stored[path]
    return {
        path if (shown := paths.without_suffix(path)) in stored else shown: item
        for path, item in stored.items()
    }


class LastListing:
    """Spares an idle watch its listings, while history shows nothing new. No step rests on it."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._items: Mapping[str, Item] | None = None
        self._expires_at = self._asks_again_at = NEVER
        self._is_long = False
        self._newest: list[Version] = []
        self._is_quiet = False

    async def recall(self) -> dict[str, Item] | None:
        """None if the scope must be listed."""
        before, self._newest = self._newest, await self._newest_versions()
        self._is_quiet = bool(before) and before == self._newest
        if self._items is not None and self._is_quiet and trio.current_time() < self._expires_at:
            return dict(self._items)
        self._items = None
        return None

    def keep(self, items: Mapping[str, Item]) -> None:
        """Not one from just after a change, which a listing may show later than history does."""
        self._items = dict(items) if self._is_quiet else None
        self._expires_at = trio.current_time() + LISTING_LASTS
        self._is_long = len(items) > _ONE_PAGE

    def forget(self) -> None:
        self._items, self._is_quiet = None, False

    async def _newest_versions(self) -> list[Version]:
        """Empty if history can't tell, or costs as much as the listing."""
        store, now = self._remote.store, trio.current_time()
        has_history = store.dialect is Dialect.CURRENT and not self._remote.generated
        if not (has_history and self._is_long) or now < self._asks_again_at:
            return []
        versions = []
        with trio.move_on_after(_HISTORY_WAITS), suppress(StoreError):
            versions = (await store.list_versions()).versions
        if not versions:
            self._asks_again_at = now + LISTING_LASTS
        return versions


async def fetch_pages(
    memory: Memory,
    listed: Mapping[str, Item],
    wanted: Collection[str],
    receive: Callable[[dict[str, Fetched]], Awaitable[None]],
) -> list[str]:
    """Hand over what is cheaper to list with its content. Returns the paths that remain."""
    missing = {listed[path].path: path for path in wanted}

    async def read(folder: str, *, shallow: bool) -> None:
        listing = Listing(folder, shallow, with_content=True)
        while missing and not listing.complete:
            page = await memory.remote.next_page(listing)
            await receive(
                {
                    missing.pop(item.path): Fetched(item, item.content)
                    for item in page.items
                    if item.path in missing and item.content is not None
                }
            )

    if memory.remote.dialect is Dialect.CURRENT:
        members = Counter(map(paths.parent, [*listed, *folders_of(listed)]))
        counts = Counter(map(paths.parent, wanted))
        costs = {folder: min(count, _pages(members[folder])) for folder, count in counts.items()}
        if sum(costs.values()) > _pages(len(listed)) * _EXTRA_REQUESTS_WORTH_IT:
            await read(paths.ROOT, shallow=False)
        else:
            folders = [folder for folder, count in counts.items() if costs[folder] < count]
            await for_each(folders, partial(read, shallow=True), _FOLDERS_AT_ONCE)
    return list(missing.values())


def _pages(entries: int) -> int:
    return ceil(entries / FULL_PAGE_SIZE)
