"""The actions on history."""

from functools import partial

from agent_memory_fuse.local.actions import item_requests as wire
from agent_memory_fuse.local.actions.item_requests import ITEM_TYPE
from agent_memory_fuse.local.actions.items import ScopeFiles
from agent_memory_fuse.local.call import Call, Pager, Reply, microseconds, moment, without_absent
from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.local.storage.files import Files, VersionRow
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect

_END_OF_TIME = 2**63 - 1


def list_versions(call: Call, request: wire.ListVersions | wire.LegacyListVersions) -> Reply:
    """Newest first. The legacy dialect promises no order, and here gives the oldest first."""
    files = ScopeFiles(call, request)
    filters = {"item_id": request.item_id, "operation": request.operation}
    since, until = 0, _END_OF_TIME
    if isinstance(request, wire.ListVersions):
        filters["session"] = request.session_id
        since = microseconds(request.created_at_gte) if request.created_at_gte else since
        until = microseconds(request.created_at_lte) if request.created_at_lte else until
    matching = {column: str(value) for column, value in filters.items() if value}
    newest_first = call.dialect is Dialect.CURRENT

    query = (request.memory_store_name, request.scope, matching, since, until, request.full)
    most = FULL_PAGE_SIZE if request.full else 100
    pager = Pager(request.limit, request.next_token, *query, most=most)
    if request.next_token:
        position = min(max(pager.start(0), since), until)
        since, until = (since, position) if newest_first else (position, until)
    rows = files.versions(matching, since, until, newest_first=newest_first, limit=pager.row_count)
    describe = partial(_describe, call, files, full=request.full)
    return {"type": ITEM_TYPE} | pager.reply("versions", rows, describe, lambda v: v.created_at)


def get_version(call: Call, request: wire.GetVersion) -> Reply:
    files = ScopeFiles(call, request)
    return _describe(call, files, _find(files, request), full=request.full)


def redact_version(call: Call, request: wire.RedactVersion) -> Reply:
    files = ScopeFiles(call, request, write=True)
    files.redact(_find(files, request), request.session_id or None)
    reply = _describe(call, files, _find(files, request), full=False)
    if files.holds_nothing():
        files.erase()
    return reply


def _find(files: Files, request: wire.GetVersion | wire.RedactVersion) -> VersionRow:
    version = files.version(request.version_id)
    if version is None or (
        isinstance(request, wire.LegacyGetVersion | wire.LegacyRedactVersion)
        and (request.item_id, request.version_seq) != (version.item_id, version.seq)
    ):
        raise ApiError(Code.NOT_FOUND, "there is no such version")
    return version


def _describe(call: Call, files: Files, version: VersionRow, *, full: bool) -> Reply:
    reply: Reply = {
        "type": ITEM_TYPE,
        "versionId": version.id,
        "itemId": version.item_id,
        "operation": version.operation,
        "path": version.path,
        "contentSha256": version.sha256,
        "contentSizeBytes": version.size,
        "createdAt": moment(version.created_at),
    }
    if version.redacted_at is not None:
        reply |= {"redacted": True, "redactedAt": moment(version.redacted_at)}
    if call.dialect is Dialect.CURRENT:
        reply |= {"createdBy": _actor(version.session), "redactedBy": _actor(version.redacted_by)}
    else:
        reply |= {"sessionId": version.session, "redactedBy": version.redacted_by}
        reply["versionSeq"] = version.seq
    if full and version.sha256:
        reply["content"] = files.content(version.sha256)
    return without_absent(reply)


def _actor(session: str | None) -> Reply | None:
    return {"actorType": "session", "actorId": session} if session else None
