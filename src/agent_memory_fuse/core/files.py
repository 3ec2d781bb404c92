"""A file's state, its unsaved bytes, and the handles open on it."""

import os
import time
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NewType

from agent_memory_fuse.core.recovery import Copy
from agent_memory_fuse.model.items import Item, sha256

Inode = NewType("Inode", int)
HandleId = NewType("HandleId", int)


class State(Enum):
    """A STORED file has no draft, an UNLINKED one may have, and any other has."""

    STORED = auto()  # shows a version that the service has, or once had
    PENDING = auto()  # waits for a flush, fsync or release
    SAVING = auto()  # a commit is under way
    FAILED = auto()  # its commit failed: a handle may try again, else it reverts at release
    TEMPORARY = auto()  # lives in this mount alone, and is stored only if it stays
    SCRATCH = auto()  # a lock or swap file: lives in this mount alone, however long it stays
    UNLINKED = auto()  # has no name, and is never stored again

    @property
    def is_side_file(self) -> bool:
        return self in (State.TEMPORARY, State.SCRATCH)

    @property
    def is_unsaved(self) -> bool:
        return self in (State.PENDING, State.SAVING, State.FAILED)


class Stake(Enum):
    """What a handle has put into its file's draft."""

    NONE = auto()
    TRUNCATED = auto()  # or created it: a shell flushes before it writes, so this waits for release
    WROTE = auto()


@dataclass(frozen=True, slots=True)
class Attempt:
    """A write as it was sent, so that an open outcome can be settled later."""

    base: Item | None
    content: bytes
    draft: bytes  # differs from `content` where an append was merged


@dataclass(slots=True)
class Draft:
    """A file's bytes as the handles in this mount have left them."""

    data: bytearray
    mtime_ns: int
    appended_at: int | None = None  # while only O_APPEND has written: where those bytes begin
    exclusive: bool = False  # created with O_EXCL
    refused: bool = False  # a temporary file that outstayed its wait and could not be stored
    unsettled: Attempt | None = None
    copies: dict[str, Copy | None] = field(default_factory=dict)  # in recovery, by their hash

    @property
    def unsaved(self) -> bytes:
        return bytes(self.data[self.appended_at or 0 :])

    def write(self, offset: int, chunk: bytes) -> None:
        self.data.extend(bytes(max(0, offset - len(self.data))))
        self.data[offset : offset + len(chunk)] = chunk
        self._touch()

    def resize(self, size: int) -> None:
        self.data[size:] = bytes(max(0, size - len(self.data)))
        self.appended_at = None
        self._touch()

    def _touch(self) -> None:
        self.mtime_ns = max(time.time_ns(), self.mtime_ns + 1)


@dataclass(slots=True, eq=False)
class File:
    """One inode. Only this mount's own writes ever change its bytes.

    Another writer's version gets another File, so the kernel's pages and attributes for an inode
    can't go stale, and a reader keeps the version that it opened.
    """

    inode: Inode
    path: str
    base_sha256: str | None  # of the version under the draft; None if it was never stored
    base_size: int
    base_mtime_ns: int
    state: State = State.STORED
    base: bytes | None = None  # that version's bytes, held while the file is open or has a draft
    draft: Draft | None = None
    handles: list["Handle"] = field(default_factory=list)
    pages_stale: bool = False  # the kernel may hold pages of a draft that was dropped

    @property
    def is_local(self) -> bool:
        """Whether the service knows nothing of it."""
        return self.base_sha256 is None

    @property
    def content(self) -> bytes | bytearray:
        content = self.draft.data if self.draft else self.base
        assert content is not None, "a file's bytes are loaded before it is opened"
        return content

    @property
    def size(self) -> int:
        return len(self.draft.data) if self.draft else self.base_size

    @property
    def mtime_ns(self) -> int:
        return self.draft.mtime_ns if self.draft else self.base_mtime_ns

    def set_mtime(self, mtime_ns: int) -> None:
        if self.draft:
            self.draft.mtime_ns = mtime_ns
        else:
            self.base_mtime_ns = mtime_ns

    @property
    def stakeholders(self) -> list["Handle"]:
        return [handle for handle in self.handles if handle.stake is not Stake.NONE]

    def edit(self) -> Draft:
        """The draft, begun from the stored bytes if there is none."""
        if self.draft is None:
            self.draft = Draft(bytearray(self.content), self.mtime_ns, appended_at=self.size)
        if self.state in (State.STORED, State.FAILED):
            self.state = State.PENDING
        return self.draft

    def rebase(self, content: bytes) -> None:
        self.base = content
        self.base_sha256 = sha256(content)
        self.base_size = len(content)

    def drop_draft(self) -> None:
        self.draft = None
        self.state = State.STORED
        for handle in self.handles:
            handle.stake = Stake.NONE
        if not self.handles:
            self.base = None


@dataclass(frozen=True, slots=True)
class Mode:
    """What a file was opened for."""

    reads: bool
    writes: bool
    appends: bool
    truncates: bool
    exclusive: bool

    @staticmethod
    @lru_cache(maxsize=64)
    def of(flags: int) -> "Mode":
        access = flags & os.O_ACCMODE
        truncates = bool(flags & os.O_TRUNC)
        return Mode(
            reads=access != os.O_WRONLY,
            writes=access != os.O_RDONLY or truncates,
            appends=bool(flags & os.O_APPEND),
            truncates=truncates,
            exclusive=bool(flags & os.O_EXCL),
        )

    @property
    def overwrites(self) -> bool:
        return self.truncates or (self.writes and not self.appends)


@dataclass(slots=True, eq=False)
class Handle:
    id: HandleId
    file: File
    mode: Mode
    stake: Stake = Stake.NONE
    dead_save: int | None = None  # the errno that ended its save, repeated from then on
