"""Where a failure goes: the log, the counters, and the recovery folder."""

import logging
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from agent_memory_fuse.memory.errors import LastError
from agent_memory_fuse.memory.keeping import Keeper
from agent_memory_fuse.memory.recovery import ScopeRecovery
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.log_events import FailureEvent

log = logging.getLogger(__name__)


class Failures(Keeper):
    def __init__(self, recovery: ScopeRecovery) -> None:
        super().__init__(recovery)
        self.by_reason = Counter[str]()
        self.last: LastError | None = None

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
