"""ListMemoryStoreScopes."""

from itertools import takewhile

import msgspec

from agent_memory_fuse.local.actions.stores import ToStore, find_store
from agent_memory_fuse.local.call import Call, Limit, Pager, Reply, Text, WireScope
from agent_memory_fuse.local.refusals import require
from agent_memory_fuse.model.scope import DEFAULT_FIELD

_WILDCARD = "*"
_COLUMNS = ("app", "tenant", "agent", "run")


class ScopePattern(WireScope):
    def __post_init__(self) -> None:
        named = self.named_fields()
        rest = msgspec.structs.astuple(self)[len(named) :]
        require(set(rest) <= {_WILDCARD}, "every scope field after a * must be * too")
        self.check_fields(named)

    def named_fields(self) -> list[str]:
        return list(takewhile(lambda field: field != _WILDCARD, msgspec.structs.astuple(self)))

    def filters(self) -> str:
        """SQL that takes the named fields as its parameters."""
        return "".join(f" AND {column} = ?" for column in _COLUMNS[: len(self.named_fields())])


class ListScopes(ToStore):
    scope: ScopePattern = msgspec.field(default_factory=lambda: ScopePattern(*[DEFAULT_FIELD] * 4))
    limit: Limit = 0
    next_token: Text = ""


def list_scopes(call: Call, request: ListScopes) -> Reply:
    """Those that were written to and not erased, in order of their fields."""
    store, named = find_store(call, request.memory_store_name), request.scope.named_fields()
    pager = Pager(request.limit, request.next_token, "scopes", store.name, named)
    start = pager.start("///").split("/")
    require(len(start) == len(_COLUMNS), "nextToken did not come from this query")
    columns = ", ".join(_COLUMNS)
    filters = request.scope.filters()
    rows = call.sql.execute(
        f"SELECT {columns} FROM scopes WHERE store = ? {filters} AND ({columns}) >= (?, ?, ?, ?)"
        f" ORDER BY {columns} LIMIT ?",
        (store.id, *named, *start, pager.row_count),
    ).fetchall()
    return pager.reply("scopes", rows, _describe, "/".join)


def _describe(fields: tuple[str, ...]) -> Reply:
    scope: Reply = msgspec.to_builtins(WireScope(*fields))
    return {"scopeType": "run", "scopeKey": "/".join(fields)} | scope
