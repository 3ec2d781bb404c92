"""How long one call keeps trying, and how it waits in between."""

import math
import random
from collections import Counter

import trio

from agent_memory_fuse.client.transport import UnusableReply
from agent_memory_fuse.model.errors import Reason, StoreError

RETRY_WINDOW = 5.0
SETTLE_WINDOW = 10.0
_FIRST_PAUSE = 0.03
_LONGEST_PAUSE = 0.6
_UNUSABLE_REPLIES = 3  # One may be an accident on the way; the third is how the service talks.
_DEADLINE_MARGIN = 0.2
_DEFAULT_BOUND = 60.0


class Retry:
    """The time that one call has. Its `deadline` falls just before the caller's own."""

    def __init__(self) -> None:
        now = trio.current_time()
        left = max(trio.current_effective_deadline() - now, 0)
        if left == math.inf:
            left = _DEFAULT_BOUND
        self.deadline = now + left - min(_DEADLINE_MARGIN, left / 4)
        self.window = RETRY_WINDOW
        self._failing_since: float | None = None
        self._timed_out = False
        self._unusable_replies = Counter[str]()  # by action
        self._pause = _FIRST_PAUSE

    def begin(self, action: str) -> None:
        """A new request, to which accidents that befell earlier ones don't count."""
        self._unusable_replies[action] = 0

    async def pause_after(self, error: StoreError) -> None:
        """Wait until it is time for the next try, or raise `error` if there is to be none."""
        if isinstance(error, UnusableReply):
            self._unusable_replies[error.action] += 1
            if self._unusable_replies[error.action] >= _UNUSABLE_REPLIES:
                raise error
        elif not error.retryable:
            raise error

        now = trio.current_time()
        # A time-out is longer than the window, so the first one starts the window anew.
        first_timeout = error.reason is Reason.TIMEOUT and not self._timed_out
        self._timed_out |= first_timeout
        if self._failing_since is None or first_timeout:
            self._failing_since = now
        resume = now + self._pause * random.uniform(0.3, 1)
        if resume >= min(self._failing_since + self.window, self.deadline):
            raise error
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        await trio.sleep_until(resume)
