"""Several mounts for one command.

A process can hold only one mount, so they form a chain: each has the next for its command, and the
last runs the real one. Signals pass down the chain and the exit code passes up, so a mount that
fails to start ends those before it, and those after it never begin.
"""

import os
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
    """The next process, which waits for a byte. Never reaped, so that its id can't be reused."""

    def __init__(self, pid: int, opener: int) -> None:
        self._pid = pid
        self._opener = opener
        self._started = False

    def start(self) -> "_Successor":
        self._started = True
        os.write(self._opener, b"!")
        return self

    def dismiss(self) -> None:
        os.close(self._opener)
        if not self._started:
            self._wait()

    def send_signal(self, number: int, /) -> None:
        os.kill(self._pid, number)

    async def wait(self) -> int:
        return await trio.to_thread.run_sync(self._wait, abandon_on_cancel=True)

    def _wait(self) -> int:
        ending = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        assert ending is not None
        return ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status
