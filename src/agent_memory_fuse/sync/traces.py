"""Whether items that have left the scope are in its history.

If one isn't, the store was wiped or made anew, and the folder may hold the last copy of its text.
"""

import trio

from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.store import Store

_PAUSES_FOR_HISTORY = (0, 1, 2)


async def without_trace(store: Store, item_ids: set[str]) -> set[str]:
    """Those that history denies. A service that won't show history denies nothing."""
    missing = set(item_ids)

    async def ask(item_id: str) -> None:
        try:
            page = await store.list_versions(item_id=item_id)
            while page.next_token and not page.versions:
                page = await store.list_versions(item_id=item_id, token=page.next_token)
        except StoreError as error:
            if error.retryable:
                raise
        else:
            if not page.versions:
                return
        missing.discard(item_id)

    for pause in _PAUSES_FOR_HISTORY:
        if missing:
            await trio.sleep(pause)
            await for_each(sorted(missing), ask)
    return missing
