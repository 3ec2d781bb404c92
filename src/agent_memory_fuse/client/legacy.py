"""The `legacy` dialect: items are addressed by path and guarded by the hash of their content."""

from collections.abc import AsyncIterable
from datetime import datetime

from agent_memory_fuse.client.channel import Fields
from agent_memory_fuse.client.wire import WireVersion
from agent_memory_fuse.model.items import Dialect, Item, Operation, Version


def list_items(*, shallow: bool, with_content: bool) -> Fields:
    return {"limit": Dialect.LEGACY.page_size}


def get_item(*, with_content: bool) -> Fields:
    return {"includeContent": with_content}


def list_versions(session: str | None, since: datetime | None, until: datetime | None) -> Fields:
    return {}


def name_version(version: Version, *, with_content: bool) -> Fields:
    return {"itemId": version.item_id, "versionId": version.id, "versionSeq": version.seq}


def name_item(item: Item) -> Fields:
    return {"path": item.path}


def guard(base: Item) -> Fields:
    return {"expectedSha256": base.sha256}


def rename_to(path: str) -> Fields:
    return {"newPath": path, "overwrite": False}


def guard_holds(base: Item, live: Item) -> bool:
    return live.sha256 == base.sha256


async def successors(
    base: Item, live: Item | None, history: AsyncIterable[list[WireVersion]]
) -> tuple[list[WireVersion], bool]:
    """The versions that a write guarded by `base` could have made, and whether that is all.

    A hash holds again whenever the content comes back, so there can be several.
    """
    newest = live.seq if live and live.id == base.id else None
    later: dict[int, WireVersion] = {}
    async for page in history:
        later |= {seq: r for r in page if (seq := r.version_seq or 0) > base.seq}
        if newest is not None and all(seq in later for seq in range(base.seq + 1, newest + 1)):
            break

    def could_pass_guard(record: WireVersion | None) -> bool:
        if record is None or record.redacted:
            return True
        return (record.path, record.sha256) == (base.path, base.sha256)

    candidates = [record for seq, record in later.items() if could_pass_guard(later.get(seq - 1))]
    last = max(later, default=base.seq)
    if newest is None:
        # The item has left its path, and its history is whole once it shows that.
        end = later.get(last)
        if not end or (end.operation is not Operation.DELETED and end.path in (None, base.path)):
            return candidates, False
        newest = last
    return candidates, all(seq in later for seq in range(base.seq + 1, newest + 1))
