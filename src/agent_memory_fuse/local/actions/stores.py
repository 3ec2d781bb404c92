"""Memory stores: the actions on them, and finding a store and its scopes."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, UnsetType

from agent_memory_fuse.local.call import (
    Body,
    Call,
    Limit,
    Pager,
    Reply,
    Text,
    WireScope,
    moment,
    without_absent,
)
from agent_memory_fuse.local.refusals import ApiError, Code, require

_NAME = re.compile(r"[A-Za-z0-9_]{1,32}")
_Outputs = Annotated[frozenset[Literal["file", "structured"]], msgspec.Meta(min_length=1)]

# The input and outputs that each of the older storage modes stands for.
_MODES = {
    "filemem": ("file", "file"),
    "file+ots": ("messages", "file,structured"),
    "ots": ("messages", "structured"),
}


class StoreRow(msgspec.Struct, gc=False):
    id: int
    name: str
    description: str | None
    input_type: str
    output_types: str
    storage_mode: str | None
    created_at: int

    @property
    def has_files(self) -> bool:
        return "file" in self.output_types.split(",")

    @property
    def takes_messages(self) -> bool:
        return self.input_type == "messages"


_STORES = f"SELECT {', '.join(StoreRow.__struct_fields__)} FROM stores"


class ToStore(Body):
    memory_store_name: str

    def __post_init__(self) -> None:
        require(
            _NAME.fullmatch(self.memory_store_name),
            "a store's name is 1 to 32 letters, digits and underscores",
        )


class CreateStore(ToStore):
    description: str = ""
    input_type: Literal["file", "messages"] | UnsetType = UNSET
    output_types: _Outputs = frozenset()
    storage_mode: Literal["filemem", "file+ots", "ots"] | UnsetType = UNSET


class ListStores(Body):
    limit: Limit = 0
    next_token: Text = ""


def find_store(call: Call, name: str) -> StoreRow:
    row = call.sql.execute(f"{_STORES} WHERE name = ?", (name,)).fetchone()
    if row is None:
        raise ApiError(Code.NO_SUCH_OBJECT, f"there is no memory store named {name}")
    return StoreRow(*row)


def find_scope(call: Call, store: StoreRow, scope: WireScope, *, create: bool) -> int | None:
    key = (store.id, *msgspec.structs.astuple(scope))
    columns, values = "(store, app, tenant, agent, run)", "(?, ?, ?, ?, ?)"
    if row := call.sql.execute(f"SELECT id FROM scopes WHERE {columns} = {values}", key).fetchone():
        return int(row[0])
    if create:
        return call.sql.execute(f"INSERT INTO scopes {columns} VALUES {values}", key).lastrowid
    return None


def create_store(call: Call, request: CreateStore) -> Reply:
    rule = "give either inputType and outputTypes, or storageMode"
    if request.storage_mode is UNSET:
        require(request.input_type and request.output_types, rule)
        kind = (str(request.input_type), ",".join(sorted(request.output_types)))
    else:
        require(not (request.input_type or request.output_types), rule)
        kind = _MODES[request.storage_mode]
    name = request.memory_store_name
    inserted = call.sql.execute(
        "INSERT OR IGNORE INTO stores VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        (name, request.description or None, *kind, request.storage_mode or None, call.now),
    )
    if not inserted.rowcount:
        raise ApiError(Code.STORE_EXISTS, f"a memory store named {name} already exists")
    return get_store(call, request)


def get_store(call: Call, request: ToStore) -> Reply:
    return _describe(find_store(call, request.memory_store_name))


def list_stores(call: Call, request: ListStores) -> Reply:
    pager = Pager(request.limit, request.next_token, "stores")
    query = f"{_STORES} WHERE name >= ? ORDER BY name LIMIT ?"
    rows = call.sql.execute(query, (pager.start(""), pager.row_count))
    return pager.reply("stores", [StoreRow(*row) for row in rows], _describe, lambda row: row.name)


def _describe(store: StoreRow) -> Reply:
    fields = {
        "memoryStoreName": store.name,
        "description": store.description,
        "inputType": store.input_type,
        "outputTypes": store.output_types.split(","),
        "storageMode": store.storage_mode,
        "createdAt": moment(store.created_at),
    }
    return without_absent(fields)
