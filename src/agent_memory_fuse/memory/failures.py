"""Where a failure goes: the log, the counters, and the recovery folder."""

import logging
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from agent_memory_fuse.memory.recent_failures import RecentFailures
from agent_memory_fuse.model.changes import Write
from agent_memory_fuse.model.errors import LastError, Refusal, StoreError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.log_events import WHILE_CREATING, FailureEvent
from agent_memory_fuse.recovery.folder import ScopeRecovery
from agent_memory_fuse.recovery.tracker import CopyTracker

log = logging.getLogger(__name__)

_READS = {"lookup": "stat", "readdir": "list", "open": "read"}
_CHANGES = {"create": "create", "rename": "rename", "unlink": "delete", "rmdir": "delete"}


class Failures(CopyTracker):
    def __init__(self, recovery: ScopeRecovery) -> None:
        super().__init__(recovery)
        self.by_reason = Counter[str]()
        self.last: LastError | None = None
        self.recent = RecentFailures()

    def watch(self, operation: str, path: str, target: str | None = None) -> "_Watch":
        """A context that reports the StoreError that leaves it.

        `target` is what an open or a rename is to write.
        """
        return _Watch(self, operation, path, target)

    async def note_saved(self, write: Write, content: bytes) -> None:
        self.recent.note_saved(write.path)
        await super().note_saved(write, content)

    def report(
        self, operation: str, path: str, error: StoreError, target: str | None = None
    ) -> None:
        is_change = target is not None or operation not in _READS
        self.recent.note(operation, target or path, error, is_change=is_change)
        message = error.message
        self.by_reason[error.reason.value] += 1
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self.last = LastError(now, operation, error.reason.value, message)
        digest = sha256(path.encode())
        details = {"errno": error.errno, "path_sha256": digest, "message": message}
        save = "create" if WHILE_CREATING in getattr(error, "__notes__", ()) else "update"
        action = _CHANGES.get(operation, save) if is_change else _READS[operation]
        event = FailureEvent("mutation_error", operation, error, details, path, action)
        event.log(log, f"{operation} {path!r} failed ({error.reason.value}): {message}")


@dataclass(slots=True)
class _Watch:
    """A class and not a generator, since every call passes through one."""

    failures: Failures
    operation: str
    path: str
    target: str | None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self.operation not in _READS:
            self.failures.release_given_up()
        if isinstance(error, Refusal):
            path = self.target or self.path
            log.warning("refused to %s %r: %s", self.operation, path, error.message)
            self.failures.recent.note(self.operation, path, error, is_change=True)
        elif isinstance(error, StoreError):
            self.failures.report(self.operation, self.path, error, self.target)
