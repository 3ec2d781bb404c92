"""What the rest of the program knows of the service."""

from collections.abc import Callable, Collection
from datetime import datetime
from typing import Protocol

from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Dialect, Item, Operation, Page, Version, VersionPage
from agent_memory_fuse.model.scope import ScopeRange

# No read takes longer, in seconds. It allows for three of the service's slowest replies.
LONGEST_READ = 100.0


class Denial(StoreError):
    """The service won't take this kind of write, whatever its file."""

    def __init__(self, refusal: StoreError, stands: Callable[[], bool]) -> None:
        super().__init__(refusal.reason, refusal.message)
        vars(self).update(vars(refusal))
        self.stands = stands  # until the credential is replaced, or readmitted after a lockout


class Store(Protocol):
    """One scope of one store to read, addressed by stored paths.

    Every call retries what is retryable and settles open outcomes by itself. It raises nothing but
    StoreError, and does so before the caller's trio deadline rather than be cancelled by it.
    A store that doesn't exist raises STORE_NOT_FOUND, and never passes for a missing file.
    """

    @property
    def dialect(self) -> Dialect | None:
        """None until an item has been seen."""

    @property
    def throttled_at(self) -> float:
        """When, on trio's clock, a request was last throttled. Minus infinity if never."""

    @property
    def seen_ids(self) -> Collection[str]:
        """Of `legacy` items: once one is deleted, nothing else leads to its history."""

    async def now(self) -> datetime:
        """The time on the service's clock, which is the one that dates items and versions."""

    async def list_page(
        self,
        folder: str,
        *,
        token: str | None = None,
        shallow: bool = False,
        with_content: bool = False,
        limit: int | None = None,
    ) -> Page:
        """A page of what lies in `folder`, as large as allowed unless `limit` is smaller.

        `shallow` and `with_content` are wishes, which not every dialect can grant. A token is
        replayed with the query that began its listing, and one that loops raises StoreError.
        """

    async def get(self, path: str, *, with_content: bool) -> Item | None:
        """None if there is no such file. Content is checked against its hash."""

    async def list_versions(
        self,
        *,
        item_id: str | None = None,
        session: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        operation: Operation | None = None,
        with_content: bool = False,
        token: str | None = None,
    ) -> VersionPage:
        """A page of history, newest first in the current dialect, also where times tie.

        It may be short or empty and still have a token, and a write may take a while to show.
        The legacy dialect needs `item_id`, ignores `session` and the times, and promises no order.
        Only `current` grants `with_content`.
        """

    async def version_content(self, version: Version) -> bytes | None:
        """None if the version is redacted, purged or has no content."""


class WritableStore(Store, Protocol):
    """For the gate alone. Each write applies exactly once or raises StoreError.

    Any item that a store has given can be a `base`, however little its listing said.
    A write whose `base` was changed, moved or deleted by someone else raises STALE_VERSION.
    One whose destination is taken raises ALREADY_EXISTS, and one that isn't allowed a Denial.
    The item returned is the version that the write made, even if another writer has built on it
    since, and has no content.
    """

    @property
    def writes_at_once(self) -> int:
        """How many to keep under way, for a caller that has many. It follows the service."""

    async def create(self, path: str, content: bytes, *, again: bool = False) -> Item:
        """`again` says that this very write was tried before, and its outcome left open."""

    async def update(self, base: Item, content: bytes, *, again: bool = False) -> Item:
        """`again` is as for `create`."""

    async def rename(self, base: Item, path: str) -> Item: ...

    async def delete(self, base: Item) -> None: ...

    async def redact(self, version: Version, more_follow: bool = False) -> None: ...

    async def erase_range(self, scopes: ScopeRange) -> None: ...
