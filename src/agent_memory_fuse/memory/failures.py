"""Where a failure goes: the log, the counters, and the recovery folder."""

import logging
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from agent_memory_fuse.memory.errors import LastError
from agent_memory_fuse.memory.recovery import Copy, ScopeRecovery
from agent_memory_fuse.memory.writes import Write
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.log_events import FailureEvent

log = logging.getLogger(__name__)


class Failures:
    def __init__(self, recovery: ScopeRecovery) -> None:
        self._recovery = recovery
        self.by_reason = Counter[str]()
        self.last: LastError | None = None
        self.failed_saves = 0
        self.unrecovered_saves = 0

    def watch(self, operation: str, path: str) -> "_Watch":
        """A context that reports the StoreError that leaves it."""
        return _Watch(self, operation, path)

    def report(self, operation: str, path: str, error: StoreError) -> None:
        message = error.message
        self.by_reason[error.reason.value] += 1
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self.last = LastError(now, operation, error.reason.value, message)
        digest = sha256(path.encode())
        details = {"errno": error.reason.errno, "path_sha256": digest, "message": message}
        event = FailureEvent("mutation_error", operation, error, details, path)
        event.log(log, f"{operation} {path!r} failed ({error.reason.value}): {message}")

    async def keep(self, write: Write, cause: str) -> None:
        """Put the bytes of `write` in recovery."""
        self.keep_now(write, cause)

    def keep_now(self, write: Write, cause: str) -> None:
        """As `keep`, for the end of a mount, when there are no other calls to hold up."""
        digest = sha256(write.content)
        if digest in write.copies or (write.base and not write.content):
            return
        self.failed_saves += not write.copies
        copy = self._keep(write, cause)
        if copy and copy.append and not copy.incomplete:
            self._drop_copies(write)  # it begins with their bytes, which must be applied only once
        write.copies[digest] = copy.id if copy else None

    async def withdraw_copies(self, write: Write) -> None:
        """A later try stored the write, so applying its copies would repeat or undo it."""
        self.failed_saves -= bool(write.copies)
        self._drop_copies(write)

    def _drop_copies(self, write: Write) -> None:
        for copy_id in filter(None, write.copies.values()):
            try:
                self._recovery.folder.drop(copy_id)
            except OSError as error:
                log.warning("can't remove the spare recovery copy %s: %s", copy_id, error)
        write.copies.clear()

    def _keep(self, write: Write, cause: str) -> Copy | None:
        folder = self._recovery.folder
        size = len(write.content)
        try:
            copy = folder.keep(self._recovery.store, self._recovery.scope, write, cause)
        except OSError as error:
            self.unrecovered_saves += 1
            log.critical(
                "DATA NOT KEPT: %d unsaved bytes of %r don't fit the recovery folder %s: %s. "
                "Make room with `recover list` and `recover drop`",
                *(size, write.path, folder.path, error.strerror),
            )
            return None
        log.warning(
            "%d unsaved bytes of %r are kept in %s%s; see `recover show %s`",
            *(size, write.path, folder.data_path(copy)),
            ", though they may have been stored" if copy.may_be_stored else "",
            copy.id,
        )
        return copy


@dataclass(slots=True)
class _Watch:
    """A class and not a generator, since every call passes through one."""

    failures: Failures
    operation: str
    path: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, StoreError):
            self.failures.report(self.operation, self.path, error)
