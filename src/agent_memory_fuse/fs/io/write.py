"""What a handle does after open: write, truncate, flush, fsync and release."""

import errno
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from agent_memory_fuse.fs.guard.overwrites import Overwrites
from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.io import limits
from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.io.delays import Delay
from agent_memory_fuse.fs.io.read import Reader
from agent_memory_fuse.fs.io.shells import ShellEdits
from agent_memory_fuse.fs.io.temporary import Temporaries
from agent_memory_fuse.fs.tree.drafts import Dirty, Draft, DraftState
from agent_memory_fuse.fs.tree.files import File, Handle
from agent_memory_fuse.fs.tree.states import FileState
from agent_memory_fuse.memory.write.rules import NOT_TEXT
from agent_memory_fuse.model.changes import Base, Write, WriteKind
from agent_memory_fuse.model.errors import PosixError, Reason, StoreError

LINES_WAIT = 1.0  # before whole lines that were appended are stored unasked
_RELEASE_COMES_WITHIN = 0.5


class Writer:
    def __init__(
        self, overwrites: Overwrites, reader: Reader, committer: Committer, temporaries: Temporaries
    ) -> None:
        self.overwrites = overwrites
        self._memory = overwrites.memory
        self._tree = overwrites.tree
        self._reader = reader
        self._committer = committer
        self.temporaries = temporaries
        self._shells = ShellEdits(self._memory, committer, temporaries, overwrites.guard)
        self._lines = Delay(self._memory, LINES_WAIT, LINES_WAIT)

    async def write(self, handle: Handle, offset: int, chunk: bytes) -> None:
        file, appending = handle.file, handle.mode.appends
        draft = await self._draft_for(handle, None if appending else offset)
        if appending:
            offset = len(draft.data)  # the kernel's idea of the end may be out of date
        async with self._ending_save_if_refused(handle):
            draft = self._edit_of_last_read(handle, draft, offset)
            if draft.appends and file.state is FileState.REGULAR:
                chunk = limits.whole_characters(handle, chunk)
            size = max(len(draft.data), offset + len(chunk))
            limits.check_growth(self._memory, self._tree, file, draft, size)
            limits.check_text(file, draft, offset, chunk)
            if file.state is FileState.REGULAR and not draft.appends:
                self._memory.rules.check_part(file.path, draft.base.content or b"", offset, chunk)
            self._reader.note_change(handle)
            with self.overwrites.changing(file, handle.process):
                file.write(handle, draft, offset, chunk)
            await self._shells.check_write(handle, draft)
        if not handle.mode.reads:
            handle.active_at = self._memory.clock.now()
        if appending:
            file.appended_at = self._memory.clock.now()
        if appending and b"\n" in chunk:
            self._store_lines_later(file)
            self.temporaries.store_later(file)

    async def truncate(self, handle: Handle, size: int) -> None:
        file = handle.file
        if size == 0:
            await self.wait_to_overwrite(handle)
        draft = None if size == 0 else await self._draft_for(handle, size)
        async with self._ending_save_if_refused(handle):
            if draft and size > len(draft.data):
                limits.check_growth(self._memory, self._tree, file, draft, size)
            base: tuple[Base, Process | None] = file.stored, None
            if not _is_overwriting(handle):
                base = self.base_for(file, file.stored, handle.process)
            if size == len(file.whole_text_for(handle)) == file.size and not file.drafts:
                return
            draft = draft and self._edit_of_last_read(handle, draft, size)
        if draft is None:
            self.empty(handle, base, Dirty.WROTE)
        else:
            self._reader.note_change(handle)
            with self.overwrites.changing(file, handle.process):
                file.resize(handle, draft, size, Dirty.WROTE)

    async def wait_to_overwrite(self, handle: Handle) -> None:
        """What was appended before a truncation is stored before it, as far as it can be."""
        with suppress(StoreError), self._memory.failures.watch("store", handle.file.path):
            await self._committer.store_appends(handle.file)
        await self._reader.wait_for_readers(handle)

    def base_for(self, file: File, present: Base, process: Process) -> tuple[Base, Process | None]:
        if file.state is not FileState.REGULAR:  # it replaces nothing, whatever has its path now
            self.overwrites.check_side_file(file, process)
            return present, None
        return self.overwrites.base_for(file.path, present, process)

    def empty(self, handle: Handle, base: tuple[Base, Process | None], dirty: Dirty) -> None:
        """Truncate to nothing, which gives `handle` a draft of its own."""
        file, draft = handle.file, handle.draft
        if file.state is not FileState.REGULAR:
            draft = file.draft_for(handle, appending=False)
            file.make_whole()
            if file.size:
                self._reader.note_overwrite(handle)
                file.changing_since = self._memory.clock.now()
        elif draft is None or not _is_overwriting(handle):
            draft = Draft(WriteKind.REPLACE, base[0], owner=handle, process=handle.process)
            draft.reader = base[1]
            if file.size:
                self._reader.note_overwrite(handle)
            file.changing_since = self._memory.clock.now()
        with self.overwrites.changing(file, handle.process):
            file.resize(handle, draft, 0, dirty)

    async def flush(self, handle: Handle) -> None:
        """Comes at every close, a duplicate's too, so it commits only if this handle wrote."""
        handle.was_flushed = True
        _repeat_error(handle)
        if handle.half_character:
            async with self._ending_save_if_refused(handle):
                raise StoreError(Reason.INVALID_ENCODING, NOT_TEXT)
        if (draft := handle.draft) and handle.dirty is Dirty.WROTE:
            handle.closing_until = math.inf
            # A refusal that nobody hears would lose the edit. One that was heard may be redone.
            is_new_edit = draft.reader is not None and not draft.has_failed
            draft.save.is_unheard = is_new_edit and not handle.process.hears_close()
            try:
                await self._committer.commit_in_turn(
                    handle.file, draft, only_if=lambda: handle.dirty is Dirty.WROTE
                )
            finally:
                handle.closing_until = self._memory.clock.now() + _RELEASE_COMES_WITHIN
            self.temporaries.store_later(handle.file)
            _repeat_error(handle)

    async def fsync(self, handle: Handle) -> None:
        """Stores every draft but those that other open handles own, which may be half written."""
        file = handle.file
        _repeat_error(handle)
        for draft in file.drafts:
            if draft is handle.draft or draft.owner not in file.handles:
                await self._committer.commit_in_turn(file, draft)
        self.temporaries.store_later(file)
        _repeat_error(handle)

    async def release(self, handle: Handle) -> None:
        """Deal with what a handle leaves behind.

        The kernel doesn't wait for a release, so all that needs no request is done before the
        first await, and thereby before the next call that the kernel sends.
        """
        file, draft = handle.file, handle.draft
        if draft is None or handle.dirty is Dirty.NONE:
            self._tree.close(handle)
            return
        self._tree.remove_handle(handle)

        def is_left(*states: DraftState) -> bool:
            return draft.state in states and not file.writers_of(draft)

        try:
            self.temporaries.store_later(file)
            if is_left(DraftState.PENDING, DraftState.SAVING):
                await self._committer.commit_in_turn(
                    file, draft, only_if=lambda: is_left(DraftState.PENDING, DraftState.SAVING)
                )
        finally:
            if file.state is FileState.REGULAR and is_left(DraftState.FAILED):
                self._tree.revert(file, draft, errno.ESTALE)
            self._tree.put_to_rest(file)

    async def store_whole_lines(
        self, file: File, only_if: Callable[[Draft], bool] = lambda draft: True
    ) -> None:
        """A log may be held open for hours, and a crash must not lose them."""
        for draft in file.drafts:

            def is_log(draft: Draft = draft) -> bool:
                writers = file.writers_of(draft)
                has_lines = bool(writers and draft.whole_lines)
                return has_lines and all(h.mode.appends for h in writers) and only_if(draft)

            await self._committer.commit_in_turn(file, draft, only_if=is_log, whole_lines=True)

    def _store_lines_later(self, file: File) -> None:
        def is_still_wanted(draft: Draft) -> bool:
            """If a close has just failed for good, the program may write those lines again."""
            now = self._memory.clock.now()
            is_closing = any(handle.closing_until > now for handle in file.writers_of(draft))
            if is_closing and draft.state is DraftState.FAILED:
                self._store_lines_later(file)
                return False
            return True

        self._lines.start(file, partial(self.store_whole_lines, file, is_still_wanted))

    async def _draft_for(self, handle: Handle, offset: int | None) -> Draft:
        """The draft for a change at `offset`, or with None at the end, ready to be changed."""
        file = handle.file
        draft = file.draft_for(handle, appending=offset is None)
        if (
            draft.appends
            and draft.state is DraftState.SAVING
            and file.is_unsaved
            and offset is None
        ):
            return draft  # appends that come during one save go together in the next
        # A change in place is a change of what the file shows, appends included.
        in_place = offset is not None and (draft.owner is not handle or offset > len(draft.data))
        if in_place:
            await self._committer.store_appends(file)
        if offset is not None and not _is_overwriting(handle):
            await self._reader.wait_for_readers(handle)
        else:
            await self._memory.locks.wait_for(file)
        draft = file.draft_for(handle, appending=offset is None)
        if in_place:
            draft.take_in_tail()
            if file.state is not FileState.REGULAR:
                file.make_whole()
        return draft

    def _edit_of_last_read(self, handle: Handle, draft: Draft, offset: int) -> Draft:
        """A first change in place is guarded as a truncation is, unless it only adds to the end."""
        file, guard = handle.file, self.overwrites.guard
        if handle.dirty is Dirty.NONE and offset < len(draft.data):
            self.overwrites.check_side_file(file, handle.process)
        if draft.appends or file.state is not FileState.REGULAR:
            return draft
        if draft.changes_nothing and draft.reader and not self._memory.rebaser.merges(file.path):
            # Until now it has held nobody back.
            self.base_for(file, (self._tree.file_at(file.path) or file).stored, handle.process)
        if _is_overwriting(handle):
            return draft
        seen = guard.seen_by(file.path, handle.process)
        if (seen or draft.reader) and not handle.process.is_kin(draft.process):
            draft = file.own_draft_of(file.stored, handle)  # only unguarded writers share one
        if draft is not handle.draft and offset < len(draft.data):
            base, _ = self.base_for(file, file.stored, handle.process)
            if base.sha256 != file.base_sha256:
                if base.content is None or offset > len(base.content):
                    raise guard.refuse(file.path, handle.process)
                draft = file.own_draft_of(base, handle)
        draft.reader = draft.reader or (seen.holder if seen else None)
        if offset < len(draft.data):
            self._reader.note_overwrite(handle)
        if draft is not handle.draft or offset < len(draft.data):  # else its text only goes on
            file.changing_since = self._memory.clock.now()
        return draft

    @asynccontextmanager
    async def _ending_save_if_refused(self, handle: Handle) -> AsyncIterator[None]:
        """A refused write kills its save, or the close that follows would store a prefix."""
        _repeat_error(handle)
        try:
            yield
        except StoreError as error:
            file, draft = handle.file, handle.draft
            # The kernel copies a write into its page before it asks. A new mtime drops that page.
            file.pages_stale, file.mtime_ns = True, file.mtime_ns + handle.reads_pages
            self._tree.on_stale_attributes(file.inode)
            if file.state is FileState.REGULAR:
                handle.dead_save = error.errno
                await self._memory.locks.wait_for(file)
                if draft and handle.dirty is not Dirty.NONE:
                    write = self._give_up(handle, draft, error.errno)
                    await self._memory.failures.keep(write, error.message)
            raise

    def _give_up(self, handle: Handle, draft: Draft, errno: int) -> Write:
        """End a handle's save, and return its bytes. Others' appends go on without them."""
        file = handle.file
        others = file.handles if file.is_local else file.writers_of(draft)
        others = [h for h in others if h is not handle and h.mode.appends and not h.dead_save]
        if not (draft.appends and others) or draft.save.unsettled:
            write = file.as_write(draft, cut_off=True)
            self._tree.revert(file, draft, errno)
            return write
        own = draft.withdraw(handle)
        if not file.writers_of(draft):  # the file is still to be created
            file.claim(others[0], draft, Dirty.TRUNCATED)
        file.pages_stale = True
        self._tree.on_stale_attributes(file.inode)
        return Write(file.path, own, WriteKind.APPEND, file.stored, incomplete=True)


def _is_overwriting(handle: Handle) -> bool:
    """Whether it has begun a whole text, which has its base by now."""
    return handle.dirty is not Dirty.NONE and handle.draft is not None and not handle.draft.appends


def _repeat_error(handle: Handle) -> None:
    if handle.dead_save is not None:
        raise PosixError(handle.dead_save)
