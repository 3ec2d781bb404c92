"""The `current` dialect: items are addressed by id and guarded by version."""

from collections.abc import AsyncIterable
from datetime import UTC, datetime

from agent_memory_fuse.client.channel import Fields
from agent_memory_fuse.client.wire import WireVersion
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Item, Operation, Version


def list_items(*, shallow: bool, with_content: bool) -> Fields:
    return {
        "limit": FULL_PAGE_SIZE if with_content else Dialect.CURRENT.page_size,
        "view": "full" if with_content else None,
        "depth": 1 if shallow else None,
    }


def get_item(*, with_content: bool) -> Fields:
    return {"view": "full"} if with_content else {}


def list_versions(session: str | None, since: datetime | None, until: datetime | None) -> Fields:
    return {
        "sessionId": session or None,
        "createdAtGte": since and since.astimezone(UTC),
        "createdAtLte": until and until.astimezone(UTC),
    }


def name_version(version: Version, *, with_content: bool) -> Fields:
    return {"versionId": version.id, "view": "full" if with_content else None}


def name_item(item: Item) -> Fields:
    return {"itemId": item.id}


def guard(base: Item) -> Fields:
    return {"precondition": {"expectedVersionId": base.version_id}}


def rename_to(path: str) -> Fields:
    return {"path": path, "overwrite": False}


def guard_holds(base: Item, live: Item) -> bool:
    return live.version_id == base.version_id


async def successors(
    base: Item, live: Item | None, history: AsyncIterable[list[WireVersion]]
) -> tuple[list[WireVersion], bool]:
    """The versions that a write guarded by `base` could have made, and whether that is all.

    There is one such version, the next. But versions have only a time, so all that tie are given.
    """
    records: dict[str, WireVersion] = {}
    async for page in history:
        records |= {record.version_id: record for record in page}
        if page and page[-1].created_ns < base.updated_ns:
            break  # Newest first: the rest is older still.
    base_record = records.pop(base.version_id or "", None)
    start = base_record.created_ns if base_record else base.updated_ns
    later = [record for record in records.values() if record.created_ns >= start]
    next_time = min((r.created_ns for r in later if r.created_ns > start), default=start)
    candidates = [record for record in later if record.created_ns <= next_time]

    if live is None:
        ended = any(record.operation is Operation.DELETED for record in later)
        return candidates, ended and base_record is not None
    newest = records.get(live.version_id or "")
    shown = sum(record.created_ns <= newest.created_ns for record in later) if newest else 0
    return candidates, shown >= max(live.seq - base.seq, 1)
