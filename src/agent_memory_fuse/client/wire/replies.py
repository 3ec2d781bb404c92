"""Replies about items and versions, in either dialect. Whatever is wrong raises ValueError."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Literal, TypeVar

import msgspec

from agent_memory_fuse.client.wire.paging import Listing
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Item, Operation, Version, sha256

T = TypeVar("T")
Id = Annotated[str, msgspec.Meta(min_length=1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
FileType = Literal["memoryfile"]

_EMPTY_SHA256 = sha256(b"")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS = re.compile(r"\.\d{6}(\d{1,3})")


def decode(shape: type[T], body: bytearray) -> T:
    return msgspec.json.decode(body, type=shape)


def nanoseconds(text: str) -> int:
    """An RFC 3339 time, counted from the epoch."""
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError("a time has no zone")
    rest = _NANOSECONDS.search(text)
    return (moment - _EPOCH) // _MICROSECOND * 1000 + (int(rest[1].ljust(3, "0")) if rest else 0)


def checked_path(path: str) -> str:
    if not paths.is_well_formed(path):
        raise ValueError(f"the path {path!r} is malformed")
    return path


class _Stored(msgspec.Struct, kw_only=True, rename="camel", gc=False):
    """What items and versions share."""

    content_sha256: str | None = None
    content_size_bytes: Count | None = None
    content: str | None = None
    content_base64: bytes | None = None

    @property
    def sha256(self) -> str | None:
        return self.content_sha256.lower() if self.content_sha256 else None

    def checked_content(self) -> bytes | None:
        """None if the reply has none. Only the hash can say that a file is empty."""
        content = self.content.encode() if self.content else self.content_base64
        if not content:
            return b"" if self.sha256 == _EMPTY_SHA256 else None
        if self.sha256 is not None and sha256(content) != self.sha256:
            raise ValueError("the content does not match its SHA-256 hash")
        return content


class Entry(_Stored, kw_only=True, gc=False):
    """An item, or in a shallow listing a folder."""

    path: str
    type: Literal["memoryfile", "memoryfile_prefix"] = "memoryfile"
    item_id: str | None = None
    latest_seq: Count | None = None
    latest_version_id: str | None = None
    created_at: str | None = None
    updated_at: str | None = None

    @property
    def is_folder(self) -> bool:
        return self.type == "memoryfile_prefix"

    def to_item(self, *, with_content: bool) -> Item:
        digest = self.sha256
        if self.is_folder or not (self.item_id and digest):
            raise ValueError(f"{self.path!r} is not a file with an id and a hash")
        content = self.checked_content() if with_content else None
        return Item(
            id=self.item_id,
            path=checked_path(self.path),
            sha256=digest,
            size=(self.content_size_bytes or 0) if content is None else len(content),
            seq=self.latest_seq or None,
            version_id=self.latest_version_id or None,
            updated_ns=nanoseconds(self.updated_at) if self.updated_at else None,
            content=content,
        )


class ItemListing(Listing[Entry]):
    entries: list[Entry] | None = msgspec.field(name="items")
    type: FileType = "memoryfile"
    read_only: bool = False


class Deletion(msgspec.Struct):
    type: FileType
    deleted: bool = True


class Begun(msgspec.Struct, rename="camel"):
    task_id: Id


class _Actor(msgspec.Struct, rename="camel", gc=False):
    actor_type: str | None = None
    actor_id: str | None = None


class WireVersion(_Stored, kw_only=True, eq=False, dict=True, gc=True):
    """A version, with the exact time and the kind of author that settling a write needs."""

    version_id: Id
    item_id: Id
    operation: Operation
    created_at: str
    path: str | None = None
    version_seq: Count | None = None
    session_id: str | None = None
    created_by: _Actor | None = None
    redacted: bool = False

    def __post_init__(self) -> None:
        nanoseconds(self.created_at)
        self.path = checked_path(self.path) if self.path else None

    @cached_property
    def created_ns(self) -> int:
        return nanoseconds(self.created_at)

    @property
    def session(self) -> str | None:
        """The session that wrote this, if the service names one."""
        actor = self.created_by
        by_session = actor and actor.actor_type == "session"
        return (actor.actor_id if actor and by_session else self.session_id) or None

    def is_of(self, item: Item) -> bool:
        """Whether this is the very version that `item` describes."""
        if item.version_id:
            return self.version_id == item.version_id
        return item.seq is not None and (self.item_id, self.version_seq) == (item.id, item.seq)

    def to_version(self) -> Version:
        actor = self.created_by
        other = f"{actor.actor_type}:{actor.actor_id}" if actor and actor.actor_id else None
        return Version(
            id=self.version_id,
            item_id=self.item_id,
            operation=self.operation,
            created_at=datetime.fromisoformat(self.created_at),
            author=self.session or other,
            path=self.path,
            sha256=self.sha256,
            size=self.content_size_bytes or (0 if self.sha256 else None),
            seq=self.version_seq,
            redacted=self.redacted,
        )


def contents_of(records: list[WireVersion]) -> dict[str, bytes]:
    """One that is missing or wrong is left out, so that the caller asks for it alone."""
    contents = {}
    for record in records:
        with suppress(ValueError):
            if not record.redacted and (content := record.checked_content()) is not None:
                contents[record.version_id] = content
    return contents


class History(Listing[WireVersion]):
    entries: list[WireVersion] | None = msgspec.field(name="versions")
    type: FileType = "memoryfile"


class _Envelope(msgspec.Struct):
    version: WireVersion | None = None


def decode_record(body: bytearray) -> WireVersion:
    """A reply about one version. Whether it is wrapped is not documented."""
    return decode(_Envelope, body).version or decode(WireVersion, body)
