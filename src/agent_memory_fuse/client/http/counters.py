"""What a connection has sent, and what went wrong."""

import math
from collections import Counter
from dataclasses import dataclass, field

import trio

from agent_memory_fuse.model.errors import Reason, StoreError


@dataclass(slots=True)
class Counters:
    """Every try counts, also one that a retry made good. "No such file" is not an error."""

    requests: Counter[str] = field(default_factory=Counter)
    errors: Counter[Reason] = field(default_factory=Counter)
    throttled_at: float = -math.inf  # on trio's clock

    def count_error(self, error: StoreError) -> None:
        self.errors[error.reason] += 1
        if error.reason is Reason.THROTTLED:
            self.throttled_at = trio.current_time()
