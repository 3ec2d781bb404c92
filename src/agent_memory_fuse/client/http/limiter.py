"""How many writes go to one scope at once. The service may lock the whole scope for each."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from agent_memory_fuse.model.errors import Reason, StoreError

WIDEST = 16
SHORTEST_TURN = 0.5
_SLOW = 5.0  # Whatever waits behind such a write spends too much of its own time limit.
# So many writes must go well before one more is tried beside them.
_AT_FIRST = 8
_AFTER_A_REFUSAL = 100


class WriteLimiter:
    """Lets writes go in order: one at a time at first, and more until the service objects.

    A write that takes twice as long as the last goes on, but no longer holds up the next.
    """

    def __init__(self) -> None:
        self._queue = trio.StrictFIFOLock()
        self._turns: list[float] = []  # when each ends, at the latest
        self._one_is_over = trio.Event()
        self._width = 1
        self._was_full = False
        self._until_wider = _AT_FIRST
        self._last_took = math.inf

    @property
    def worth_starting(self) -> int:
        """Those that may go, and one that gets ready meanwhile."""
        return min(self._width + 1, WIDEST) if self._last_took < _SLOW else 1

    @asynccontextmanager
    async def take(self, deadline: float) -> AsyncIterator[None]:
        with trio.move_on_at(deadline):
            async with self._queue:
                while len(turns := self._unexpired()) >= self._width:
                    self._one_is_over = trio.Event()
                    with trio.move_on_at(min(turns)):
                        await self._one_is_over.wait()
        began, usual = trio.current_time(), self._last_took if self._last_took < _SLOW else 0
        self._turns.append(ends_at := began + max(2 * usual, SHORTEST_TURN))
        self._was_full |= len(self._turns) >= self._width
        try:
            yield
        except StoreError as error:
            if error.reason in (Reason.LOCK_CONFLICT, Reason.THROTTLED):
                self._width, self._until_wider = max(self._width // 2, 1), _AFTER_A_REFUSAL
            raise
        else:
            self._note_success(trio.current_time() - began)
        finally:
            self._turns.remove(ends_at)
            self._one_is_over.set()

    def _unexpired(self) -> list[float]:
        now = trio.current_time()
        return [ends_at for ends_at in self._turns if ends_at > now]

    def _note_success(self, seconds: float) -> None:
        self._last_took = seconds
        self._until_wider -= 1
        if self._until_wider <= 0 and self._was_full and seconds < _SLOW:
            self._width = self._until_wider = min(self._width + 1, WIDEST)
            self._was_full = False
