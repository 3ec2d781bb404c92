"""A place in a listing: the query that began it, the service's token and a watch for loops."""

from typing import Self

import msgspec

from agent_memory_fuse.client.http.channel import Fields
from agent_memory_fuse.model.errors import Reason, StoreError


class Cursor(msgspec.Struct, frozen=True):
    """Finds a loop in constant space, as Brent does: by a landmark moved at each power of two."""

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
