"""Which dialect the service speaks, and what a module for one provides."""

from collections.abc import AsyncIterable, Iterable
from datetime import datetime
from typing import Protocol

from agent_memory_fuse.client import current, legacy
from agent_memory_fuse.client.channel import Fields
from agent_memory_fuse.client.wire import WireVersion
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Item, Version


class Grammar(Protocol):
    """The fields of each request that differ by dialect, and what its guard means."""

    def list_items(self, *, shallow: bool, with_content: bool) -> Fields: ...

    def get_item(self, *, with_content: bool) -> Fields: ...

    def list_versions(
        self, session: str | None, since: datetime | None, until: datetime | None
    ) -> Fields: ...

    def name_version(self, version: Version, *, with_content: bool) -> Fields: ...

    def name_item(self, item: Item) -> Fields: ...

    def guard(self, base: Item) -> Fields: ...

    def rename_to(self, path: str) -> Fields: ...

    def guard_holds(self, base: Item, live: Item) -> bool: ...

    async def successors(
        self, base: Item, live: Item | None, history: AsyncIterable[list[WireVersion]]
    ) -> tuple[list[WireVersion], bool]: ...


GRAMMARS: dict[Dialect, Grammar] = {Dialect.CURRENT: current, Dialect.LEGACY: legacy}


def dialect_of(item: Item) -> Dialect:
    return Dialect.LEGACY if item.version_id is None else Dialect.CURRENT


class Detector:
    """Learns the dialect from items, and holds a forced one against them."""

    def __init__(self, forced: Dialect | None) -> None:
        self._forced = forced
        self._seen: Dialect | None = None

    @property
    def dialect(self) -> Dialect | None:
        return self._forced or self._seen

    @property
    def grammar(self) -> Grammar | None:
        return GRAMMARS[self.dialect] if self.dialect else None

    def learn(self, items: Iterable[Item]) -> None:
        """A version id proves `current` for good, even if it comes late: services get upgraded."""
        for item in items:
            if self._seen is Dialect.CURRENT:
                return
            self._seen = dialect_of(item)

    def check(self) -> None:
        if self._forced and self._seen and self._forced is not self._seen:
            raise StoreError(
                Reason.VALIDATION_FAILED,
                f"--protocol {self._forced} was given, but the service speaks {self._seen}; "
                "use --protocol auto",
            )

    def grammar_to_guard(self, base: Item) -> Grammar:
        """Raises StoreError rather than risk a guard that the service would ignore."""
        self.learn([base])
        self.check()
        if dialect_of(base) is not self.dialect:
            message = "the service gave this file no version id, so a write cannot be guarded"
            raise StoreError(Reason.STALE_VERSION, message)
        return GRAMMARS[dialect_of(base)]
