"""Work that is put off for a moment, and that outlasts an outage."""

from collections.abc import Awaitable, Callable

import trio

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.write.locks import Renamable
from agent_memory_fuse.model.errors import FailureClass, StoreError


class Delay:
    def __init__(self, memory: Memory, wait: float, wait_after_failure: float) -> None:
        self._memory = memory
        self._wait = wait
        self._wait_after_failure = wait_after_failure
        self._waiting: set[Renamable] = set()

    def start(self, subject: Renamable, work: Callable[[], Awaitable[None]]) -> None:
        """Unless work on `subject` is waiting already."""

        async def wait_then_work() -> None:
            await trio.sleep(self._wait)
            self._waiting.remove(subject)
            while True:
                try:
                    return await work()
                except StoreError as error:
                    self._memory.failures.report("store", subject.path, error)
                    if not may_pass(error) or subject in self._waiting:
                        return None
                self._waiting.add(subject)
                await trio.sleep(self._wait_after_failure)
                self._waiting.remove(subject)

        if subject not in self._waiting:
            self._waiting.add(subject)
            self._memory.tasks.start(wait_then_work)


def may_pass(error: StoreError) -> bool:
    return error.reason.failure_class in (FailureClass.RETRYABLE, FailureClass.AUTH)
