"""The `legacy` dialect: items are addressed by path and guarded by the hash of their content."""

from datetime import datetime

from agent_memory_fuse.client.http.channel import Fields
from agent_memory_fuse.model.items import Dialect, Item, Version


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
