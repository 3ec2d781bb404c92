"""The stores of one instance, and which scopes they hold."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import msgspec

from agent_memory_fuse.client.http.channel import Channel, Fields, Request
from agent_memory_fuse.client.wire.paging import Listing, Pages
from agent_memory_fuse.client.wire.replies import decode
from agent_memory_fuse.client.wire.requests import COMMON_PAGE_SIZE, in_scope, on_items
from agent_memory_fuse.model.conversations import StoreInfo
from agent_memory_fuse.model.scope import Scope, ScopeRange

T = TypeVar("T")


class _WireScope(msgspec.Struct, rename="camel"):
    app_id: str | None = None
    tenant_id: str | None = None
    agent_id: str | None = None
    run_id: str | None = None

    def whole(self) -> Scope | None:
        fields = msgspec.structs.astuple(self)
        return Scope(*fields) if all(fields) else None


class _InRange(msgspec.Struct):
    scope: _WireScope

    def __post_init__(self) -> None:
        if not self.scope.whole():
            raise ValueError("an entry doesn't name its scope")


class _Stores(Listing[StoreInfo | str]):
    entries: list[StoreInfo | str] | None = msgspec.field(name="stores")


class _Scopes(Listing[_WireScope]):
    entries: list[_WireScope] | None = msgspec.field(name="scopes")


class _Items(Listing[_InRange]):
    entries: list[_InRange] | None = msgspec.field(name="items", default=None)


class _Versions(Listing[_InRange]):
    entries: list[_InRange] | None = msgspec.field(name="versions", default=None)


@dataclass(frozen=True, slots=True)
class Stores:
    """Every method raises StoreError."""

    channel: Channel

    async def create(self, store: StoreInfo) -> None:
        """After an error with `outcome_open`, the store may exist."""
        fields = {name: value or None for name, value in msgspec.to_builtins(store).items()}
        await self.channel.send_at_most_once(Request("CreateMemoryStore", fields, lambda _: None))

    async def get(self, name: str) -> StoreInfo:
        return await self._read("GetMemoryStore", {"memoryStoreName": name}, StoreInfo)

    async def list_all(self) -> list[StoreInfo]:
        pages = self._pages("ListMemoryStores", {}, _Stores)
        return [StoreInfo(s) if isinstance(s, str) else s async for page in pages for s in page]

    async def scopes(self, store: str) -> list[Scope]:
        """Those with all four fields. The service also lists wider ones, which can't be mounted."""
        query = in_scope(store, Scope("*", "*", "*", "*")) | {"limit": COMMON_PAGE_SIZE}
        pages = self._pages("ListMemoryStoreScopes", query, _Scopes)
        return [scope async for page in pages for listed in page if (scope := listed.whole())]

    async def scopes_in_use(
        self,
        store: str,
        scopes: ScopeRange,
        on_page: Callable[[int], Awaitable[object]] | None = None,
        *,
        first: bool = False,
    ) -> set[Scope]:
        """Those of a range with a file or a version, which only `current` can tell.

        It may stop at the `first`. `on_page` gets a count.
        """
        query = on_items(store, scopes) | {"limit": COMMON_PAGE_SIZE}
        found: set[Scope] = set()
        count = 0
        for action, shape in ("ListItems", _Items), ("ListItemVersions", _Versions):
            async for page in self._pages(action, query, shape):
                found.update(filter(None, (entry.scope.whole() for entry in page)))
                if on_page:
                    await on_page(count := count + len(page))
                if first and found:
                    return found
        return found

    def _pages(self, action: str, query: Fields, shape: type[Listing[T]]) -> Pages[T]:
        return Pages(query, lambda cursor: self._read(action, cursor.fields, shape))

    async def _read(self, action: str, fields: Fields, shape: type[T]) -> T:
        return await self.channel.read(Request(action, fields, partial(decode, shape)))
