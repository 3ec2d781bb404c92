"""What the scope holds, and its contents in few requests. A failure is a StoreError."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from math import ceil

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.memory.read.remote import Listing
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Item
from agent_memory_fuse.model.paths import folders_of
from agent_memory_fuse.sync.apply.outcomes import OnProgress

_FOLDERS_AT_ONCE = 8
# Listing by folder takes more requests than listing the whole scope, but far fewer round trips.
_EXTRA_REQUESTS_WORTH_IT = 1.25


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
