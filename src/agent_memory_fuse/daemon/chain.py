"""Several mounts for one command.

A process can hold only one mount, so they form a chain: each has the next for its command, and the
last runs the real one. Signals pass down the chain and the exit code passes up, so a mount that
fails to start ends those before it, and those after it never begin.
"""

import os
import signal
from collections.abc import Callable, Sequence

import trio

from agent_memory_fuse.app.runtime.lifetime import Lifetime, WhileCommandRuns

# Holds a folder for a lifetime, and returns the exit code.
Link = Callable[[Lifetime], int]


def run(links: Sequence[Link], command: Sequence[str]) -> int:
    """Returns in each of the processes, with its exit code. Call it before any thread starts."""
    for link in links[:-1]:
        gate, opener = os.pipe()
        if pid := os.fork():
            os.close(gate)
            successor = _Successor(pid, opener)
            try:
                return link(WhileCommandRuns(command, successor.start))
            finally:
                successor.dismiss()
        os.close(opener)
        with open(gate, "rb", buffering=0) as waiting:
            if not waiting.read(1):
                return 0
    return links[-1](WhileCommandRuns(command))


class _Successor:
    """The next process, which waits for a byte."""

    def __init__(self, pid: int, opener: int) -> None:
        self._pid = pid
        self._opener = opener
        self._started = False
        self._reaped = False  # from then on its id may be another's

    def start(self) -> "_Successor":
        self._started = True
        os.write(self._opener, b"!")
        return self

    def dismiss(self) -> None:
        os.close(self._opener)
        if not self._started:
            os.waitpid(self._pid, 0)

    def send_signal(self, number: int, /) -> None:
        if not self._reaped:
            os.kill(self._pid, number)

    async def wait(self) -> int:
        with trio.open_signal_receiver(signal.SIGCHLD) as endings:
            while (ending := os.waitpid(self._pid, os.WNOHANG))[0] == 0:
                await anext(endings)
        self._reaped = True
        return os.waitstatus_to_exitcode(ending[1])
