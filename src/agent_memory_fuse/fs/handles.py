"""An open file."""

import os
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, NewType

import msgspec

from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.guard import Process

if TYPE_CHECKING:
    from agent_memory_fuse.fs.files import Draft, File

HandleId = NewType("HandleId", int)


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

    @property
    def ignores_old_text(self) -> bool:
        return self.truncates or (self.appends and not self.reads)


class Stake(Enum):
    """What a handle has put into its draft, and is not stored yet."""

    NONE = auto()
    TRUNCATED = auto()  # or created it: a shell flushes before it writes, so this waits for release
    WROTE = auto()


@dataclass(slots=True, eq=False)
class Snapshot:
    """What a handle reads where saves merge: no unsaved text but appends, as a part is a cut."""

    text: bytes | None = None  # the version that it is reading
    by_size: dict[int, bytes] = field(default_factory=dict)  # what fstat has promised before that

    def note_stat(self, size: int, stored: bytes) -> None:
        if self.text is None:
            self.by_size = dict([*self.by_size.items(), (size, stored)][-4:])

    def begin(self, size: int, stored: bytes) -> bytes:
        """Some programs, such as Node, read exactly as many bytes as fstat gave, and no more."""
        self.text = self.by_size.get(size, stored)
        self.by_size.clear()
        return self.text


class Handle(msgspec.Struct, eq=False):
    id: HandleId
    file: "File"
    mode: Mode
    process: Process | None  # that opened it
    snapshot: Snapshot | None  # None if it reads what the file shows, through the kernel's pages
    draft: "Draft | None" = None  # the one that it has a stake in, or owns
    stake: Stake = Stake.NONE
    unsaved_to: int = 0  # where its last write ends in that draft
    has_read: bool = False  # as far as the read guard has been told
    reads_alone: bool = False  # past the kernel's pages, so that no other handle seems to have read
    was_flushed: bool = False
    closing_until: float = NEVER  # until then, its last flush may turn out to be its end
    dead_save: int | None = None  # the errno that ended its save, repeated from then on

    @property
    def reads_pages(self) -> bool:
        """Then it may have seen any of this mount's changes to its inode, unknown to us."""
        return self.has_read and self.snapshot is None
