"""The changes that can be made to a scope. Paths are shown paths. No I/O."""

from collections.abc import Callable
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Self

import msgspec

from agent_memory_fuse.model.items import Item, Version, sha256
from agent_memory_fuse.model.scope import ScopeRange


class WriteKind(Enum):
    CREATE = auto()  # the name must be free
    REPLACE = auto()
    APPEND = auto()  # goes on the end of the newest version, whichever that is


class Base(msgspec.Struct, frozen=True):
    """The version that a write builds on."""

    sha256: str | None  # None if there was no file
    content: bytes | None = None  # where it is known
    item_id: str | None = None  # whose history has it, where that is known

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(sha256(content), content)


# It matches no version, and nothing merges on it.
UNKNOWN_TEXT = Base("unknown")


class Exact(Base, frozen=True):
    """The base of a command's change, which gets one try on this very item, or on a free name."""

    item: Item | None = None

    @classmethod
    def at(cls, item: Item | None) -> Self:
        return cls(item.sha256, None, item.id, item) if item else cls(None)


class NewName(Enum):
    """What is known of the path to which a change may bring a file."""

    UNKNOWN = auto()  # so the service is asked what is in its way
    LISTED = auto()  # its surroundings have just been looked up
    HELD = auto()  # the scope has held it, as it is or in a folder that is being moved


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
    """A put, edit or append. Apply it again after a failure, and it still lands at most once."""

    path: str
    content: bytes  # of an append, only the bytes to add
    kind: WriteKind = WriteKind.REPLACE
    base: Base | None = None  # None: whatever is there
    name: NewName = NewName.UNKNOWN
    edit: Callable[[bytes], bytes] | None = None  # makes the content from the newest text
    is_only_copy: bool = False  # so a failure puts the bytes in recovery
    is_unheard: bool = False  # its writer wouldn't learn of a refusal, so its edit is spliced in
    is_sequel: bool = False  # `base` may be only the start of its text, flushed in mid-stream
    expected: Base | None = None  # with no base: what it was to replace, for its recovery copy
    incomplete: bool = False  # the writer was cut off, so this may be only the start of its text
    unsettled: Attempt | None = None
    landed: Attempt | None = None  # the latest try that was stored
    landed_merge: Attempt | None = None  # the same, if it was merged, kept for a further save
    copies: list[str] = []  # its ids in recovery, oldest first


class Move(msgspec.Struct, frozen=True):
    """To a free name. The file keeps its history."""

    path: str
    to: str
    base: Base | None = None
    name: NewName = NewName.UNKNOWN


class Delete(msgspec.Struct, frozen=True):
    path: str
    base: Base | None = None


class Redact(msgspec.Struct, frozen=True):
    version: Version
    more_follow: bool = False  # of the same secret, so a database is rewritten only after the last


class EraseRange(msgspec.Struct, frozen=True):
    """Every file and all history of these scopes. The service may go on in the background."""

    scopes: ScopeRange


FileChange = Write | Move | Delete
Change = FileChange | Redact | EraseRange
