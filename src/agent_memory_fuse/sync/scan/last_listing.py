"""Sparing an idle watch its listings, for as long as history shows nothing new."""

from collections.abc import Mapping
from contextlib import suppress

import trio

from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Dialect, Item, Version

# History may be late or leave a change out, so no listing serves for longer.
LISTING_LASTS = 300.0
_HISTORY_WAITS = 5.0
_ONE_PAGE = 100


class LastListing:
    """It can show that there is nothing to do. No step is ever carried out on its word."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._items: Mapping[str, Item] | None = None
        self._expires_at = self._asks_again_at = NEVER
        self._is_long = False
        self._newest: list[Version] = []
        self._is_quiet = False

    async def recall(self) -> dict[str, Item] | None:
        """None if the scope must be listed."""
        before, self._newest = self._newest, await self._newest_versions()
        self._is_quiet = bool(before) and before == self._newest
        if self._items is not None and self._is_quiet and trio.current_time() < self._expires_at:
            return dict(self._items)
        self._items = None
        return None

    def keep(self, items: Mapping[str, Item]) -> None:
        """Not one from just after a change, which a listing may show later than history does."""
        self._items = dict(items) if self._is_quiet else None
        self._expires_at = trio.current_time() + LISTING_LASTS
        self._is_long = len(items) > _ONE_PAGE

    def forget(self) -> None:
        self._items, self._is_quiet = None, False

    async def _newest_versions(self) -> list[Version]:
        """Empty if history can't tell, or costs as much as the listing."""
        store, now = self._remote.store, trio.current_time()
        has_history = store.dialect is Dialect.CURRENT and not self._remote.generated
        if not (has_history and self._is_long) or now < self._asks_again_at:
            return []
        versions = []
        with trio.move_on_after(_HISTORY_WAITS), suppress(StoreError):
            versions = (await store.list_versions()).versions
        if not versions:
            self._asks_again_at = now + LISTING_LASTS
        return versions
