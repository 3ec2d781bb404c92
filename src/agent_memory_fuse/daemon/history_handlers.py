"""What a mount does for the commands about history, conversations and stores."""

from typing import Any

import trio

from agent_memory_fuse.core.clock import deadline
from agent_memory_fuse.daemon import history_requests as requests
from agent_memory_fuse.daemon import history_service
from agent_memory_fuse.daemon.context import Mount
from agent_memory_fuse.daemon.control import Request
from agent_memory_fuse.daemon.control_server import Caller, Handlers
from agent_memory_fuse.history import applying, reading, reverting
from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.plans import Plan
from agent_memory_fuse.history.results import Comparison, Exposure, Log, Text
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Item

HANDLERS = Handlers[Mount]()


def _archive(mount: Mount, caller: Caller) -> Archive:
    """On a mount with --at too, history runs up to the present."""
    return Archive(mount.connection.store if mount.options.at else mount.store, caller.progress)


def _refuse_if_started_read_only(mount: Mount) -> None:
    if mount.options.settings.read_only:
        flag = "--at" if mount.options.at else "--read-only"
        raise StoreError(Reason.READ_ONLY_STORE, f"the mount is read-only, because of {flag}")


def _require_writable_files(mount: Mount) -> None:
    _refuse_if_started_read_only(mount)
    if mount.fs.status().read_only:
        raise StoreError(Reason.READ_ONLY_STORE, "the service generates these files: read-only")


@HANDLERS.of(requests.ReadLog)
async def _log(mount: Mount, request: requests.ReadLog, caller: Caller) -> Log:
    return await reading.log(
        _archive(mount, caller),
        request.path,
        session=request.session,
        since=request.since,
        limit=request.limit,
    )


@HANDLERS.of(requests.ReadVersion)
async def _show(mount: Mount, request: requests.ReadVersion, caller: Caller) -> Text:
    return await reading.show(_archive(mount, caller), request.path, request.point.which)


@HANDLERS.of(requests.Compare)
async def _compare(mount: Mount, request: requests.Compare, caller: Caller) -> Comparison:
    which = request.point.which if request.point else None
    return await reading.compare(_archive(mount, caller), request.path, which)


@HANDLERS.of(requests.PlanRestore)
async def _restore(
    mount: Mount, request: requests.PlanRestore, caller: Caller
) -> tuple[Plan, bool]:
    if not request.dry_run:
        _require_writable_files(mount)
    return await reverting.plan_restore(_archive(mount, caller), request.path, request.point.which)


@HANDLERS.of(requests.PlanUndo)
async def _undo(mount: Mount, request: requests.PlanUndo, caller: Caller) -> Plan:
    if not request.dry_run:
        _require_writable_files(mount)
    return await reverting.plan_undo(_archive(mount, caller), request.session)


@HANDLERS.of(requests.Perform)
async def _perform(mount: Mount, request: requests.Perform, caller: Caller) -> Item | None:
    with deadline(mount.options.settings.mutation_timeout):
        return await applying.perform(request.action, mount.store, mount.fs.edits)


@HANDLERS.of(requests.PlanRedaction)
async def _exposure(mount: Mount, request: requests.PlanRedaction, caller: Caller) -> Exposure:
    _require_writable_files(mount)
    exposure = await reading.exposure(_archive(mount, caller), request.path, request.version)
    exposure.warnings.extend(
        f"the recovery copy {copy.id} of {copy.path} still holds these bytes"
        for copy in await trio.to_thread.run_sync(mount.recovery.copies)
        if copy.sha256 == exposure.version.sha256
    )
    return exposure


@HANDLERS.of(requests.Redact)
async def _redact(mount: Mount, request: requests.Redact, caller: Caller) -> None:
    _require_writable_files(mount)
    await mount.store.redact(request.version)


@HANDLERS.of(requests.Relist)
async def _relist(mount: Mount, request: requests.Relist, caller: Caller) -> None:
    await mount.fs.edits.refresh()


async def _pass_on(mount: Mount, request: Request[Any], caller: Caller) -> object:
    if isinstance(request, history_service.WRITES):
        _refuse_if_started_read_only(mount)
    return await history_service.answer(mount.connection, request)


for _request_type in (*history_service.READS, *history_service.WRITES):
    HANDLERS.of(_request_type)(_pass_on)
