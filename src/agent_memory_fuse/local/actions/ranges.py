"""The actions on a range of scopes. A delete is over by the time that it is answered."""

from collections.abc import Callable
from typing import Any

import msgspec

from agent_memory_fuse.local.actions import item_requests as wire
from agent_memory_fuse.local.actions.item_requests import ITEM_TYPE
from agent_memory_fuse.local.actions.items import list_items
from agent_memory_fuse.local.actions.scopes import ScopePattern
from agent_memory_fuse.local.actions.stores import find_store
from agent_memory_fuse.local.actions.versions import list_versions
from agent_memory_fuse.local.call import Call, Reply, Text, WireScope
from agent_memory_fuse.local.refusals import ApiError, Code, require
from agent_memory_fuse.local.storage.files import Files, new_id


class ListItems(wire.ListItems):
    scope: ScopePattern


class ListVersions(wire.ListVersions):
    scope: ScopePattern


class DeleteVersions(wire.ToScope):
    scope: ScopePattern


class DeleteItems(DeleteVersions):
    delete_versions: bool = False
    session_id: Text = ""


def list_range(call: Call, request: ListItems | ListVersions) -> Reply:
    """Scope after scope, each as it is listed alone."""
    listing: Callable[[Call, Any], Reply] = list_items
    field = "items"
    if isinstance(request, ListVersions):
        listing, field = list_versions, "versions"
    start, _, token = request.next_token.partition(":") if request.next_token else ("0", "", "")
    require(start.isdecimal() and len(start) < 19, "nextToken did not come from this query")
    rows = _scopes(call, request, int(start), limit=2)
    if not rows:
        return {"type": ITEM_TYPE, field: []}
    (number, scope), *following = rows
    token = token if number == int(start) else ""
    reply = listing(call, msgspec.structs.replace(request, scope=scope, next_token=token))
    reply[field] = [entry | {"scope": scope} for entry in reply[field]]
    if "nextToken" in reply:
        reply["nextToken"] = f"{number}:{reply['nextToken']}"
    elif following:
        reply["nextToken"] = f"{following[0][0]}:"
    return reply


def delete_range(call: Call, request: DeleteVersions) -> Reply:
    for number, _ in _scopes(call, request):
        files = Files(call.sql, number, call.now)
        if not isinstance(request, DeleteItems) and files.count():
            raise ApiError(Code.OPERATION_CONFLICT, "the range still has files")
        if isinstance(request, DeleteItems) and not request.delete_versions:
            for item in list(files.walk("/", "/", shallow=False)):
                assert not isinstance(item, str)
                files.delete(item, request.session_id or None)
        else:
            files.erase()
    return {"type": ITEM_TYPE, "taskId": new_id("task"), "status": "pending"}


def _scopes(
    call: Call, request: ListItems | ListVersions | DeleteVersions, start: int = 0, limit: int = -1
) -> list[tuple[int, WireScope]]:
    store, named = find_store(call, request.memory_store_name), request.scope.named_fields()
    require(len(named) >= 2, "a range names its appId and tenantId")
    is_writable = store.has_files and not store.takes_messages
    erases_all = isinstance(request, DeleteItems) and request.delete_versions
    require(is_writable or erases_all, "only writable files take a range")
    rows = call.sql.execute(
        f"SELECT id, app, tenant, agent, run FROM scopes WHERE store = ? {request.scope.filters()}"
        " AND id >= ? ORDER BY id LIMIT ?",
        (store.id, *named, start, limit),
    )
    return [(number, WireScope(*fields)) for number, *fields in rows]
