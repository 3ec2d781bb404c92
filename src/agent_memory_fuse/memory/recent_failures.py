"""The latest failures, for those who can't read the log. No I/O."""

from dataclasses import dataclass
from datetime import UTC, datetime

from agent_memory_fuse.model.errors import StoreError

MOST_CHANGES = 20
MOST_READS = 3


@dataclass(slots=True)
class Failure:
    time: datetime
    operation: str
    path: str
    error: StoreError
    saved_since: bool = False


class RecentFailures:
    """Oldest first, and one for each path and reason. Reads can't crowd out changes."""

    def __init__(self) -> None:
        self.changes: list[Failure] = []
        self.reads: list[Failure] = []

    def note(self, operation: str, path: str, error: StoreError, *, is_change: bool) -> None:
        kept, most = (self.changes, MOST_CHANGES) if is_change else (self.reads, MOST_READS)
        # A new one, since the traceback of the old holds on to what was being saved.
        number = error.errno
        error = StoreError(error.reason, error.message, outcome_open=error.outcome_open)
        error.errno = number
        for earlier in [f for f in kept if (f.path, f.error.reason) == (path, error.reason)]:
            error.outcome_open |= earlier.error.outcome_open and not earlier.saved_since
            kept.remove(earlier)
        kept.append(Failure(datetime.now(UTC), operation, path, error))
        del kept[:-most]

    def note_saved(self, path: str) -> None:
        for failure in self.changes:
            failure.saved_since |= failure.path == path
