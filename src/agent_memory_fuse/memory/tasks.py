"""Background work, and requests that concurrent callers share."""

import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import trio

from agent_memory_fuse.memory.clock import READ_BOUND, Clock, deadline
from agent_memory_fuse.model.errors import Reason, StoreError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Tasks:
    """Owns the background work. A bug in one task must not end the mount."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    def start(self, work: Callable[[], Awaitable[None]]) -> None:
        self._nursery.start_soon(self._run, work)

    async def _run(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception:
            log.exception("internal error in a background task")


class Flight(Generic[T]):
    """A read under way. It outlives a caller that gives up, for the sake of the others."""

    def __init__(self, started_at: float) -> None:
        self.started_at = started_at
        self.landed = trio.Event()
        self.outcome: T | StoreError = StoreError(Reason.UNKNOWN, "the request was abandoned")

    async def result(self) -> T:
        await self.landed.wait()
        if isinstance(self.outcome, StoreError):
            raise self.outcome
        return self.outcome


class SingleFlight(Generic[T]):
    def __init__(self, tasks: Tasks, clock: Clock) -> None:
        self._tasks = tasks
        self._clock = clock
        self._newest: dict[Hashable, Flight[T]] = {}

    def join(self, key: Hashable, since: float, read: Callable[[], Awaitable[T]]) -> Flight[T]:
        """The flight for `key` if it began at or after `since`, else a new one that runs `read`."""
        flight = self._newest.get(key)
        if flight is not None and flight.started_at >= since:
            return flight
        new = self._newest[key] = Flight[T](self._clock.now())
        self._tasks.start(lambda: self._fly(key, new, read))
        return new

    async def _fly(
        self, key: Hashable, flight: Flight[T], read: Callable[[], Awaitable[T]]
    ) -> None:
        try:
            with deadline(READ_BOUND):
                flight.outcome = await read()
        except StoreError as error:
            flight.outcome = error
        finally:
            if self._newest.get(key) is flight:
                del self._newest[key]
            flight.landed.set()
