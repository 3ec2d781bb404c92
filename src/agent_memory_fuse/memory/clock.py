"""Time as this layer uses it: to age what it knows, to order it, and to bound every wait."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from agent_memory_fuse.model.errors import Reason, StoreError

NEVER = -math.inf
# For a read of many requests, all answered. One that gets no answer ends it far sooner.
READ_BOUND = 300.0


class Clock:
    """trio's clock, made strictly increasing so that any two readings have an order."""

    def __init__(self) -> None:
        self._read = trio.lowlevel.current_clock().current_time
        self._last = NEVER

    def now(self) -> float:
        now = self._read()
        self._last = now if now > self._last else math.nextafter(self._last, math.inf)
        return self._last


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    with trio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise StoreError(Reason.TIMEOUT, f"no answer within {seconds:g}s")
