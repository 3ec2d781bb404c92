"""The scopes that one store's handles have open, and their search indexes."""

from weakref import WeakValueDictionary

from cachetools import LRUCache

from agent_memory_fuse.app.ops.searcher import Searcher
from agent_memory_fuse.app.runtime.connection import refuse_second_spelling
from agent_memory_fuse.app.runtime.direct import OpenStore
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.search.hits import Hit


class Scopes:
    def __init__(self, store: OpenStore) -> None:
        self._store = store
        self._memories = WeakValueDictionary[tuple[Scope, str], Memory]()
        # Together they take half as much as the content cache, but the latest is always kept.
        room = max(1, store.settings.cache_size // 2)
        self._searchers = LRUCache[Scope, Searcher](room, lambda kept: min(kept.index.size, room))

    async def memory(self, scope: Scope, session: str) -> Memory:
        """One for each author, since a lost reply is settled by the author's name."""
        if memory := self._memories.get((scope, session)):
            return memory
        opened = self._store.scope(scope, session)
        await refuse_second_spelling(opened.connection, opened.target)
        return self._memories.setdefault((scope, session), opened.memory)

    def note_change(self, scope: Scope, by: Memory) -> None:
        if searcher := self._searchers.get(scope):
            searcher.note_change(by)

    async def search(
        self, scope: Scope, memory: Memory, query: str, top: str, limit: int
    ) -> list[Hit]:
        if (searcher := self._searchers.get(scope)) is None:
            searcher = self._searchers[scope] = Searcher()
        try:
            return await searcher.find(memory, query, top, limit)
        finally:
            if self._searchers.get(scope) is searcher:
                self._searchers[scope] = searcher  # at its new size
