"""The layer's front door."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import trio

from agent_memory_fuse.memory.clock import Clock
from agent_memory_fuse.memory.failures import Failures
from agent_memory_fuse.memory.parallel import for_each, write_each
from agent_memory_fuse.memory.read.cache import ContentCache
from agent_memory_fuse.memory.read.freshness import Freshness
from agent_memory_fuse.memory.read.remote import Listing, Remote
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.memory.tasks import Tasks
from agent_memory_fuse.memory.write.gate import Gate
from agent_memory_fuse.memory.write.locks import Locks
from agent_memory_fuse.memory.write.rebase import Rebaser
from agent_memory_fuse.memory.write.rules import Rules
from agent_memory_fuse.memory.write.sender import WriteSender
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.store import WritableStore
from agent_memory_fuse.recovery.folder import ScopeRecovery

# Listing by folder costs up to one extra request for each, which is worth it only for a few.
_MOST_FOLDERS = 64
_IN_PARALLEL = 12


class Memory:
    """Read through `fresh` and `index`. Change through `apply`, and ask ahead with `check`."""

    def __init__(
        self,
        store: WritableStore,
        settings: Settings,
        recovery: ScopeRecovery,
        nursery: trio.Nursery,
        shared_cache: ContentCache | None = None,
    ) -> None:
        self.settings = settings
        self.clock = Clock()
        self.tasks = Tasks(nursery)
        self.locks = Locks(settings.mutation_timeout)
        self.failures = Failures(recovery)
        self.remote = Remote(store, settings.cache_size, self.clock, self.tasks)
        self.remote.cache = shared_cache or self.remote.cache
        self.index = self.remote.index
        self.fresh = Freshness(self.remote, settings, self.tasks)
        self.rules = Rules(settings, self.remote, self.fresh)
        self.rebaser = Rebaser(settings, self.remote, self.fresh, self.rules)
        self._sender = WriteSender(store, self.remote)
        parts = (self.remote, self.fresh, self.rebaser, self.rules, self.locks)
        gate = Gate(self._sender, *parts, self.failures)
        self.apply, self.check, self.merge = gate.apply, self.rules.check, self.rebaser.merge
        self.writes_at_once: Callable[[], int] = lambda: store.writes_at_once
        self.write_each = partial(write_each, at_once=self.writes_at_once)
        self.merge_counts = gate.merge_counts
        self.check_writing_works = self._sender.check_writing_works

    @property
    def write_failure(self) -> StoreError | None:
        return self._sender.failure

    async def load(self) -> None:
        """List the whole scope. There is no deadline but each page's, since it can be large."""
        whole, top = Listing(paths.ROOT, shallow=False), Listing(paths.ROOT)
        await self.remote.next_page(whole)
        if not whole.complete and self.remote.dialect is Dialect.CURRENT:
            # One listing's pages come one after another, but those of separate folders needn't.
            page = await self.remote.next_page(top)
            if top.complete and page.shallow and len(page.folders) <= _MOST_FOLDERS:
                listings = [Listing(folder, shallow=False) for folder in page.folders]
                await for_each(listings, self.remote.finish, _IN_PARALLEL)
                return
        await self.remote.finish(whole)


@asynccontextmanager
async def open_memory(
    store: WritableStore, settings: Settings, recovery: ScopeRecovery
) -> AsyncIterator[Memory]:
    """Own the background work. An error from the block comes out as it is."""
    failure: Exception | None = None
    async with trio.open_nursery() as nursery:
        try:
            yield Memory(store, settings, recovery, nursery)
        except Exception as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure is not None:
        raise failure
