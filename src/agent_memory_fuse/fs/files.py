"""A file's state, its unsaved bytes, and the handles open on it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NewType

from agent_memory_fuse.memory import names
from agent_memory_fuse.memory.writes import Base, Kind, Write
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256

Inode = NewType("Inode", int)
HandleId = NewType("HandleId", int)


class FileState(Enum):
    """A STORED file has no draft, an UNLINKED one may have, and any other has."""

    STORED = auto()  # shows a version that the service has, or once had
    PENDING = auto()  # waits for a flush, fsync or release
    SAVING = auto()  # a commit is under way
    FAILED = auto()  # its commit failed: a handle may try again, else it reverts at release
    TEMPORARY = auto()  # lives in this mount alone, and is stored only if it stays
    SCRATCH = auto()  # a lock or swap file: lives in this mount alone, however long it stays
    UNLINKED = auto()  # has no name, and is never stored again

    @staticmethod
    def of_side_file(path: str) -> "FileState":
        return FileState.SCRATCH if names.is_lock_or_swap(path) else FileState.TEMPORARY

    @property
    def is_never_sent_as_is(self) -> bool:
        return self.is_side_file or self is FileState.UNLINKED

    @property
    def is_side_file(self) -> bool:
        return self in (FileState.TEMPORARY, FileState.SCRATCH)

    @property
    def is_unsaved(self) -> bool:
        return self in (FileState.PENDING, FileState.SAVING, FileState.FAILED)


class Stake(Enum):
    """What a handle has put into its file's draft."""

    NONE = auto()
    TRUNCATED = auto()  # or created it: a shell flushes before it writes, so this waits for release
    WROTE = auto()


@dataclass(slots=True)
class Draft:
    """A file's bytes as the handles in this mount have left them."""

    data: bytearray
    mtime_ns: int
    kind: Kind = Kind.REPLACE  # APPEND while only O_APPEND has written
    refused: bool = False  # a temporary file that outstayed its wait and could not be stored
    save: Write = field(default_factory=lambda: Write("", b""))  # as it was last tried

    def write(self, offset: int, chunk: bytes) -> None:
        self.data.extend(bytes(max(0, offset - len(self.data))))
        self.data[offset : offset + len(chunk)] = chunk
        self._touch()

    def resize(self, size: int) -> None:
        self.data[size:] = bytes(max(0, size - len(self.data)))
        self.make_whole()
        self._touch()

    def make_whole(self) -> None:
        if self.kind is Kind.APPEND:
            self.kind = Kind.REPLACE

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
    state: FileState = FileState.STORED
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

    @property
    def only_appended(self) -> bool:
        return self.draft is None or self.draft.kind is Kind.APPEND

    @property
    def is_unsettled(self) -> bool:
        return self.draft is not None and self.draft.save.unsettled is not None

    def as_write(self, *, incomplete: bool = False) -> Write:
        assert self.draft is not None
        draft, write = self.draft, self.draft.save
        write.path, write.base = self.path, Base(self.base_sha256, self.base)
        write.kind = Kind.REPLACE if draft.kind is Kind.CREATE and not self.is_local else draft.kind
        write.content = bytes(draft.data[self.base_size if self.only_appended else 0 :])
        write.incomplete = incomplete
        return write

    # Every change of state

    def edit(self) -> Draft:
        """The draft, begun from the stored bytes if there is none."""
        if self.draft is None:
            self.draft = Draft(bytearray(self.content), self.mtime_ns, Kind.APPEND)
        if self.state in (FileState.STORED, FileState.FAILED):
            self.state = FileState.PENDING
        return self.draft

    @contextmanager
    def saving(self) -> Iterator[None]:
        """A side file stays one if its save fails."""
        before, self.state = self.state, FileState.SAVING
        try:
            yield
        except BaseException as error:
            failed = isinstance(error, StoreError) and not before.is_side_file
            self.state = FileState.FAILED if failed else before
            raise

    def time_out(self) -> None:
        if self.state is FileState.PENDING:
            self.state = FileState.FAILED

    def set_aside(self, content: bytes) -> None:
        self.draft = Draft(bytearray(content), self.mtime_ns)
        self.base, self.base_sha256, self.base_size = b"", None, 0
        self.state = FileState.TEMPORARY

    def take_side_name(self, path: str) -> None:
        if self.state is FileState.SCRATCH:
            self.state = FileState.of_side_file(path)
        self.edit().make_whole()

    def become_lasting(self) -> None:
        self.state = FileState.PENDING

    def unlink(self) -> None:
        self.state = FileState.UNLINKED

    def rebase(self, content: bytes) -> None:
        self.base = content
        self.base_sha256 = sha256(content)
        self.base_size = len(content)

    def drop_draft(self) -> None:
        self.draft = None
        self.state = FileState.STORED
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
