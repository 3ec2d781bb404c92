"""The unsaved bytes of one save, and who is writing them. No I/O."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate

import msgspec

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.tree.states import HandleId
from agent_memory_fuse.model.changes import Base, NewName, Write, WriteKind
from agent_memory_fuse.model.errors import StoreError

_GOES_ON_WITHIN = 10.0


class Dirty(Enum):
    """What a handle has put into its draft, and is not stored yet."""

    NONE = auto()
    TRUNCATED = auto()  # or created it: a shell flushes before it writes, so this waits for release
    WROTE = auto()


class DraftState(Enum):
    UNCHANGED = auto()  # has nothing to store: it is new, or its owner may yet write more
    PENDING = auto()  # waits for a flush, fsync or release
    SAVING = auto()
    FAILED = auto()  # a handle may try again, else it is dropped at release


class Author(msgspec.Struct, eq=False, kw_only=True):
    """A handle, as far as its draft knows it."""

    id: HandleId
    process: Process  # that opened it
    active_at: float  # when it was opened, or last known to read or, if it can't, to write
    draft: "Draft | None" = None  # the one that it has written into, or owns
    dirty: Dirty = Dirty.NONE
    unsaved_to: int = 0  # where its last write ends in that draft


@dataclass(slots=True, eq=False)
class Draft:
    kind: WriteKind
    base: Base  # what a whole text replaces
    data: bytearray = field(default_factory=bytearray)
    owner: Author | None = None
    process: Process | None = None  # its writer, or the nearest ancestor of all its writers
    reader: Process | None = None  # whose read it builds on. With none, the last close wins
    appenders: list[tuple[Author, int]] = field(default_factory=list)  # how many bytes, in turn
    tail: bytes = b""  # appends that were stored since it began, and so belong after it
    keeps_tail: bool = False  # it is someone else's, which no later write may cover or cut
    is_bare: bool = True  # nothing was written into it
    has_failed: bool = False  # at some try, of which its writer may have heard
    state: DraftState = DraftState.UNCHANGED
    save: Write = field(
        default_factory=lambda: Write("", b"", name=NewName.LISTED, is_only_copy=True)
    )  # as it was last tried

    @property
    def appends(self) -> bool:
        return self.kind is WriteKind.APPEND

    @property
    def text(self) -> bytes | bytearray:
        return self.data + self.tail if self.tail else self.data

    @property
    def whole_lines(self) -> int:
        """How much of it can be stored unasked: never less than an earlier try has sent."""
        lines = self.data.rfind(b"\n") + 1
        return max(lines, len(self.save.content)) if self.appends else lines

    @property
    def changes_nothing(self) -> bool:
        """It has only truncated an empty file, as `9> lock` does."""
        return self.is_bare and not self.base.content

    def is_under_way(self, now: float) -> bool:
        if self.changes_nothing:
            return False
        if self.state is DraftState.UNCHANGED and (owner := self.owner):  # stored, but still open
            return now < owner.active_at + _GOES_ON_WITHIN and owner.process.is_running()
        return self.state is not DraftState.FAILED

    def is_by_family_of(self, reader: Process) -> bool:
        """Writers that go by one read can't be told apart."""
        return self.process is not None and reader in self.process.lineage

    def withdraw(self, handle: Author) -> bytes:
        """Take out what one handle has appended, and return it."""
        data, appenders, own = io.BytesIO(self.data), self.appenders, bytearray()
        self.data, self.appenders = bytearray(), []
        for appender, size in appenders:
            (own if appender is handle else self.data).extend(data.read(size))
            if appender is not handle:
                self.appenders.append((appender, size))
                appender.unsaved_to = len(self.data)
        handle.draft, handle.dirty = None, Dirty.NONE
        return bytes(own)

    def drop_start(self, size: int) -> None:
        del self.data[:size]
        ends = accumulate(count for _, count in self.appenders)
        runs = zip(self.appenders, ends, strict=True)
        self.appenders = [(h, min(count, end - size)) for (h, count), end in runs if end > size]

    def take_in_tail(self) -> None:
        if not self.keeps_tail:
            self.data += self.tail
            self.tail = b""

    @contextmanager
    def saving(self) -> Iterator[None]:
        self.state = DraftState.SAVING
        try:
            yield
        except StoreError:
            self.state, self.has_failed = DraftState.FAILED, True
            raise
        finally:
            if self.state is DraftState.SAVING:
                self.state = DraftState.PENDING

    def time_out(self) -> None:
        if self.state is DraftState.PENDING:
            self.state, self.has_failed = DraftState.FAILED, True
