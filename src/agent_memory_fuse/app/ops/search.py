"""Searching a scope. What needs trio or SQLite is imported in the answer."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from agent_memory_fuse.app.ops.context import OpenScope
from agent_memory_fuse.control.protocol import Caller, Request
from agent_memory_fuse.model.errors import ConfigError, PosixError
from agent_memory_fuse.search.hits import Hit

if TYPE_CHECKING:
    from agent_memory_fuse.app.ops.searcher import Searcher

# By memory, so that a mount keeps its index from one search to the next.
_searchers: "WeakKeyDictionary[object, Searcher]" = WeakKeyDictionary()


class Search(Request[list[Hit]], frozen=True):
    query: str
    path: str
    limit: int

    async def answer(self, scope: OpenScope, caller: Caller) -> list[Hit]:
        from agent_memory_fuse.app.ops.searcher import Searcher

        if scope.memory not in _searchers:
            _searchers[scope.memory] = Searcher()
        try:
            return await _searchers[scope.memory].find(
                scope.memory, self.query, self.path, self.limit
            )
        except PosixError:
            raise ConfigError(f"there is no file or folder {self.path}") from None
