"""The state that one mount's operations share."""

import trio

from agent_memory_fuse.core.clock import Clock
from agent_memory_fuse.core.failures import Failures
from agent_memory_fuse.core.freshness import Freshness
from agent_memory_fuse.core.guard import ReadGuard
from agent_memory_fuse.core.limits import Limits
from agent_memory_fuse.core.locks import Locks
from agent_memory_fuse.core.recovery import ScopeRecovery
from agent_memory_fuse.core.remote import Remote
from agent_memory_fuse.core.settings import Settings
from agent_memory_fuse.core.tasks import Tasks
from agent_memory_fuse.core.tree import Tree
from agent_memory_fuse.model.store import Store


class Parts:
    """Each depends only on those above it."""

    def __init__(
        self, store: Store, settings: Settings, recovery: ScopeRecovery, nursery: trio.Nursery
    ) -> None:
        self.settings = settings
        self.clock = Clock()
        self.tasks = Tasks(nursery)
        self.locks = Locks(settings.mutation_timeout)
        self.failures = Failures(recovery)
        self.guard = ReadGuard(settings.read_guard, self.clock)
        self.remote = Remote(store, settings.cache_size, self.clock, self.tasks)
        self.fresh = Freshness(self.remote, settings, self.tasks)
        self.tree = Tree(self.remote.index)
        self.limits = Limits(settings, self.remote, self.fresh, self.tree)
