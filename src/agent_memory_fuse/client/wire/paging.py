"""Going through a listing, page by page."""

from collections.abc import Awaitable, Callable
from typing import Generic, Self, TypeVar

import msgspec

from agent_memory_fuse.client.http.channel import Fields
from agent_memory_fuse.model.errors import Reason, StoreError

T = TypeVar("T")


class Listing(msgspec.Struct, Generic[T], rename="camel"):
    """One page. A subclass says what its `entries` are called on the wire."""

    entries: list[T] | None
    next_token: str | None = None


class Cursor(msgspec.Struct, frozen=True):
    """A place in a listing: the query that began it, and the service's token.

    It finds a loop in constant space, as Brent does: by a landmark moved at each power of two.
    """

    query: Fields
    token: str | None = None
    landmark: str | None = None
    pages: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls)

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def fields(self) -> Fields:
        return self.query | {"nextToken": self.token}

    def advance(self, token: str | None) -> "Cursor | None":
        """The next place, or None at the end."""
        if not token:
            return None
        if token in (self.token, self.landmark):
            raise StoreError(Reason.UNKNOWN, "the service's listing loops: a nextToken came twice")
        pages = self.pages + 1
        return Cursor(self.query, token, token if pages.bit_count() == 1 else self.landmark, pages)


class Pages(Generic[T]):
    """The entries of each page in turn. It is no generator, so it can be left half-way."""

    def __init__(self, query: Fields, fetch: Callable[[Cursor], Awaitable[Listing[T]]]) -> None:
        self._cursor: Cursor | None = Cursor(query)
        self._fetch = fetch

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[T]:
        if self._cursor is None:
            raise StopAsyncIteration
        page = await self._fetch(self._cursor)
        self._cursor = self._cursor.advance(page.next_token)
        return page.entries or []
