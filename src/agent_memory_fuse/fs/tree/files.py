"""A file's state and its unsaved bytes. Every change of either is a method here. No I/O.

A file can have several drafts at once, and each is saved, or fails, by itself:

- A handle that truncates it to nothing owns a draft, for as long as it is open.
- What is written in place goes into a draft that those handles share.
- What is written through O_APPEND goes into one more, which holds only the added bytes.

The file shows the whole text that was changed last, and the appends after it. A side file and an
unlinked file have a single draft, as on a disk.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NewType

import msgspec

from agent_memory_fuse.fs.tree.handles import Dirty, HandleId, Mode, Snapshot
from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.model import names
from agent_memory_fuse.model.changes import Base, NewName, Process, Write, WriteKind
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256

Inode = NewType("Inode", int)


class FileState(Enum):
    REGULAR = auto()  # is stored at close
    TEMPORARY = auto()  # lives in this mount alone, and is stored only if it stays
    SCRATCH = auto()  # a lock or swap file: lives in this mount alone, however long it stays
    UNLINKED = auto()  # has no name, and is never stored again

    @staticmethod
    def of_side_file(path: str) -> "FileState":
        return FileState.SCRATCH if names.is_lock_or_swap(path) else FileState.TEMPORARY

    @property
    def is_side_file(self) -> bool:
        return self in (FileState.TEMPORARY, FileState.SCRATCH)


class DraftState(Enum):
    UNCHANGED = auto()  # has nothing to store: it is new, or its owner may yet write more
    PENDING = auto()  # waits for a flush, fsync or release
    SAVING = auto()
    FAILED = auto()  # a handle may try again, else it is dropped at release


class Handle(msgspec.Struct, eq=False):
    id: HandleId
    file: "File"
    mode: Mode
    process: Process | None  # that opened it
    snapshot: Snapshot | None  # None if it reads what the file shows, through the kernel's pages
    draft: "Draft | None" = None  # the one that it has a stake in, or owns
    dirty: Dirty = Dirty.NONE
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


@dataclass(slots=True, eq=False)
class Draft:
    kind: WriteKind
    base: Base  # what a whole text replaces
    data: bytearray = field(default_factory=bytearray)
    owner: Handle | None = None
    process: Process | None = None
    overrides: bool = True  # this mount's other saves, rather than conflict or merge with them
    family: Process | None = None  # the process by or under which its base was read
    tail: bytes = b""  # appends that were stored since it began, and so belong after it
    is_bare: bool = True  # nothing was written into it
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

    def shares_base_with(self, other: "Draft") -> bool:
        """Writers that go by one relative's read can't be told apart, so the last one wins."""
        lineage = other.process.lineage if other.process else ()
        return self.family is not self.process and self.family in lineage

    def take_in_tail(self) -> None:
        self.data += self.tail
        self.tail = b""

    @contextmanager
    def saving(self) -> Iterator[None]:
        self.state = DraftState.SAVING
        try:
            yield
        except StoreError:
            self.state = DraftState.FAILED
            raise
        finally:
            if self.state is DraftState.SAVING:
                self.state = DraftState.PENDING

    def time_out(self) -> None:
        if self.state is DraftState.PENDING:
            self.state = DraftState.FAILED


@dataclass(slots=True, eq=False)
class KernelCache:
    """What the kernel was last told of an inode. Times are on the mount's clock."""

    confirmed_at: float = NEVER  # when the service had last been asked
    name_until: float = NEVER  # until then, a call can reach it by name with no lookup
    stat_until: float = NEVER  # until then, a program may have been shown its attributes
    name_is_cached: bool = False
    was_outdated: bool = False


