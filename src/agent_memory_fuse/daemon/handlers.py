"""What a mount does for `status`, `rotate-credential`, `umount` and `recover apply`."""

import os
from datetime import UTC, datetime

import trio

from agent_memory_fuse import __version__
from agent_memory_fuse.core.recovery import Copy
from agent_memory_fuse.daemon import requests
from agent_memory_fuse.daemon.context import Mount
from agent_memory_fuse.daemon.control_server import Caller, Handlers
from agent_memory_fuse.daemon.options import LocalService
from agent_memory_fuse.model.errors import ConfigError, FailureClass, Reason, StoreError
from agent_memory_fuse.model.items import Item

HANDLERS = Handlers[Mount]()

_PROBE_PATH = "/health-check.md"
_PROBE_TIMEOUT = 2
_UNMOUNT_TIMEOUT = 5


@HANDLERS.of(requests.GetStatus)
async def _status(mount: Mount, _: requests.GetStatus, caller: Caller) -> requests.MountStatus:
    problem = await _problem(mount)
    options, counters = mount.options.connection, mount.connection.counters
    service = options.service
    credential = None if mount.is_local else mount.keyring.current
    copies = await trio.to_thread.run_sync(mount.recovery.copies)
    return requests.MountStatus(
        version=__version__,
        pid=os.getpid(),
        endpoint=_text(service.database) if isinstance(service, LocalService) else service.endpoint,
        store=options.store,
        scope=str(options.scope),
        session=options.session,
        dialect=mount.connection.store.dialect,
        at=mount.options.at,
        credential_kind=credential.kind if credential else None,
        credential_expires_at=credential.expires_at if credential else None,
        filesystem=mount.fs.status(),
        recovery_folder=_text(mount.recovery.path),
        recovery_copies=sum(_belongs_to(mount, copy) for copy in copies),
        requests=dict(counters.requests),
        request_errors={str(reason): count for reason, count in counters.errors.items()},
        problem=problem,
    )


def _text(path: os.PathLike[str]) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


async def _problem(mount: Mount) -> requests.Problem | None:
    status = mount.fs.status()
    if status.unrecovered_saves:
        message = f"the recovery folder couldn't take {status.unrecovered_saves} failed save(s)"
        return requests.Problem(FailureClass.UNKNOWN, message)
    expiry = mount.keyring.current.expires_at
    expired = expiry is not None and expiry <= datetime.now(UTC)
    if status.service_failing or mount.connection.in_doubt or expired:
        # An idle mount sends nothing, so it would never learn how things stand now.
        try:
            with trio.fail_after(_PROBE_TIMEOUT):
                await mount.fs.edits.current(_PROBE_PATH)
        except StoreError as error:
            return requests.Problem(error.reason.failure_class, error.message)
        except trio.TooSlowError:
            return requests.Problem(FailureClass.RETRYABLE, "the service doesn't answer")
    return None


@HANDLERS.of(requests.RotateCredential)
async def _rotate(mount: Mount, request: requests.RotateCredential, caller: Caller) -> None:
    mount.rotate(request.credential)


@HANDLERS.of(requests.AwaitShutdown)
async def _await_shutdown(mount: Mount, _: requests.AwaitShutdown, caller: Caller) -> int | None:
    await caller.progress("watching")
    with trio.move_on_after(_UNMOUNT_TIMEOUT):
        await mount.shutdown.begun.wait()
    if not mount.shutdown.begun.is_set():
        return None
    await mount.shutdown.finished.wait()  # within the shutdown time-out
    return mount.shutdown.unsaved_files


@HANDLERS.of(requests.ApplyCopy)
async def _apply(mount: Mount, request: requests.ApplyCopy, caller: Caller) -> bool:
    copy, content, edits = request.copy, request.content, mount.fs.edits
    if request.to is None and not _belongs_to(mount, copy):
        raise ConfigError(
            f"the copy is from store {copy.store}, scope {copy.scope}, which this mount doesn't "
            "show; to put it here all the same, pass --to PATH"
        )
    path = request.to or copy.path
    current = await edits.current(path)
    if current and not copy.append and current.content == content:
        return False
    if not request.force and (objection := _objection(request, current)):
        raise StoreError(Reason.STALE_VERSION, f"{path} {objection}")
    if current is None:
        await edits.create(path, content)
    else:
        await edits.update(current, (current.content or b"") + content if copy.append else content)
    return True


def _objection(request: requests.ApplyCopy, current: Item | None) -> str | None:
    copy = request.copy
    if copy.append:
        if copy.may_be_stored and current and request.content in (current.content or b""):
            return (
                "already holds these bytes, so the append seems to have been stored; "
                "drop the copy, or pass --force to append them again"
            )
    elif current is None:
        if copy.base_sha256 and request.to is None:
            return "has been deleted since; pass --force to bring it back"
    elif current.sha256 != copy.base_sha256:
        return "has changed since; pass --force to overwrite it, or --to with a free name"
    elif copy.incomplete:
        return (
            "would be replaced by a save that was cut off part-way; "
            "pass --force to do that, or --to with a free name"
        )
    return None


def _belongs_to(mount: Mount, copy: Copy) -> bool:
    options = mount.options.connection
    return (copy.store, copy.scope) == (options.store, str(options.scope))
