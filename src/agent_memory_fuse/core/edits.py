"""Writes that come from a command, such as `restore`, and not through the kernel."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from agent_memory_fuse.core.parts import Parts
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Item


class Edits:
    """An ItemWriter that takes shown paths, and whose changes show in the mount at once.

    To open handles and to the read guard they are another writer's changes.
    """

    def __init__(self, parts: Parts) -> None:
        self._remote = parts.remote
        self._fresh = parts.fresh
        self._tree = parts.tree
        self._locks = parts.locks
        self._limits = parts.limits

    async def current(self, path: str) -> Item | None:
        """The file at `path`, with its content, asked of the service now."""
        fetched = await self._fresh.current(path)
        return msgspec.structs.replace(fetched.item, content=fetched.content) if fetched else None

    async def refresh(self) -> None:
        await self._fresh.list(paths.ROOT, self._remote.clock.now(), shallow=False)
        self._tree.sweep()

    async def create(self, path: str, content: bytes) -> Item:
        async with self._changing(path):
            self._limits.check_content(content)
            return await self._remote.create(path, content)

    async def update(self, base: Item, content: bytes) -> Item:
        async with self._changing(self._shown(base)):
            self._limits.check_content(content)
            return await self._remote.update(base, content)

    async def rename(self, base: Item, path: str) -> Item:
        async with self._changing(self._shown(base), path):
            return await self._remote.rename(base, path)

    async def delete(self, base: Item) -> None:
        async with self._changing(self._shown(base)):
            await self._remote.delete(base)

    def _shown(self, item: Item) -> str:
        return self._remote.index.shown_path(item.path)

    @asynccontextmanager
    async def _changing(self, *changed: str) -> AsyncIterator[None]:
        self._limits.check_writable()
        async with self._locks.paths(*changed):
            yield
            for path in changed:
                self._tree.reconcile(path)
                self._tree.keep_if_emptied(paths.parent(path))
