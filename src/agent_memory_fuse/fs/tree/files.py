"""A file's state and its unsaved bytes. Every change of either is a method here. No I/O.

A file can have several drafts at once, and each is saved, or fails, by itself:

- A handle that truncates it to nothing owns a draft, for as long as it is open.
- What is written in place goes into a draft that those handles share.
- What is written through O_APPEND goes into one more, which holds only the added bytes.

The file shows the whole text that was changed last, and the appends after it. A side file and an
unlinked file have a single draft, as on a disk.
"""

import time
from dataclasses import dataclass, field

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.tree.drafts import Author, Dirty, Draft, DraftState
from agent_memory_fuse.fs.tree.handles import Mode, Progress, Snapshot
from agent_memory_fuse.fs.tree.states import FileState, Inode, KernelCache
from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.model.changes import Base, Write, WriteKind
from agent_memory_fuse.model.items import sha256

CLOSE_COMES_WITHIN = 1.0  # of the start of a save. After that, others see its unsaved text


class Handle(Author):
    file: "File"
    mode: Mode
    is_redirect: bool = False  # a shell opened it for `>`, whichever program then writes
    parses: int = 0  # how often its text was tried as JSON
    snapshot: Snapshot | None = None  # None if it reads through the kernel's pages
    progress: Progress = Progress.NONE  # in those
    older_text: bytes | None = None  # what they held, if another process has changed it since
    older_locks: frozenset[int] = frozenset()  # held then already, and so not waited for
    was_overwritten: bool = False  # by more than an append, which may have cut them at any time
    half_character: bytes = b""  # appended, and held back until the rest comes
    was_flushed: bool = False
    closing_until: float = NEVER  # until then, its last flush may turn out to be its end
    dead_save: int | None = None  # the errno that ended its save, repeated from then on

    @property
    def reads_pages(self) -> bool:
        """Then it may have seen any of this mount's changes to its inode, unknown to us."""
        return self.mode.reads and self.snapshot is None and not self.process.is_bystander

    @property
    def builds_on_pages(self) -> bool:
        """Whether it reads them, or writes among their text."""
        owns_its_text = self.mode.truncates or (self.draft and self.draft.owner is self)
        writes_in_place = self.mode.overwrites and not owns_its_text
        return self.snapshot is None and (self.mode.reads or writes_in_place)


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
    owner: int | None = None  # the user who created it here
    base: bytes | None = None  # that version's bytes, held while the file is open or has a draft
    item_id: str | None = None  # whose history has that version
    drafts: list[Draft] = field(default_factory=list)  # unsaved; the last changed comes last
    handles: list[Handle] = field(default_factory=list)
    kernel: KernelCache = field(default_factory=KernelCache)
    pages_stale: bool = False  # the kernel's pages may hold something other than what shows
    shows_no_version: bool = False  # its readers keep a text that was merged as it was stored
    changing_since: float = NEVER  # when its newest unsaved whole text began
    appended_at: float = NEVER
    contended_until: float = NEVER  # until then, its readers get snapshots
    is_meant_to_last: bool = False  # though hidden, since its writer had looked for it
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
        return Base(self.base_sha256, self.base, self.item_id)

    @property
    def appended(self) -> Draft | None:
        return next((draft for draft in self.drafts if draft.appends), None)

    @property
    def shown_draft(self) -> Draft | None:
        return next((draft for draft in reversed(self.drafts) if not draft.appends), None)

    @property
    def rewrites(self) -> list[Draft]:
        """Whole texts under way. In `{ a; b; } > f` one is stored as `a` ends, and then goes on."""
        owned = (h.draft for h in self.handles if h.mode.streams)
        return [draft for draft in {*self.drafts, *owned} if draft and not draft.appends]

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

    def text_after(self, draft: Draft, own_text: bytes) -> bytes:
        """Once `own_text` is stored, if nobody else has written."""
        return (self.base or b"") + own_text if draft.appends else own_text

    def becomes(self, digest: str) -> bool:
        """A read may learn of a save before the save's own reply has come."""
        saving = (draft for draft in self.drafts if draft.state is DraftState.SAVING)
        return any(sha256(self.text_after(d, d.save.content)) == digest for d in saving)

    def hides_draft_from(self, process: Process, now: float) -> bool:
        """Someone else's save would show cut short as it begins, and may yet fail as it ends."""
        shown = self.shown_draft if self.state is FileState.REGULAR else None
        if shown is None or process.acts_for(shown.process):
            return False
        is_closing = self.is_saving or any(now < handle.closing_until for handle in self.handles)
        return is_closing or now < self.changing_since + CLOSE_COMES_WITHIN

    def whole_text_for(self, handle: Handle) -> bytes | bytearray:
        """What `handle` is writing or reading, with no whole text that others have yet to save."""
        if handle.draft and not handle.draft.appends:
            return handle.draft.text
        reading, present = handle.snapshot and handle.snapshot.text, self.saved_and_appended
        return reading if reading and not present.startswith(reading) else present

    def is_left_by_owner(self, draft: Draft) -> bool:
        return draft.owner not in (None, *self.handles)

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
        return self._draft_to_join(handle) or self._draft_of(self.stored, handle)

    def own_draft_of(self, base: Base, handle: Handle) -> Draft:
        draft = self._draft_of(base, handle)
        draft.owner = handle
        return draft

    def as_write(self, draft: Draft, size: int | None = None, *, cut_off: bool = False) -> Write:
        """The save of a draft, or of its first `size` bytes."""
        write = draft.save
        write.path, write.incomplete = self.path, cut_off
        write.kind, write.base = draft.kind, self.stored if draft.appends else draft.base
        write.content = bytes(draft.data[:size]) + draft.tail
        return write

    # Writing

    def write(self, handle: Handle, draft: Draft, offset: int, chunk: bytes) -> None:
        draft.data.extend(bytes(max(0, offset - len(draft.data))))
        draft.data[offset : offset + len(chunk)] = chunk
        draft.is_bare = False
        self.pages_stale |= handle.mode.writes_past_pages
        if draft.appends:
            draft.appenders.append((handle, len(chunk)))
        self.claim(handle, draft, Dirty.WROTE)
        handle.unsaved_to = offset + len(chunk)

    def resize(self, handle: Handle, draft: Draft, size: int, dirty: Dirty) -> None:
        draft.data[size:] = bytes(max(0, size - len(draft.data)))
        draft.tail, draft.is_bare = draft.tail if draft.keeps_tail else b"", size == 0
        self.claim(handle, draft, dirty)
        handle.unsaved_to = self.kernel.size = size

    def claim(self, handle: Handle, draft: Draft, dirty: Dirty) -> None:
        """`handle` has changed `draft`, which shows from now on."""
        former, handle.draft, handle.dirty = handle.draft, draft, dirty
        handle.progress = Progress.WROTE
        if former and former is not draft and former.is_bare and not self.writers_of(former):
            self._remove(former)
        self.drafts = [*(other for other in self.drafts if other is not draft), draft]
        if draft.owner is None and draft.process not in handle.process.lineage:
            # Or the first writer would be taken to know the others' text.
            kin = draft.process.lineage if draft.process else ()
            draft.process = next((p for p in kin if p in handle.process.lineage), None)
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
            draft.drop_start(size)
            for handle in self.writers_of(draft):
                handle.unsaved_to -= size
                if handle.unsaved_to <= 0:
                    handle.draft, handle.dirty = None, Dirty.NONE
        else:
            draft.kind, draft.base = WriteKind.REPLACE, Base.of(own_text)
            is_stream = any(h is draft.owner and h.mode.streams for h in self.handles)
            draft.save.is_sequel = is_stream and draft.reader is not None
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
        self,
        replaced: str | None,
        stored: bytes,
        appended: bytes,
        saver: Process | None,
        saved: Draft | None = None,
    ) -> None:
        """This mount has stored a version, which unsaved texts replace in turn where they may."""
        for draft in {*self.drafts, *(handle.draft for handle in self.handles)} - {saved}:
            if not draft or draft.appends or draft.base.sha256 != replaced:
                continue
            may_lose_it = draft.reader is None or (saver and draft.reader in saver.lineage)
            if appended or may_lose_it:
                draft.keeps_tail |= not may_lose_it
                draft.kind, draft.base = WriteKind.REPLACE, Base.of(stored)
                # Appends that a whole text has replaced meanwhile must not come back.
                is_kept = appended or stored.endswith(draft.tail)
                draft.tail = draft.tail + appended if is_kept else b""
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
        self.is_meant_to_last = False
        for draft in self.drafts:
            draft.kind = WriteKind.REPLACE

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
