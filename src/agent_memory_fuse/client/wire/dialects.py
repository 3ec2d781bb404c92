"""Which dialect the service speaks."""

from collections.abc import Iterable

from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Item


class Detector:
    """Learns the dialect from items, and holds a forced one against them."""

    def __init__(self, forced: Dialect | None) -> None:
        self._forced = forced
        self._seen: Dialect | None = None

    @property
    def dialect(self) -> Dialect | None:
        return self._forced or self._seen

    @property
    def has_seen(self) -> bool:
        return self._seen is not None

    def learn(self, item: Item) -> None:
        """From the reply to a Get, Add or Update, which decides both ways.

        A version id proves `current` for good, even if it comes late: services get upgraded.
        """
        if self._seen is not Dialect.CURRENT:
            self._seen = Dialect.CURRENT if item.version_id else Dialect.LEGACY

    def learn_from_listed(self, items: Iterable[Item]) -> None:
        """An entry may lack its version id in either dialect, so only one that is there counts."""
        if any(item.version_id for item in items):
            self._seen = Dialect.CURRENT

    def check(self) -> None:
        if self._forced and self._seen and self._forced is not self._seen:
            raise StoreError(
                Reason.VALIDATION_FAILED,
                f"--protocol {self._forced} was given, but the service speaks {self._seen}; "
                "use --protocol auto",
            )

    def can_guard(self, base: Item) -> bool:
        """Whether `base` says enough to guard a write, and to find the write in history."""
        self.learn_from_listed([base])
        self.check()
        return bool(base.version_id or (self._seen is Dialect.LEGACY and base.seq))
