"""What every action works with: its surroundings, the shape of requests, times and page tokens."""

import base64
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar

import msgspec

from agent_memory_fuse.local.refusals import ApiError, Code, require
from agent_memory_fuse.model.items import MAX_FILE_SIZE, MAX_FILES, Dialect
from agent_memory_fuse.model.scope import MAX_FIELD_BYTES

T = TypeVar("T")
Place = TypeVar("Place", str, int)
Reply = dict[str, Any]
Text = Annotated[str, msgspec.Meta(min_length=1)]
Time = Annotated[datetime, msgspec.Meta(tz=True)]
Limit = Annotated[int, msgspec.Meta(ge=1)]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True, slots=True)
class Limits:
    max_files: int = MAX_FILES
    max_file_size: int = MAX_FILE_SIZE

    @property
    def max_request_size(self) -> int:
        """Room for a file whose every byte is escaped, or a conversation full of metadata."""
        return 6 * self.max_file_size + 2 * 2**20


@dataclass(slots=True)
class Call:
    """One request's transaction, and the service that it came to."""

    sql: sqlite3.Connection
    dialect: Dialect
    limits: Limits
    now: int


class Body(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """Part of a request. Defaults aren't checked, so `x: Text = ""` may be absent but not empty."""


class WireScope(Body):
    app_id: Text
    tenant_id: Text
    agent_id: Text
    run_id: Text

    def __post_init__(self) -> None:
        self.check_fields(msgspec.structs.astuple(self))

    @staticmethod
    def check_fields(fields: Iterable[str]) -> None:
        for field in fields:
            require(
                len(field.encode()) <= MAX_FIELD_BYTES and {"/", "\0", "*"}.isdisjoint(field),
                f"a scope field has at most {MAX_FIELD_BYTES} bytes, and no slash, NUL or wildcard",
            )


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def moment(count: int) -> datetime:
    return _EPOCH + count * _MICROSECOND


def without_absent(fields: Reply) -> Reply:
    return {name: value for name, value in fields.items() if value is not None}


class Pager:
    """One page of a listing. Its token says where to go on, and suits no other `query`."""

    def __init__(self, limit: int, token: str, *query: object, usual: int = 20, most: int = 100):
        """`limit` and `token` are the request's, and empty if it has none."""
        require(limit <= most, f"limit is at most {most} for this listing")
        self._size = limit or min(usual, most)
        self.row_count = self._size + 1  # The last tells where the next page starts.
        self._token = token
        self._query = zlib.crc32(msgspec.json.encode(query))

    def start(self, first: Place) -> Place:
        if not self._token:
            return first
        with suppress(ValueError):
            text = base64.urlsafe_b64decode(self._token)
            query, place = msgspec.json.decode(text, type=tuple[int, str | int])
            if query == self._query and isinstance(place, type(first)):
                return place
        raise ApiError(Code.VALIDATION_ERROR, "nextToken did not come from this query")

    def reply(
        self, field: str, rows: list[T], describe: Callable[[T], Reply], place: Callable[[T], Place]
    ) -> Reply:
        reply: Reply = {field: [describe(row) for row in rows[: self._size]]}
        if len(rows) > self._size:
            text = msgspec.json.encode((self._query, place(rows[-1])))
            reply["nextToken"] = base64.urlsafe_b64encode(text).decode()
        return reply
