"""Remembers the ids of legacy items: once one is deleted, nothing else leads to its history."""

from datetime import datetime

from cachetools import LRUCache

from agent_memory_fuse.model.items import Dialect, Item, Operation, Page, Version, VersionPage
from agent_memory_fuse.model.store import Store

MAX_REMEMBERED = 5000


class SeenIdsStore:
    """A Store that passes every call on, and notes which items it has seen."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen = LRUCache[str, None](MAX_REMEMBERED)

    @property
    def item_ids(self) -> list[str]:
        return list(self._seen)

    @property
    def dialect(self) -> Dialect | None:
        return self._store.dialect

    @property
    def throttled_at(self) -> float:
        return self._store.throttled_at

    async def now(self) -> datetime:
        return await self._store.now()

    async def list_page(
        self,
        folder: str,
        *,
        token: str | None = None,
        shallow: bool = False,
        with_content: bool = False,
        limit: int | None = None,
    ) -> Page:
        page = await self._store.list_page(
            folder, token=token, shallow=shallow, with_content=with_content, limit=limit
        )
        for item in page.items:
            self._note(item)
        return page

    async def get(self, path: str, *, with_content: bool) -> Item | None:
        item = await self._store.get(path, with_content=with_content)
        return item and self._note(item)

    async def create(self, path: str, content: bytes, *, again: bool = False) -> Item:
        return self._note(await self._store.create(path, content, again=again))

    async def update(self, base: Item, content: bytes, *, again: bool = False) -> Item:
        return await self._store.update(base, content, again=again)

    async def rename(self, base: Item, path: str) -> Item:
        return await self._store.rename(base, path)

    async def delete(self, base: Item) -> None:
        await self._store.delete(self._note(base))

    async def probe_write(self, *, creating: bool) -> None:
        await self._store.probe_write(creating=creating)

    async def list_versions(
        self,
        *,
        item_id: str | None = None,
        session: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        operation: Operation | None = None,
        token: str | None = None,
    ) -> VersionPage:
        return await self._store.list_versions(
            item_id=item_id,
            session=session,
            since=since,
            until=until,
            operation=operation,
            token=token,
        )

    async def version_content(self, version: Version) -> bytes | None:
        return await self._store.version_content(version)

    async def redact(self, version: Version) -> None:
        await self._store.redact(version)

    def _note(self, item: Item) -> Item:
        if self._store.dialect is not Dialect.CURRENT:
            self._seen[item.id] = None
        return item
