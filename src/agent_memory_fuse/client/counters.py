"""What a connection has sent, and what went wrong."""

import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import trio

from agent_memory_fuse.client.refusals import restate
from agent_memory_fuse.model.errors import Reason, StoreError


@dataclass(slots=True)
class Counters:
    """Every try counts, also one that a retry made good. "No such file" is not an error."""

    requests: Counter[str] = field(default_factory=Counter)
    errors: Counter[Reason] = field(default_factory=Counter)
    last_error: StoreError | None = None
    last_error_at: datetime | None = None
    throttled_at: float = -math.inf  # on trio's clock

    def count_error(self, error: StoreError) -> None:
        self.errors[error.reason] += 1
        # A copy, since the original's traceback keeps the request and its reply alive.
        self.last_error = restate(error, error.reason, error.message)
        self.last_error_at = datetime.now(UTC)
        if error.reason is Reason.THROTTLED:
            self.throttled_at = trio.current_time()
