"""Ranges of scopes, which only `current` takes."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from agent_memory_fuse.client.http.channel import Channel, Fields, Request
from agent_memory_fuse.client.reader import scope_fields
from agent_memory_fuse.client.wire.paging import Cursor
from agent_memory_fuse.client.wire.replies import Id, decode
from agent_memory_fuse.model.scope import Scope, ScopeRange


class _Scope(msgspec.Struct, rename="camel"):
    app_id: Id
    tenant_id: Id
    agent_id: Id
    run_id: Id


class _Entry(msgspec.Struct):
    scope: _Scope


class _Listing(msgspec.Struct, rename="camel"):
    items: list[_Entry] | None = None
    versions: list[_Entry] | None = None
    next_token: str | None = None


class _Begun(msgspec.Struct, rename="camel"):
    task_id: Id


class Ranges:
    """Of one store. Every method raises StoreError."""

    def __init__(self, channel: Channel, store: str) -> None:
        self._channel = channel
        self._store = store

    async def in_use(
        self,
        scopes: ScopeRange,
        on_page: Callable[[int], Awaitable[object]] | None = None,
        *,
        first: bool = False,
    ) -> set[Scope]:
        """Those with a file or a version. It may stop at the `first`. `on_page` gets a count."""
        found: set[Scope] = set()
        count = 0
        for action in "ListItems", "ListItemVersions":
            cursor: Cursor | None = Cursor(self._address(scopes) | {"limit": 100})
            while cursor and not (first and found):
                request = Request(action, cursor.fields, partial(decode, _Listing))
                page = await self._channel.read(request)
                entries = page.items or page.versions or ()
                found.update(Scope(*msgspec.structs.astuple(entry.scope)) for entry in entries)
                if on_page:
                    await on_page(count := count + len(entries))
                cursor = cursor.advance(page.next_token)
        return found

    async def delete(self, scopes: ScopeRange) -> None:
        """For the gate alone. To repeat it deletes nothing else, so it is retried like a read."""
        fields = self._address(scopes) | {"deleteVersions": True}
        await self._channel.read(Request("DeleteItem", fields, partial(decode, _Begun)))

    def _address(self, scopes: ScopeRange) -> Fields:
        return {"type": "memoryfile", "memoryStoreName": self._store, "scope": scope_fields(scopes)}
