"""What a mount or a sync stays up for: a signal, or the command given to `run`."""

import logging
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

import trio

log = logging.getLogger(__name__)

_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_NOT_FOUND, _NOT_EXECUTABLE, SIGNALLED = 127, 126, 128  # as in a shell


class Lifetime:
    """By default, until a signal or an unmount. Until `has_begun`, a signal cancels `startup`."""

    def __init__(self) -> None:
        under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        self.signals = [signal.SIGTERM, signal.SIGINT, *([] if under_nohup else [signal.SIGHUP])]
        self.startup = trio.CancelScope()
        self.has_begun = False
        self._interrupted_by: int | None = None
        self._stop = trio.Event()

    async def taking_signals(self, main: Callable[[], Awaitable[int]]) -> int:
        with trio.open_signal_receiver(*self.signals) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._relay, signals)
                code = await main()
                nursery.cancel_scope.cancel()
        return code

    async def _relay(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if self.has_begun:
                self.receive(number)
            else:
                self._interrupted_by = number
                self.startup.cancel()

    def receive(self, number: int) -> None:
        log.info("received %s", signal.Signals(number).name)
        self._stop.set()

    def unmounted(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        """Return when it is over."""
        await self._stop.wait()

    def exit_code(self, failed_saves: int = 0) -> int:
        return 0  # a save that failed earlier was reported to its writer


class Process(Protocol):
    def send_signal(self, number: int, /) -> None: ...

    async def wait(self) -> int:
        """The exit code, or minus the signal that ended it."""


class WhileCommandRuns(Lifetime):
    def __init__(self, command: Sequence[str], start: Callable[[], Process] | None = None) -> None:
        """`start` starts a process that runs the command in our place."""
        super().__init__()
        self.signals += [signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2]
        self._command = command
        self._start = start
        self._process: Process | None = None
        self._early_signals: list[int] = []
        self._code = 0

    def receive(self, number: int) -> None:
        if self._process is None:
            self._early_signals.append(number)
        elif not (number in _KEYBOARD_SIGNALS and _in_foreground()):  # else it has its own copy
            self._process.send_signal(number)

    def unmounted(self) -> None:
        log.warning("unmounted while the command still runs")

    async def run(self) -> None:
        try:
            self._process = self._start() if self._start else await _open(self._command)
        except OSError as error:
            log.error("can't run %s: %s", self._command[0], error.strerror)
            self._code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
            return
        for number in self._early_signals:
            self._process.send_signal(number)
        try:
            code = await self._process.wait()
        finally:
            # If the mount failed, writes would land in the bare folder.
            self._process.send_signal(signal.SIGTERM)
        self._code = code if code >= 0 else SIGNALLED - code

    def exit_code(self, failed_saves: int = 0) -> int:
        if self._interrupted_by:
            return SIGNALLED + self._interrupted_by
        if failed_saves:  # shells ignore an error from close, so the command may not know
            log.error("%d save(s) failed; see `agent-memory-fuse recover list`", failed_saves)
        return self._code or int(failed_saves > 0)


async def _open(command: Sequence[str]) -> Process:
    """With our environment, less the credential, the ways to it, and the supervisor's socket."""
    private = ("AGENT_MEMORY_CREDENTIAL", "NOTIFY_SOCKET")
    env = {name: value for name, value in os.environ.items() if not name.startswith(private)}
    return await trio.lowlevel.open_process(command, env=env, preexec_fn=_enter_working_directory)


def _enter_working_directory() -> None:
    """Enter it anew, since the mount may have covered it.

    Having a preexec_fn also rules out vfork, which can stop this process until the child's exec
    has looked at the mount, which waits for this process.
    """
    with suppress(OSError):
        os.chdir(os.getcwd())


def _in_foreground() -> bool:
    """Whether the terminal sends its keyboard signals to our process group."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
