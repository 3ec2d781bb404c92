"""Whether the scope has ever held the text that a record builds on.

If it hasn't, the store was made anew or restored from a backup. What it lacks then is nobody's
deletion, and the folder may hold the last copy.
"""

from collections.abc import Iterable

import trio

from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Item, Operation
from agent_memory_fuse.model.store import Store
from agent_memory_fuse.sync.plan.sides import Record

_PAUSES_FOR_HISTORY = (0, 1, 2)


async def without_trace(store: Store, records: list[Record], live: Iterable[Item]) -> set[Record]:
    """Those whose text no `live` item has, and which history denies."""
    present = {(item.id, item.sha256) for item in live} if records else set()
    missing = {record for record in records if record.trace not in present}

    async def ask(record: Record) -> None:
        if not await _history_denies(store, *record.trace):
            missing.discard(record)

    for pause in _PAUSES_FOR_HISTORY:
        if missing:
            await trio.sleep(pause)
            await for_each([record for record in records if record in missing], ask)
    return missing


async def _history_denies(store: Store, item_id: str, digest: str) -> bool:
    """Not if it is refused, or has lost its start to a purge or a version to a redaction."""
    operations, token = set[Operation](), None
    while True:
        try:
            page = await store.list_versions(item_id=item_id, token=token)
        except StoreError as error:
            if error.retryable:
                raise
            return False
        if any(version.redacted or version.sha256 == digest for version in page.versions):
            return False
        operations.update(version.operation for version in page.versions)
        if not (token := page.next_token):
            return not operations or Operation.CREATED in operations
