"""The actions on live files, and their rules."""

import unicodedata
from contextlib import closing
from itertools import islice

from msgspec import UNSET

from agent_memory_fuse.local.actions import item_requests as wire
from agent_memory_fuse.local.actions.item_requests import ITEM_TYPE
from agent_memory_fuse.local.actions.stores import find_scope, find_store
from agent_memory_fuse.local.call import Call, Pager, Reply, moment
from agent_memory_fuse.local.refusals import ApiError, Code, require
from agent_memory_fuse.local.storage.files import Files, ItemRow
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, sha256


class ScopeFiles(Files):
    """The files that a request addresses, if its store has files and allows the access."""

    def __init__(self, call: Call, request: wire.ToScope, *, write: bool = False) -> None:
        store = find_store(call, request.memory_store_name)
        if not store.has_files:
            raise ApiError(Code.INVALID_PARAMETER, f"the store {store.name} has no file output")
        if write and store.takes_messages:
            raise ApiError(Code.READ_ONLY_STORE, f"the files of {store.name} are generated")
        super().__init__(call.sql, find_scope(call, store, request.scope, create=write), call.now)
        self.generated = store.takes_messages


def list_items(call: Call, request: wire.LegacyListItems) -> Reply:
    files = ScopeFiles(call, request)
    prefix = _checked_prefix(call, request.path_prefix)
    shallow = isinstance(request, wire.ListItems) and request.depth == 1
    query = (request.memory_store_name, request.scope, prefix, shallow, request.full)
    usual = 20 if call.dialect is Dialect.CURRENT else 100
    most = FULL_PAGE_SIZE if request.full else call.dialect.page_size
    pager = Pager(request.limit, request.next_token, *query, usual=usual, most=most)
    with closing(files.walk(prefix, max(prefix, pager.start(prefix)), shallow=shallow)) as walk:
        rows = list(islice(walk, pager.row_count))

    def describe(row: ItemRow | str) -> Reply:
        if isinstance(row, str):
            return {"type": f"{ITEM_TYPE}_prefix", "path": row}
        return _describe(call, request, files, row)

    page = pager.reply("items", rows, describe, lambda r: r if isinstance(r, str) else r.path)
    return {"type": ITEM_TYPE} | page | ({"readOnly": True} if files.generated else {})


def get_item(call: Call, request: wire.GetItem | wire.LegacyGetItem) -> Reply:
    files = ScopeFiles(call, request)
    item_id = request.item_id if isinstance(request, wire.GetItem) else ""
    return _describe(call, request, files, _find(call, files, request.path, item_id))


def add_item(call: Call, request: wire.AddItem) -> Reply:
    files = ScopeFiles(call, request, write=True)
    path, content = _storable_path(call, request.path), _checked_content(call, request.content)
    if files.at(path):
        raise _taken()
    if files.count() >= call.limits.max_files:
        raise ApiError(Code.QUOTA_EXCEEDED, f"a scope holds at most {call.limits.max_files} files")
    return _describe(call, request, files, files.create(path, content, request.session_id or None))


def update_item(call: Call, request: wire.UpdateItem | wire.LegacyUpdateItem) -> Reply:
    files = ScopeFiles(call, request, write=True)
    content = None if request.content is UNSET else _checked_content(call, request.content)
    if isinstance(request, wire.UpdateItem):
        destination, source = request.path, ("", request.item_id)
        require(destination or content is not None, "give content, path or both")
    else:
        destination, source = request.new_path, (request.path, "")
        require(bool(destination) != (content is not None), "give one of content and newPath")
    destination = destination and _storable_path(call, destination)
    item = _find(call, files, *source)
    _check_precondition(request, item)

    path, session = destination or item.path, request.session_id or None
    if path != item.path and (displaced := files.at(path)):
        if not request.overwrite:
            raise _taken()
        files.delete(displaced, session, heir=item)
    is_same = path == item.path and (content is None or sha256(content) == item.sha256)
    if not (is_same and call.dialect is Dialect.CURRENT):
        item = files.modify(item, path, content, session)
    return _describe(call, request, files, item)


def delete_item(call: Call, request: wire.DeleteItem | wire.LegacyDeleteItem) -> Reply:
    files = ScopeFiles(call, request, write=True)
    item_id = request.item_id if isinstance(request, wire.DeleteItem) else ""
    item = _find(call, files, request.path, item_id)
    _check_precondition(request, item)
    files.delete(item, request.session_id or None)
    if call.dialect is Dialect.LEGACY:
        return {"type": ITEM_TYPE}
    return {"type": ITEM_TYPE, "itemId": item.id, "deleted": True}


def _find(call: Call, files: Files, path: str, item_id: str) -> ItemRow:
    require(bool(path) != bool(item_id), "give one of path and itemId")
    item = files.at(_checked_path(call, path)) if path else files.with_id(item_id)
    if item is None:
        raise ApiError(Code.NOT_FOUND, "there is no such item")
    return item


def _check_precondition(
    request: wire.UpdateItem | wire.DeleteItem | wire.LegacyUpdateItem | wire.LegacyDeleteItem,
    item: ItemRow,
) -> None:
    if isinstance(request, wire.UpdateItem | wire.DeleteItem):
        guard = request.precondition
        if guard is not UNSET and guard.expected_version_id != item.version_id:
            raise ApiError(Code.PRECONDITION_FAILED, "the item has another version than expected")
    elif request.expected_sha256.lower() not in ("", item.sha256):
        raise ApiError(Code.SHA_MISMATCH, "the item has other content than expected")


def _taken() -> ApiError:
    return ApiError(Code.PATH_EXISTS, "another item has that path")


def _checked_path(call: Call, path: str) -> str:
    path, most = paths.normalise(path), call.dialect.max_path_bytes
    require(len(path.encode()) <= most, f"a path has at most {most} bytes")
    require(
        paths.is_well_formed(path), "a path starts with /, and has no NUL or empty, . or .. segment"
    )
    return path


def _storable_path(call: Call, path: str) -> str:
    require(call.dialect is Dialect.LEGACY or paths.is_markdown(path), "a path must end in .md")
    return _checked_path(call, path)


def _checked_prefix(call: Call, prefix: str) -> str:
    if prefix == paths.ROOT:
        return prefix
    require(prefix.endswith("/"), "pathPrefix starts and ends with /")
    folder = _checked_path(call, prefix[:-1])
    require(
        {"Cc", "Cf"}.isdisjoint(map(unicodedata.category, folder)),
        "pathPrefix may not hold control or format characters",
    )
    return paths.prefix(folder)


def _checked_content(call: Call, text: str) -> bytes:
    content = text.encode()
    if len(content) > call.limits.max_file_size:
        raise ApiError(Code.TOO_LARGE, f"a file has at most {call.limits.max_file_size} bytes")
    return content


def _describe(call: Call, request: wire.Viewing, files: Files, item: ItemRow) -> Reply:
    reply = {
        "type": ITEM_TYPE,
        "itemId": item.id,
        "path": item.path,
        "contentSha256": item.sha256,
        "contentSizeBytes": item.size,
        "latestSeq": item.seq,
        "createdAt": moment(item.created_at),
        "updatedAt": moment(item.updated_at),
    }
    if call.dialect is Dialect.CURRENT:
        reply["latestVersionId"], reply["scope"] = item.version_id, request.scope
    if request.full:
        reply["content"] = files.content(item.sha256)
    return reply
