"""The operations that only a running mount can answer. Their commands start without trio."""

import os
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

from agent_memory_fuse import __version__
from agent_memory_fuse.app.runtime.options import ConnectionOptions, LocalService
from agent_memory_fuse.control.protocol import Caller, Request
from agent_memory_fuse.fs.status import FilesystemStatus
from agent_memory_fuse.model.errors import FailureClass, StoreError

if TYPE_CHECKING:
    from agent_memory_fuse.daemon.context import Mount

ROTATION_XATTR = "user.agent-memory-fuse.rotate-credential"
_PROBE_PATH = "/health-check.md"
_PROBE_TIMEOUT = 2
_UNMOUNT_TIMEOUT = 5


class Problem(msgspec.Struct, frozen=True):
    failure_class: FailureClass = msgspec.field(name="class")
    message: str


class MountStatus(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    pid: int
    endpoint: str  # or the database of a local mount
    store: str
    scope: str
    session: str
    dialect: str | None
    at: datetime | None
    credential_kind: str | None  # None on a local mount
    credential_expires_at: datetime | None
    filesystem: FilesystemStatus
    recovery_folder: str
    recovery_copies: int  # of this service, store and scope
    requests: dict[str, int]  # by action
    request_errors: dict[str, int]  # by reason, those that a retry overcame included
    problem: Problem | None  # None if the mount is healthy


class GetStatus(Request[MountStatus], frozen=True):
    async def answer(self, mount: "Mount", caller: Caller) -> MountStatus:
        import trio

        problem = await _problem(mount)
        counters = mount.connection.counters
        credential = None if mount.target.is_local else mount.keyring.current
        copies = await trio.to_thread.run_sync(mount.recovery.copies)
        return MountStatus(
            version=__version__,
            pid=os.getpid(),
            endpoint=place_of(mount.target),
            store=mount.target.store,
            scope=str(mount.target.scope),
            session=mount.target.session,
            dialect=mount.connection.store.dialect,
            at=mount.at,
            credential_kind=credential.kind if credential else None,
            credential_expires_at=credential.expires_at if credential else None,
            filesystem=mount.fs.status(),
            recovery_folder=_text(mount.recovery.path),
            recovery_copies=sum(copy.is_from(mount.origin) for copy in copies),
            requests=dict(counters.requests),
            request_errors={str(reason): count for reason, count in counters.errors.items()},
            problem=problem,
        )


class RotateCredential(Request[None], frozen=True):
    credential: bytes

    async def answer(self, mount: "Mount", caller: Caller) -> None:
        mount.rotate(self.credential)


class AwaitShutdown(Request[int | None], frozen=True):
    """Sends one Progress once it is watching, and then expects an unmount.

    The reply is how many files couldn't be stored, or None if the mount goes on.
    """

    async def answer(self, mount: "Mount", caller: Caller) -> int | None:
        import trio

        await caller.progress("watching")
        with trio.move_on_after(_UNMOUNT_TIMEOUT):
            await mount.shutdown.begun.wait()
        if not mount.shutdown.begun.is_set():
            return None
        await mount.shutdown.finished.wait()  # within the shutdown time-out
        return mount.shutdown.unsaved_files


class Relist(Request[None], frozen=True):
    """Have the mount show what the service has generated."""

    async def answer(self, mount: "Mount", caller: Caller) -> None:
        await mount.fs.refresh()


def place_of(target: ConnectionOptions) -> str:
    service = target.service
    return _text(service.database if isinstance(service, LocalService) else service.endpoint)


def _text(path: os.PathLike[str] | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


async def _problem(mount: "Mount") -> Problem | None:
    import trio

    status = mount.fs.status()
    if status.unrecovered_saves:
        message = f"the recovery folder couldn't take {status.unrecovered_saves} failed save(s)"
        return Problem(FailureClass.UNKNOWN, message)
    expiry = mount.keyring.current.expires_at
    expired = expiry is not None and expiry <= datetime.now(UTC)
    # An idle mount sends nothing, so it would never learn how things stand now.
    try:
        with trio.fail_after(_PROBE_TIMEOUT):
            if status.service_failing or mount.connection.channel.in_doubt or expired:
                await mount.memory.fresh.current(_PROBE_PATH)
    except StoreError as error:
        return Problem(error.reason.failure_class, error.message)
    except trio.TooSlowError:
        return Problem(FailureClass.RETRYABLE, "the service doesn't answer")
    if denial := mount.memory.write_failure:
        return Problem(denial.reason.failure_class, f"{denial.message}; none has worked since")
    return None
