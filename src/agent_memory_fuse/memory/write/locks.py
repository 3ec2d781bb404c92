"""One lock per path, held by whatever changes the file or name there.

Locks are taken together, in path order. A task that holds some may ask for those again, but never
for others. Reads take none, so a stalled write holds up only other writes to the same path.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol
from weakref import WeakValueDictionary

import trio

from agent_memory_fuse.memory.clock import deadline


class Renamable(Protocol):
    path: str


class Locks:
    def __init__(self, mutation_timeout: float) -> None:
        self._timeout = mutation_timeout
        self._locks = WeakValueDictionary[str, trio.Lock]()
        self._held: dict[trio.lowlevel.Task, set[str]] = {}

    @asynccontextmanager
    async def paths(self, *paths: str) -> AsyncIterator[None]:
        """Lock `paths`. The wait and the block together are bounded by the mutation timeout."""
        task = trio.lowlevel.current_task()
        if task in self._held:
            assert self._held[task].issuperset(paths), "locks must be taken together"
            yield
            return
        with deadline(self._timeout):
            async with AsyncExitStack() as stack:
                for path in sorted(set(paths)):
                    await stack.enter_async_context(self._locks.setdefault(path, trio.Lock()))
                self._held[task] = set(paths)
                stack.callback(self._held.pop, task)
                yield

    @asynccontextmanager
    async def file(self, file: Renamable) -> AsyncIterator[None]:
        """As `paths`, for a file that may be renamed during the wait."""
        with deadline(self._timeout):
            while True:
                path = file.path
                async with self.paths(path):
                    if file.path == path:
                        yield
                        return

    async def wait_for(self, file: Renamable) -> None:
        """Return when nothing is working on `file`, which holds until the caller next awaits."""
        lock = self._locks.get(file.path)
        if lock is not None and lock.locked():
            async with self.file(file):
                pass

    async def wait_until_idle(self) -> None:
        while busy := [lock for lock in self._locks.values() if lock.locked()]:
            async with busy[0]:
                pass