@dataclass(slots=True, eq=False)
class File:
    """One inode. Only this mount's own saves ever change its bytes.

    Another writer's version gets another File, so the kernel's pages and attributes for an inode
    can't go stale, and a reader keeps the version that it opened.
    """

    inode: Inode
    path: str
    base_sha256: str | None  # of the version under the drafts; None if it was never stored
    base_size: int
    mtime_ns: int
    state: FileState = FileState.REGULAR
    mode: int | None = None  # None for the mount's default
    base: bytes | None = None  # that version's bytes, held while the file is open or has a draft
    item_id: str | None = None  # whose history has that version
    drafts: list[Draft] = field(default_factory=list)  # unsaved; the last changed comes last
    handles: list[Handle] = field(default_factory=list)
    kernel: KernelCache = field(default_factory=KernelCache)
    pages_stale: bool = False  # the kernel's pages may hold something other than what shows
    is_unstorable: bool = False  # a temporary file that outstayed its wait and could not be stored
    renaming: Write | None = None  # its last try to be saved under another name

    @property
    def is_local(self) -> bool:
        """Whether the service knows nothing of it."""
        return self.base_sha256 is None

    @property
    def is_unsaved(self) -> bool:
        return self.state is FileState.REGULAR and bool(self.drafts)

    @property
    def is_saving(self) -> bool:
        return bool(self.drafts) and any(d.state is DraftState.SAVING for d in self.drafts)

    @property
    def stored(self) -> Base:
        return Base(self.base_sha256, self.base)

    @property
    def appended(self) -> Draft | None:
        return next((draft for draft in self.drafts if draft.appends), None)

    @property
    def shown_draft(self) -> Draft | None:
        return next((draft for draft in reversed(self.drafts) if not draft.appends), None)

    @property
    def content(self) -> bytes | bytearray:
        assert self.base is not None, "a file's bytes are loaded before it is opened"
        if not self.drafts:
            return self.base
        shown, appended = self.shown_draft, self.appended
        text = shown.text if shown else self.base
        if appended is None:
            return text
        return text + appended.data if text else appended.data

    @property
    def size(self) -> int:
        return len(self.content) if self.drafts else self.base_size

    @property
    def saved_and_appended(self) -> bytes:
        appended = self.appended
        return (self.base or b"") + appended.data if appended else self.base or b""

    def whole_text_for(self, handle: Handle) -> bytes | bytearray:
        """What `handle` is writing or reading, with no whole text that others have yet to save."""
        if handle.draft and not handle.draft.appends:
            return handle.draft.text
        reading, present = handle.snapshot and handle.snapshot.text, self.saved_and_appended
        return reading if reading and not present.startswith(reading) else present

    def writers_of(self, draft: Draft) -> list[Handle]:
        return [h for h in self.handles if h.draft is draft and h.dirty is not Dirty.NONE]

    def draft_for(self, handle: Handle, *, appending: bool) -> Draft:
        """Where the handle's next change goes. A new one counts only once it has been changed."""
        if self.state is not FileState.REGULAR:
            return self.drafts[0] if self.drafts else self._draft_of(self.stored, handle)
        if handle.draft and (appending or not handle.draft.appends):
            return handle.draft
        if appending:
            return self.appended or Draft(WriteKind.APPEND, self.stored, process=handle.process)
        if handle.snapshot and handle.snapshot.text is not None:
            return self.draft_to_merge(Base.of(handle.snapshot.text), handle)
        return self._draft_to_join(handle) or self._draft_of(self.stored, handle)

    def draft_to_merge(self, base: Base, handle: Handle) -> Draft:
        draft = self._draft_of(base, handle)
        draft.owner, draft.overrides = handle, False
        return draft

    def as_write(self, draft: Draft, size: int | None = None, *, cut_off: bool = False) -> Write:
        """The save of a draft, or of its first `size` bytes."""
        write = draft.save
        write.path, write.process, write.incomplete = self.path, draft.process, cut_off
        write.kind, write.base = draft.kind, self.stored if draft.appends else draft.base
        write.content = bytes(draft.data[:size]) + draft.tail
        return write

    # Writing

    def write(self, handle: Handle, draft: Draft, offset: int, chunk: bytes) -> None:
        draft.data.extend(bytes(max(0, offset - len(draft.data))))
        draft.data[offset : offset + len(chunk)] = chunk
        draft.is_bare = False
        self.claim(handle, draft, Dirty.WROTE)
        handle.unsaved_to = offset + len(chunk)

    def resize(self, handle: Handle, draft: Draft, size: int, dirty: Dirty) -> None:
        draft.data[size:] = bytes(max(0, size - len(draft.data)))
        draft.tail, draft.is_bare = b"", size == 0
        self.claim(handle, draft, dirty)
        handle.unsaved_to = size

    def claim(self, handle: Handle, draft: Draft, dirty: Dirty) -> None:
        """`handle` has changed `draft`, which shows from now on."""
        former, handle.draft, handle.dirty = handle.draft, draft, dirty
        if former and former is not draft and former.is_bare and not self.writers_of(former):
            self._remove(former)
        self.drafts = [*(other for other in self.drafts if other is not draft), draft]
        if draft.owner is None and draft.process is not handle.process:
            draft.process = None  # or the first writer would be taken to know the others' text
        # Its owner comes back to a text that others have since replaced.
        self.pages_stale |= draft is former and draft.state is DraftState.UNCHANGED
        if draft.state is not DraftState.SAVING:
            draft.state = DraftState.PENDING
        self.pages_stale |= len(self.drafts) > 1 or bool(draft.tail)
        self.mtime_ns = max(time.time_ns(), self.mtime_ns + 1)

    def make_whole(self) -> None:
        """A side file's one draft is no longer a mere append."""
        for draft in self.drafts:
            if draft.appends:
                draft.kind = WriteKind.REPLACE

    # Saving

    def note_stored(self, draft: Draft, own_text: bytes) -> None:
        """`own_text`, which is all of the draft or its start, is in the service."""
        size = len(own_text) - len(draft.tail)
        is_all = size == len(draft.data) and (draft.appends or own_text == draft.text)
        if draft.appends:
            del draft.data[:size]
            for handle in self.writers_of(draft):
                handle.unsaved_to -= size
                if handle.unsaved_to <= 0:
                    handle.draft, handle.dirty = None, Dirty.NONE
        else:
            draft.kind, draft.base = WriteKind.REPLACE, Base.of(own_text)
            # A truncation with nothing written took effect before this text did.
            for earlier in self.drafts[: self.drafts.index(draft)]:
                if earlier.is_bare:
                    self._remove(earlier)
        if not draft.save.unsettled:
            draft.save.content = b""
        if is_all:
            self._remove(draft)
        self.state, self.is_unstorable = FileState.REGULAR, False

    def follow(
        self, replaced: str | None, stored: bytes, appended: bytes, saved: Draft | None
    ) -> None:
        """This mount has stored a version, which the other whole texts now replace in turn."""
        for draft in {*self.drafts, *(handle.draft for handle in self.handles)} - {saved}:
            if not draft or draft.appends or draft.base.sha256 != replaced:
                continue
            is_own_append = appended and saved and saved.process is draft.process
            if draft.overrides or is_own_append or (saved and draft.shares_base_with(saved)):
                draft.kind, draft.base = WriteKind.REPLACE, Base.of(stored)
                draft.tail += appended
                self.pages_stale = True

    def rebase(self, content: bytes) -> None:
        self.base, self.base_sha256, self.base_size = content, sha256(content), len(content)

    def take_version(self, content: bytes) -> None:
        """For an inode that has lost its name, and that nobody has open."""
        self.rebase(content)
        self.pages_stale = True

    def drop(self, draft: Draft, errno: int) -> None:
        """Give a draft up, and fail from now on the handles whose save it was."""
        is_the_end = self.is_local and self.drafts == [draft]
        for handle in self.handles if is_the_end else self.writers_of(draft):
            if handle.mode.writes:
                handle.dead_save = errno
        draft.owner = None
        self._remove(draft)
        self.pages_stale = True
        self.mtime_ns += 1

    # Names

    def set_aside(self, content: bytes) -> None:
        self.base, self.base_sha256, self.base_size = b"", None, 0
        self.state = FileState.TEMPORARY
        self.fill(content)

    def fill(self, content: bytes) -> None:
        """Give a side file its text."""
        self.drafts = [Draft(WriteKind.REPLACE, self.stored, bytearray(content), is_bare=False)]
        self.drafts[0].state = DraftState.PENDING

    def note_renamed_into_place(self) -> None:
        """A new file has been stored as it showed, under another name."""
        assert self.base is not None
        for draft in (self.shown_draft, self.appended):
            if draft:
                draft.kind, draft.base = WriteKind.REPLACE, self.stored
                self._remove(draft)
        self.follow(None, self.base, b"", None)
        self.state, self.is_unstorable = FileState.REGULAR, False

    def take_side_name(self, path: str) -> None:
        if self.state is FileState.SCRATCH:
            self.state = FileState.of_side_file(path)
        self.make_whole()

    def become_regular(self) -> None:
        self.state = FileState.REGULAR

    def unlink(self) -> None:
        if self.drafts:
            self.drafts = [Draft(WriteKind.REPLACE, self.stored, bytearray(self.content))]
        for handle in self.handles:
            handle.draft, handle.dirty = None, Dirty.NONE
        self.state = FileState.UNLINKED

    def rest(self) -> None:
        self.base, self.drafts, self.renaming = None, [], None

    def _draft_of(self, base: Base, handle: Handle) -> Draft:
        return Draft(
            WriteKind.REPLACE, base, bytearray(base.content or b""), process=handle.process
        )

    def _draft_to_join(self, handle: Handle) -> Draft | None:
        """A write in place changes the text that showed when its handle was opened."""
        for draft in reversed(self.drafts):
            if not draft.appends and (draft.owner is None or draft.owner.id < handle.id):
                return draft
        owned = (h.draft for h in self.handles if h.draft and h.draft not in self.drafts)
        return next((draft for draft in owned if draft.text == self.base), None)

    def _remove(self, draft: Draft) -> None:
        self.drafts = [other for other in self.drafts if other is not draft]
        draft.state = DraftState.UNCHANGED
        for handle in self.handles:
            if handle.draft is draft:
                # An appender goes back to appending, so that it merges with other clients again.
                keeps = draft.owner is handle and not handle.mode.appends
                handle.draft, handle.dirty = draft if keeps else None, Dirty.NONE
