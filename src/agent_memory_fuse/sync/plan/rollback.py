"""Whether the scope has ever held the text that a record builds on.

If it hasn't, the store was made anew or restored from a backup. What it lacks then is nobody's
deletion, and the folder may hold the last copy.
"""

from collections.abc import Iterable

import trio

from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.memory.read.versions import PROGRAM_WAITS, pauses, read_until
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Item, Operation, Version
from agent_memory_fuse.model.store import Store
from agent_memory_fuse.sync.plan.sides import Record


async def without_trace(store: Store, records: list[Record], live: Iterable[Item]) -> set[Record]:
    """Those whose text no `live` item has, and which history denies."""
    present = {(item.id, item.sha256) for item in live} if records else set()
    missing = {record for record in records if record.trace not in present}

    async def ask(record: Record) -> None:
        if not await _history_denies(store, *record.trace):
            missing.discard(record)

    for pause in (0, *pauses(PROGRAM_WAITS)):
        if missing:
            await trio.sleep(pause)
            await for_each([record for record in records if record in missing], ask)
    return missing


async def _history_denies(store: Store, item_id: str, digest: str) -> bool:
    """Not if it is refused, or has lost its start to a purge or a version to a redaction."""

    def may_be_it(version: Version) -> bool:
        return version.redacted or version.sha256 == digest

    try:
        versions = await read_until(store, item_id, may_be_it)
    except StoreError as error:
        if error.retryable:
            raise
        return False
    is_whole = not versions or any(v.operation is Operation.CREATED for v in versions)
    return is_whole and not any(map(may_be_it, versions))
