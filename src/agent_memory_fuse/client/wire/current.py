"""The `current` dialect: items are addressed by id and guarded by version."""

from datetime import UTC, datetime

from agent_memory_fuse.client.http.channel import Fields
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Item, Version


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
