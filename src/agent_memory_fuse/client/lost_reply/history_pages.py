"""Going through a history listing within one call."""

from typing import Self

from agent_memory_fuse.client.http.channel import Fields
from agent_memory_fuse.client.http.retry import Retry
from agent_memory_fuse.client.reader import Reader, history_cursor
from agent_memory_fuse.client.wire import replies
from agent_memory_fuse.client.wire.paging import Cursor
from agent_memory_fuse.model.errors import Reason, StoreError


class HistoryPages:
    """The pages of a history listing. It is no generator, so it can be left half-way."""

    def __init__(self, reader: Reader, query: Fields, retry: Retry) -> None:
        self._reader = reader
        self._cursor: Cursor | None = history_cursor(query)
        self._retry = retry

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[replies.WireVersion]:
        if self._cursor is None:
            raise StopAsyncIteration
        try:
            records, self._cursor = await self._reader.history_page(self._cursor, self._retry)
        except StoreError as error:
            if error.reason is Reason.VALIDATION_FAILED:
                raise StopAsyncIteration from None  # The answer for files that have no history.
            raise
        return records
