"""Keeping the waits of lookups from adding up while the service is away.

The kernel lets one lookup into a folder at a time. So once a read has failed with all its retries,
those that follow at once get a short try or none, until any request is answered.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from agent_memory_fuse.memory.clock import NEVER, READ_BOUND, Clock, deadline
from agent_memory_fuse.model.errors import StoreError

_FORGOTTEN_AFTER = 2.0  # seconds in which no call failed
_SILENT_AFTER = 10.0  # seconds since an answer, which others may get as an outage begins
_SHORT_TRY = 0.25  # Its request goes on, so a slower answer still ends the outage.
_TRIES_AT_ONCE = 6
_TRIES_PER_SECOND = 1


class Outage:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._cause: StoreError | None = None
        self._failed_at = NEVER
        self._answered_at = NEVER
        self._tries_spent_until = NEVER
        self._short_tries: set[trio.CancelScope] = set()

    def note_answer(self) -> None:
        self._cause, self._answered_at = None, self._clock.now()
        for short in self._short_tries:
            short.deadline = math.inf

    def note_failed_read(self, error: StoreError, asked_at: float) -> None:
        now = self._clock.now()
        if error.retryable and self._answered_at < max(asked_at, now - _SILENT_AFTER):
            self._cause, self._failed_at = error, now

    @contextmanager
    def bound(self) -> Iterator[None]:
        """Give a read the time that it deserves now. Raises StoreError if that is none."""
        now, cause = self._clock.now(), self._cause
        if cause is None or now - self._failed_at > _FORGOTTEN_AFTER:
            with deadline(READ_BOUND):
                yield
            return
        try:
            earliest = now - _TRIES_AT_ONCE / _TRIES_PER_SECOND
            spent_until = max(self._tries_spent_until, earliest) + 1 / _TRIES_PER_SECOND
            if spent_until > now:
                raise StoreError(cause.reason, cause.message)
            self._tries_spent_until = spent_until
            with deadline(READ_BOUND), trio.move_on_after(_SHORT_TRY) as short:
                self._short_tries.add(short)
                try:
                    yield
                finally:
                    self._short_tries.remove(short)
            if short.cancelled_caught:
                raise StoreError(cause.reason, cause.message)
        finally:
            self._failed_at = self._clock.now()
