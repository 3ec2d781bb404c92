"""The first listing of the whole scope, which a mount waits for.

It has no deadline but each page's, since a scope can be large.
"""

import trio

from agent_memory_fuse.core.remote import Listing, Remote
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Dialect

# Listing by folder costs up to one extra request for each, which is worth it only for a few.
_MOST_FOLDERS = 64
_IN_PARALLEL = 12


async def load(remote: Remote) -> None:
    whole = Listing(paths.ROOT, shallow=False)
    await remote.next_page(whole)
    if not whole.complete and remote.dialect is Dialect.CURRENT:
        # One listing's pages come one after another, but those of separate folders needn't.
        top = Listing(paths.ROOT)
        page = await remote.next_page(top)
        if top.complete and page.shallow and len(page.folders) <= _MOST_FOLDERS:
            await _list_in_parallel(remote, page.folders)
            return
    await remote.finish(whole)


async def _list_in_parallel(remote: Remote, folders: list[str]) -> None:
    waiting = iter(folders)

    async def work() -> None:
        for folder in waiting:
            await remote.finish(Listing(folder, shallow=False))

    try:
        async with trio.open_nursery() as nursery:
            for _ in range(_IN_PARALLEL):
                nursery.start_soon(work)
    except* StoreError as failures:
        raise failures.exceptions[0] from None
