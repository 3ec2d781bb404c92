"""The fields of requests. One that is None is left out.

`current` addresses an item by id and guards it by version, and `legacy` by path and by hash.
Until the dialect is known, a request has only what both share.
"""

from datetime import UTC, datetime

from agent_memory_fuse.client.http.channel import Fields
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Item, Version
from agent_memory_fuse.model.scope import Scope

COMMON_PAGE_SIZE = 100  # what every listing of either dialect allows
_FULL_PAGE: Fields = {"limit": FULL_PAGE_SIZE, "view": "full"}


def in_scope(store: str, scope: Scope) -> Fields:
    app, tenant, agent, run = scope.app, scope.tenant, scope.agent, scope.run
    fields = {"appId": app, "tenantId": tenant, "agentId": agent, "runId": run}
    return {"memoryStoreName": store, "scope": fields}


def on_items(store: str, scope: Scope) -> Fields:
    return {"type": "memoryfile"} | in_scope(store, scope)


def list_items(dialect: Dialect | None, *, shallow: bool, with_content: bool) -> Fields:
    fields: Fields = {"limit": dialect.page_size if dialect else COMMON_PAGE_SIZE}
    if dialect is Dialect.CURRENT:
        fields |= (_FULL_PAGE if with_content else {}) | {"depth": 1 if shallow else None}
    return fields


def get_item(dialect: Dialect | None, *, with_content: bool) -> Fields:
    if dialect is Dialect.LEGACY:
        return {"includeContent": with_content}
    return {"view": "full"} if dialect and with_content else {}


def filter_versions(
    session: str | None, since: datetime | None, until: datetime | None, *, with_content: bool
) -> Fields:
    """Only `current` takes these."""
    return (_FULL_PAGE if with_content else {}) | {
        "sessionId": session or None,
        "createdAtGte": since and since.astimezone(UTC),
        "createdAtLte": until and until.astimezone(UTC),
    }


def name_version(dialect: Dialect | None, version: Version, *, with_content: bool) -> Fields:
    """A scope whose files are all deleted has history, but no item to tell the dialect by."""
    if dialect is Dialect.LEGACY or (dialect is None and version.seq is not None):
        return {"itemId": version.item_id, "versionId": version.id, "versionSeq": version.seq}
    return {"versionId": version.id, "view": "full" if with_content else None}


def name_item(item: Item) -> Fields:
    return {"itemId": item.id} if item.version_id else {"path": item.path}


def guard(base: Item) -> Fields:
    if base.version_id:
        return {"precondition": {"expectedVersionId": base.version_id}}
    return {"expectedSha256": base.sha256}


def guard_holds(base: Item, live: Item) -> bool:
    return live.version_id == base.version_id if base.version_id else live.sha256 == base.sha256


def rename(base: Item, path: str) -> Fields:
    return {"path" if base.version_id else "newPath": path, "overwrite": False}
