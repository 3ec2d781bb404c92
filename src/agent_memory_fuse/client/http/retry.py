"""How long one call keeps trying, and how it waits in between."""

import math
import random

import trio

from agent_memory_fuse.client.http.transport import REPLY_TIMEOUT, UnusableReply
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.store import LONGEST_READ

RETRY_WINDOW = 5.0
SETTLE_WINDOW = 10.0
_FEWEST_TRIES = 5  # Slow failures would use up a window in one.
_FIRST_PAUSE = 0.03
_LONGEST_PAUSE = 0.6
_UNUSABLE_REPLIES = 3  # One may be an accident on the way; the third is how the service talks.
_DEADLINE_MARGIN = 0.2
_DEFAULT_BOUND = 600.0


class Retry:
    """The time that one call has. Its `deadline` falls just before the caller's own."""

    def __init__(self, bound: float = LONGEST_READ) -> None:
        now = trio.current_time()
        left = min(max(trio.current_effective_deadline() - now, 0), bound)
        if left == math.inf:
            left = _DEFAULT_BOUND
        self.deadline = now + left - min(_DEADLINE_MARGIN, left / 4)
        self.window = RETRY_WINDOW
        self._failing_since: float | None = None
        self._failures = 0
        self._unusable_replies = 0
        self._pause = _FIRST_PAUSE

    def for_request(self) -> "Retry":
        """For one of the call's reads, against which the failures of the others don't count."""
        retry = Retry()
        retry.deadline, retry.window = min(retry.deadline, self.deadline), self.window
        return retry

    def excuse(self, seconds: float) -> None:
        """Time spent waiting for the service doesn't count as time spent failing."""
        if self._failing_since is not None:
            self._failing_since += seconds

    async def pause_after(self, error: StoreError) -> None:
        """Wait until it is time for the next try, or raise `error` if there is to be none."""
        if isinstance(error, UnusableReply):
            self._unusable_replies += 1
            if self._unusable_replies >= _UNUSABLE_REPLIES:
                raise error
        elif not error.retryable:
            raise error

        now = trio.current_time()
        if self._failing_since is None:
            self._failing_since = now
        self._failures += 1
        resume = now + self._pause * random.uniform(0.3, 1)
        # The write that holds the scope's lock may be as slow as any.
        is_early = self._failures < _FEWEST_TRIES or error.reason is Reason.LOCK_CONFLICT
        window = REPLY_TIMEOUT if is_early else self.window
        if resume >= min(self._failing_since + window, self.deadline):
            raise error
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        await trio.sleep_until(resume)
