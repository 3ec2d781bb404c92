"""Whether the scope has ever held the text that a record builds on.

If it hasn't, the store was erased, made anew or restored from a backup. What it lacks then is
nobody's deletion, and the folder may hold the last copy.
"""

from collections.abc import Collection, Iterable
from enum import Enum, auto

import trio

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.memory.read.versions import PROGRAM_WAITS, pauses, read_until
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Item, Operation, Version
from agent_memory_fuse.model.store import Store
from agent_memory_fuse.sync.plan.sides import UNKNOWN_BASE, Record, Sides

# If history knows none of so many files, it knows none at all.
_SAMPLE = 8


class Trace(Enum):
    FOUND = auto()
    REDACTED = auto()  # or at least, it may be a version that is
    PURGED = auto()  # history has lost its start
    REFUSED = auto()  # history may not be read
    LOST = auto()
    NO_ITEM = auto()  # not even of another text


def is_untraced(record: Record, trace: Trace) -> bool:
    """Whether history denies its text, or can't clear it of doubt."""
    return trace in (Trace.LOST, Trace.NO_ITEM) or (record.doubted and trace is not Trace.FOUND)


def not_live(records: Collection[Record], live: Iterable[Item]) -> list[Record]:
    present = {(item.id, item.sha256) for item in live} if records else set()
    return [r for r in records if r.sha256 != UNKNOWN_BASE and r.trace not in present]


async def is_erased(store: Store, sides: Sides) -> bool:
    """Whether the scope shows nothing of any file on record."""
    records, live = sides.records, sides.listed
    agreed = {path: record for path, record in records.items() if record.sha256 != UNKNOWN_BASE}
    items = {item.id for item in live.values()}
    if not agreed or any(record.item_id in items for record in agreed.values()):
        return False
    if all(path in live and live[path].sha256 == record.sha256 for path, record in agreed.items()):
        return False  # it was copied to a new store
    # Unless history denies it, the loss of an only file is a delete like any other.
    signs = {Trace.NO_ITEM, Trace.REFUSED, Trace.REDACTED} if len(agreed) > 1 else {Trace.NO_ITEM}
    return signs.issuperset((await traces_of(store, list(agreed.values())[:_SAMPLE])).values())


async def has_gone_back(memory: Memory, sides: Sides) -> bool:
    """Whether any item is at a version from before the agreed one."""
    records, live = sides.records.values(), sides.remote
    paths = {item.id: path for path, item in live.items()}
    older = []

    async def look(record: Record) -> None:
        path = paths[record.trace[0]]
        if _is_older(live[path], record) is not False:  # a listing may be late, or say too little
            now = await memory.fresh.current(path)
            if now and now.item.id == live[path].id and now.item.sha256 != record.trace[1]:
                older.append(_is_older(now.item, record))

    dated = [r for r in records if r.trace[0] in paths and (r.seq or r.updated_ns)]
    await for_each(not_live(dated, live.values()), look)
    return any(older)


async def trace_of(store: Store, record: Record) -> Trace:
    item_id, digest = record.trace
    try:
        versions = await read_until(store, item_id, lambda version: version.sha256 == digest)
    except StoreError as error:
        if error.retryable:
            raise
        return Trace.REFUSED
    if any(version.sha256 == digest for version in versions):
        return Trace.FOUND
    # What lies before a version that is older than the agreed one can't be the agreed one.
    older = [v.created_at for v in versions if not v.redacted and _is_before(v, record)]
    start = max(older, default=None)
    if any(v.redacted and (start is None or v.created_at >= start) for v in versions):
        return Trace.REDACTED
    if start or any(version.operation is Operation.CREATED for version in versions):
        return Trace.LOST
    return Trace.PURGED if versions else Trace.NO_ITEM


async def traces_of(
    store: Store, records: Collection[Record], live: Iterable[Item] = ()
) -> dict[Record, Trace]:
    """Of those whose text no `live` item has. History may be late, so they wait for it together."""
    traces = dict.fromkeys(not_live(records, live), Trace.NO_ITEM)

    async def ask(record: Record) -> None:
        traces[record] = await trace_of(store, record)

    for pause in (0, *pauses(PROGRAM_WAITS)):
        if denied := [r for r, trace in traces.items() if trace in (Trace.LOST, Trace.NO_ITEM)]:
            await trio.sleep(pause)
            await for_each(denied, ask)
    return traces


def _is_older(item: Item, record: Record) -> bool | None:
    """Of an item that has another text. None if that can't be told."""
    if item.seq and record.seq:
        return item.seq <= record.seq
    return item.updated_ns < record.updated_ns if item.updated_ns and record.updated_ns else None


def _is_before(version: Version, record: Record) -> bool:
    if version.seq and record.seq:
        return version.seq < record.seq
    # By a margin, since a time in seconds is a float.
    return (version.created_at.timestamp() + 0.001) * 10**9 < (record.updated_ns or 0)
