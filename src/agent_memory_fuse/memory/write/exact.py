"""The changes of a command, such as `restore`, which hold to the very version that it saw."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec

from agent_memory_fuse.memory.write.gate import Gate
from agent_memory_fuse.model.changes import Base, Write, WriteKind
from agent_memory_fuse.model.items import Item


class ExactWriter:
    """An ItemWriter that takes shown paths."""

    def __init__(self, saver: Gate) -> None:
        self._saver = saver
        self.on_change: Callable[[str], None] = lambda path: None  # tells a mount

    async def create(self, path: str, content: bytes, *, held_before: bool = False) -> Item:
        write = Write(path, content, WriteKind.CREATE, exact=True, held_before=held_before)
        return await self._save(write)

    async def update(self, base: Item, content: bytes) -> Item:
        on = Base(base.sha256, item=base)
        return await self._save(Write(self._shown(base), content, base=on, exact=True))

    async def rename(self, base: Item, path: str) -> Item:
        async with self._changing(self._shown(base), path):
            return await self._saver.remote.rename(base, path)

    async def delete(self, base: Item) -> None:
        async with self._changing(self._shown(base)):
            await self._saver.remote.delete(base)

    async def _save(self, write: Write) -> Item:
        async with self._changing(write.path):
            return msgspec.structs.replace(await self._saver.save(write), content=None)

    def _shown(self, item: Item) -> str:
        return self._saver.remote.index.shown_path(item.path)

    @asynccontextmanager
    async def _changing(self, *changed: str) -> AsyncIterator[None]:
        self._saver.limits.check_writable()
        async with self._saver.locks.paths(*changed):
            yield
            for path in changed:
                self.on_change(path)
