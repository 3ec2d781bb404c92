"""Keeps a scope's text index in step with its files."""

import errno
from weakref import WeakSet

import trio

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import PosixError
from agent_memory_fuse.search import words
from agent_memory_fuse.search.hits import Hit
from agent_memory_fuse.search.index import TextIndex
from agent_memory_fuse.sync.scan.remote import fetch_pages


class Searcher:
    """Any memory of the one scope may use it."""

    def __init__(self) -> None:
        self.index = TextIndex()
        self._turn = trio.Lock()
        self._informed = WeakSet[Memory]()  # they have missed no change that was noted here
        self._in_step: object = None  # the stamp and the folder of a comparison that found nothing

    def note_change(self, by: Memory) -> None:
        """The other memories list the scope before their next search."""
        self._informed &= {by}

    async def find(self, memory: Memory, query: str, top: str, limit: int) -> list[Hit]:
        """Among the files at or below `top`, as they were within the content TTL."""
        expression = words.expression(query)
        since = memory.clock.now() - memory.settings.content_ttl * (memory in self._informed)
        async with self._turn:
            self._informed.add(memory)
            await memory.fresh.list(paths.ROOT, since, shallow=False)
            if self._in_step != (memory.index.stamp, top):
                await self._catch_up(memory, top, since)
            return self.index.find(expression, top, limit) if expression else []

    async def _catch_up(self, memory: Memory, top: str, since: float) -> None:
        async def add(files: dict[str, Fetched]) -> None:
            for path, file in files.items():
                self.index.put(path, file.item.sha256, file.content)
                await trio.lowlevel.checkpoint()

        async def fetch(path: str) -> None:
            if file := await memory.fresh.content(path, since):
                await add({path: file})

        known, indexed = memory.index, self.index.hashes(top)
        records = (
            record for folder in known.walk(paths.ROOT) for record in known.records_in(folder)
        )
        listed = {known.shown_path(record.item.path): record.item for record in records}
        within = listed if top == paths.ROOT else [p for p in listed if paths.is_within(p, top)]
        if not within and top != paths.ROOT:
            raise PosixError(errno.ENOENT)
        changed = [path for path in within if indexed.pop(path, None) != listed[path].sha256]
        self._in_step = None if indexed or changed else (known.stamp, top)
        for path in [*indexed, *changed]:
            self.index.remove(path)
            await trio.lowlevel.checkpoint()
        at_hand = {path for path in changed if listed[path].sha256 in memory.remote.cache.hashes}
        wanted = [path for path in changed if path not in at_hand]
        left = await fetch_pages(memory, listed, wanted, add) if wanted else []
        await for_each([*at_hand, *left], fetch)
