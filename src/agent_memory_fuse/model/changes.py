"""The one value that describes an intended write. No I/O."""

from datetime import UTC, datetime
from enum import Enum, auto
from typing import Protocol, Self

import msgspec

from agent_memory_fuse.model.items import Item, sha256


class Process(Protocol):
    has_ended: bool

    @property
    def lineage(self) -> tuple["Process", ...]:
        """Itself and its ancestors, nearest first."""


class WriteKind(Enum):
    CREATE = auto()  # the name must be free
    REPLACE = auto()
    APPEND = auto()  # goes on the end of the newest version, whichever that is


class Base(msgspec.Struct, frozen=True):
    """The version that a write builds on."""

    sha256: str | None  # None if there was no file
    content: bytes | None = None  # where it is known
    item: Item | None = None  # the precondition of an exact write

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(sha256(content), content)


class Merge(msgspec.Struct, frozen=True):
    """The other two texts that went into a merged save."""

    original: bytes
    theirs: bytes


class Attempt(msgspec.Struct, frozen=True):
    """A write as it was sent, so that an open outcome can be settled later."""

    base: Item | None
    content: bytes
    own_text: bytes  # the part of `content` that is the writer's: its text, or its append
    merged_from: Base | None = None  # what `own_text` was an edit of, if that is not `base`
    merge: Merge | None = None
    began: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))


class Write(msgspec.Struct):
    """Save it again after a failure, and it still lands at most once."""

    path: str
    content: bytes  # of an append, only the bytes to add
    kind: WriteKind = WriteKind.REPLACE
    base: Base | None = None  # None: whatever is there, if the read guard allows
    process: Process | None = None  # the writer, where it is known
    exact: bool = False  # a command's: one try on `base.item`, and someone else's to the guard
    held_before: bool = False  # an exact create of a path that the scope once had: any name goes
    kept_elsewhere: bool = False  # a failure loses nothing, so it needs no recovery copy
    expected: Base | None = None  # with no base: what it was to replace, for its recovery copy
    incomplete: bool = False  # the writer was cut off, so this may be only the start of its text
    unsettled: Attempt | None = None
    landed: Attempt | None = None  # the latest try that was stored
    landed_merge: Attempt | None = None  # the same, if it was merged, kept for a further save
    copies: list[str] = []  # its ids in recovery, oldest first
