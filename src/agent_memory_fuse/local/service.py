"""The service's actions: JSON in, JSON out, each in one transaction. No HTTP and no waiting."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from agent_memory_fuse.local.actions import conversations, items, ranges, scopes, stores, versions
from agent_memory_fuse.local.actions import item_requests as wire
from agent_memory_fuse.local.call import Body, Call, Limits, Reply
from agent_memory_fuse.local.refusals import ApiError, Code, require
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.model.items import Dialect

_MAX_COMPLAINT = 200


class _Action(NamedTuple):
    run: Callable[[Call, Any], Reply]
    shape: type[Body]
    legacy_shape: type[Body] | None = None  # if it differs


_READS = {
    "ListItems": _Action(items.list_items, wire.ListItems, wire.LegacyListItems),
    "GetItem": _Action(items.get_item, wire.GetItem, wire.LegacyGetItem),
    "ListItemVersions": _Action(versions.list_versions, wire.ListVersions, wire.LegacyListVersions),
    "GetItemVersion": _Action(versions.get_version, wire.GetVersion, wire.LegacyGetVersion),
    "GetMemoryStore": _Action(stores.get_store, stores.ToStore),
    "ListMemoryStores": _Action(stores.list_stores, stores.ListStores),
    "ListMemoryStoreScopes": _Action(scopes.list_scopes, scopes.ListScopes),
    "GetMemoryTask": _Action(conversations.get_task, conversations.GetTask),
}
WRITES = {
    "AddItem": _Action(items.add_item, wire.AddItem),
    "UpdateItem": _Action(items.update_item, wire.UpdateItem, wire.LegacyUpdateItem),
    "DeleteItem": _Action(items.delete_item, wire.DeleteItem, wire.LegacyDeleteItem),
    "RedactItemVersion": _Action(
        versions.redact_version, wire.RedactVersion, wire.LegacyRedactVersion
    ),
    "CreateMemoryStore": _Action(stores.create_store, stores.CreateStore),
    "AddMemories": _Action(conversations.add_memories, conversations.AddMemories),
    "DeleteItemVersions": _Action(ranges.delete_range, ranges.DeleteVersions),
}
_ACTIONS = _READS | WRITES
_ON_RANGES = {
    "ListItems": _Action(ranges.list_range, ranges.ListItems),
    "ListItemVersions": _Action(ranges.list_range, ranges.ListVersions),
    "DeleteItem": _Action(ranges.delete_range, ranges.DeleteItems),
    "DeleteItemVersions": WRITES["DeleteItemVersions"],
}


class _Address(msgspec.Struct, rename="camel"):
    scope: dict[str, str]
    delete_versions: bool = False


class Service:
    """One dialect's view of a database. Any thread may call it; only WRITES can block."""

    def __init__(
        self,
        database: Database,
        dialect: Dialect = Dialect.CURRENT,
        limits: Limits | None = None,
        clock: Callable[[], float] = time.time,
        *,
        erases_any_scope: bool = True,
    ) -> None:
        """Unlike the cloud's, one that `erases_any_scope` takes a single one, in either dialect."""
        self.erases_any_scope = erases_any_scope
        self.database = database
        self.dialect = dialect
        self.limits = limits or Limits()
        self.clock = clock

    def perform(self, name: str, body: bytes) -> bytes:
        """The body of the reply, or raise ApiError."""
        is_range = name in _ON_RANGES and self._names_a_range(body)
        action = _ON_RANGES[name] if is_range else _ACTIONS.get(name)
        if action is None:
            raise ApiError(Code.BAD_REQUEST, f"the local service has only {', '.join(_ACTIONS)}")
        require(is_range or action.run is not ranges.delete_range, "this takes only a range")
        shape = action.legacy_shape if self.dialect is Dialect.LEGACY else None
        request = _decode(body, shape or action.shape)
        erases = action.run in (versions.redact_version, ranges.delete_range)
        later = isinstance(request, wire.RedactVersion) and request.more_follow
        with self.database.transaction(write=name in WRITES, scrub=erases, later=later) as sql:
            now = int(self.clock() * 1e6)
            reply = action.run(Call(sql, self.dialect, self.limits, now), request)
        return msgspec.json.encode(reply)

    def _names_a_range(self, body: bytes) -> bool:
        with suppress(ValueError, RecursionError):
            address = msgspec.json.decode(body, type=_Address)
            is_wild = address.scope.get("runId") == "*" and self.dialect is Dialect.CURRENT
            return is_wild or (self.erases_any_scope and address.delete_versions)
        return False

    def ensure_store(self, name: str) -> None:
        """Create a store of writable files, unless any store has the name. Raises ApiError."""
        store = {"memoryStoreName": name}
        try:
            self.perform("GetMemoryStore", msgspec.json.encode(store))
        except ApiError:
            writable = {"inputType": "file", "outputTypes": ["file"]}
            try:
                self.perform("CreateMemoryStore", msgspec.json.encode(store | writable))
            except ApiError as refusal:
                if refusal.code is not Code.STORE_EXISTS:
                    raise


def _decode(body: bytes, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError as error:
        code = Code.BAD_REQUEST if _has_unknown_field(body, shape) else Code.VALIDATION_ERROR
        raise ApiError(code, str(error)[:_MAX_COMPLAINT]) from None
    except (ValueError, RecursionError):
        raise ApiError(Code.BAD_REQUEST, "the body is not JSON in UTF-8") from None


def _has_unknown_field(body: bytes, shape: type[Body]) -> bool:
    with suppress(ValueError, RecursionError):
        fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        return not fields.keys() <= {field.encode_name for field in msgspec.structs.fields(shape)}
    return False
