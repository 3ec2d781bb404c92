"""Waiting for the kernel's next call, which through trio costs more than answering most calls.

So the task that a call wakes gets a turn, in which it takes further calls without the scheduler.
It reads each call and starts its handler in one step, so handlers start in the kernel's order.
"""

import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import trio

_TURN = 0.002  # about how late a timer, a signal or a reply is noticed while calls keep coming
_SPIN = 0.0001
_MAX_SPINS_SKIPPED = 255
_NAP_MS = 1  # a sleep of our own, which is cheaper than trio's but watches nothing else
_ALARM = 0.02


class CallWaiter(trio.abc.Instrument):
    """Shared by the tasks that read the device. `waiting_for_calls` makes one.

    The read that follows a wait blocks. If the caller is killed in between, the kernel withdraws
    its call, and the read would hold up the whole process until the next. So SIGALRM is set to
    interrupt it, from the wait's end until trio next looks for I/O, and thus never while idle.
    """

    def __init__(self) -> None:
        self._device = Poller()
        self._lock = trio.Lock()  # trio lets one task wait for a descriptor
        self._waiting_tasks = 0
        self._others_have_work = False
        self._turn_ends = 0.0
        self._alarm_is_set = False

    async def wait(self, fd: int) -> None:
        """Until a call can be read from `fd`."""
        # With no task in reserve, pyfuse3 would start another for each call of the turn.
        if self._waiting_tasks and monotonic() < self._turn_ends and self._device.call_comes(fd):
            return
        self._waiting_tasks += 1
        try:
            async with self._lock:
                await trio.lowlevel.wait_readable(fd)
        finally:
            self._waiting_tasks -= 1
        # A request to the service takes dozens of steps, and mustn't sit out a turn before each.
        if not self._others_have_work:
            self._turn_ends = monotonic() + _TURN
        self._alarm_is_set = True
        # It repeats, since it may ring before the read begins.
        signal.setitimer(signal.ITIMER_REAL, _ALARM, _ALARM)

    def before_io_wait(self, timeout: float) -> None:
        self._others_have_work = timeout == 0
        self.end_turn()

    def end_turn(self) -> None:
        self._turn_ends = 0.0
        if self._alarm_is_set:
            self._alarm_is_set = False
            signal.setitimer(signal.ITIMER_REAL, 0)


class Poller:
    """Spins before it sleeps, since being woken takes longer than a caller's next call to come.

    A caller that is slow, or waits for our core, makes spinning a waste. So each spin in vain
    doubles the number of spins that are skipped.
    """

    def __init__(self) -> None:
        self._poll = select.poll()
        self._fd: int | None = None
        self._penalty = 0
        self._spins_to_skip = 0

    def call_comes(self, fd: int) -> bool:
        if fd != self._fd:
            self._fd = fd
            self._poll.register(fd, select.POLLIN)
        if self._poll.poll(0):
            return True
        if self._spins_to_skip:
            self._spins_to_skip -= 1
        elif self._spin():
            self._penalty //= 2
            return True
        else:
            self._spins_to_skip = self._penalty
            self._penalty = min(2 * self._penalty + 1, _MAX_SPINS_SKIPPED)
        return bool(self._poll.poll(_NAP_MS))

    def _spin(self) -> bool:
        deadline = monotonic() + _SPIN
        while monotonic() < deadline:
            if self._poll.poll(0):
                return monotonic() < deadline  # later, it came because we were preempted
        return False


@contextmanager
def waiting_for_calls() -> Iterator[CallWaiter]:
    """For the main thread, which is the one that Linux gives the alarm to.

    A child process inherits neither the timer nor, past its exec, the handler.
    """
    waiter = CallWaiter()
    handler = signal.signal(signal.SIGALRM, lambda number, frame: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])  # our parent may have blocked it
    trio.lowlevel.add_instrument(waiter)
    try:
        yield waiter
    finally:
        trio.lowlevel.remove_instrument(waiter)
        waiter.end_turn()
        signal.signal(signal.SIGALRM, handler)
