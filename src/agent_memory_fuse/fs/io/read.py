"""What a handle reads, and what that tells the read guard.

Most reads are served from the kernel's pages, unknown to us, so an open counts as a read. That is
too coarse for a file that one process changes while another has it open. New handles of such a
file get a snapshot instead: each read reaches us, and is of one whole text.
"""

from contextlib import suppress

import trio

from agent_memory_fuse.fs.guard import pages
from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.tree.drafts import Draft
from agent_memory_fuse.fs.tree.files import CLOSE_COMES_WITHIN, Handle
from agent_memory_fuse.fs.tree.handles import Progress, Snapshot
from agent_memory_fuse.fs.tree.states import FileState
from agent_memory_fuse.fs.tree.tree import Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.changes import UNKNOWN_TEXT
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256

_READ_ENDS_WITHIN = 0.25
_CALL_ENDS_WITHIN = 0.5  # of our answer to it
_SAVE_ENDS_WITHIN = 10.0
_CONTENDED_FOR = 10.0
_POLL = 0.002
_OPENS_ITS_TARGET = b"rsync"  # also when it has no use for the old text


class Reader:
    def __init__(self, memory: Memory, tree: Tree, guard: ReadGuard, committer: Committer) -> None:
        self._memory = memory
        self._tree = tree
        self._guard = guard
        self._committer = committer
        self._now = memory.clock.now

    def note_open(self, handle: Handle) -> None:
        """Many programs open a file only to write or to lock it, which must lift no guard."""
        file, process = handle.file, handle.process
        if process.is_bystander:
            return
        is_shared = len(file.handles) > 1 or bool(file.drafts)
        digest = self._digest(handle, self._whole_text(handle)) if file.drafts else file.base_sha256
        is_behind = self._guard.is_behind(file.path, digest, process)
        is_empty = not file.size  # so no read of its pages reaches us
        if is_behind and is_empty and (seen := self._guard.seen_by(file.path, process)):
            is_behind = not seen.was_refused  # many readers stop at the size, and retry
        for other in file.handles if is_shared else ():
            is_firm = self._guard.goes_by_own_read(file.path, other.process)
            if is_firm and other.process in process.lineage[1:] and _is_locked(other):
                self._guard.yield_to_children(file.path, other.process, other.active_at)
        if file.state is FileState.REGULAR and (
            handle.active_at < file.contended_until
            or handle.mode.writes_past_pages
            or (is_behind and is_empty)
            or (is_shared and self._must_read_apart(handle, is_behind=is_behind))
        ):
            handle.snapshot = Snapshot()
            handle.snapshot.note_stat(file.size, bytes(self._whole_text(handle)))
            self._tree.on_stale_attributes(file.inode)
        elif is_behind or is_shared or handle.mode.writes or process.name == _OPENS_ITS_TARGET:
            file.pages_stale = True  # so that a read reaches us
        else:
            handle.progress = Progress.UNSEEN
        if file.drafts and _written_by_others(handle):  # which may yet be taken back
            handle.older_text = bytes(file.content)
        may_read_unseen = handle.progress is Progress.UNSEEN or (
            is_empty and not handle.mode.truncates
        )
        if may_read_unseen and not is_behind and file.state is not FileState.UNLINKED:
            self._guard.note_read(file.path, digest, file.item_id, process)

    async def wait_for_readers(self, writer: Handle) -> None:
        """Before old text changes: a reader in mid-file would get parts of two texts.

        It also waits for the file's lock, and both hold until the caller next awaits.
        """
        file = writer.file

        def in_mid_read() -> list[Handle]:
            since = self._now() - _READ_ENDS_WITHIN
            return [handle for handle in _other_readers(writer) if handle.active_at > since]

        await self._memory.locks.wait_for(file)
        if file.state is FileState.REGULAR and in_mid_read():
            file.contended_until = self._now() + _CONTENDED_FOR
            with trio.move_on_after(_READ_ENDS_WITHIN):
                while any(handle.reads_pages for handle in in_mid_read()):
                    await trio.sleep(_POLL)
            await self._memory.locks.wait_for(file)

    def note_change(self, writer: Handle) -> None:
        for handle in _other_readers(writer):
            if handle.reads_pages and handle.older_text is None:
                handle.older_text = bytes(writer.file.content)
                handle.older_locks = frozenset(handle.process.locks_for(writer.file.inode))
                if self._now() < handle.active_at + _CALL_ENDS_WITHIN and pages.awaits_text(handle):
                    handle.progress = Progress.UNSEEN

    def note_overwrite(self, writer: Handle) -> None:
        """Whoever still has the pages may see anything, and must read again before it saves."""
        file = writer.file
        is_guarded = file.state in (FileState.REGULAR, FileState.TEMPORARY)
        self.note_change(writer)
        for handle in _other_readers(writer) if is_guarded else ():
            handle.was_overwritten = True
            if handle.reads_pages and not pages.is_done_reading(handle):
                self._guard.note_torn(file.path, handle.process)

    async def wait_for_other_editors(self, handle: Handle) -> None:
        """Editors that take turns under a lock often unlock before they close, or never close."""
        file = handle.file
        if file.state is not FileState.REGULAR or handle.draft in file.drafts:
            return
        if not (written := _written_by_others(handle)):
            return
        for draft in written:
            editors = [h.process for h in file.writers_of(draft) if h.mode.reads]
            if editors and all(handle.process.has_turn_after(p, file.inode) for p in editors):
                with trio.move_on_after(_SAVE_ENDS_WITHIN), suppress(StoreError):
                    await self._committer.commit_in_turn(file, draft)  # else its close tries again
        with trio.move_on_at(file.changing_since + CLOSE_COMES_WITHIN):
            while any(draft in file.rewrites for draft in written):
                await trio.sleep(_POLL)
        with trio.move_on_after(_SAVE_ENDS_WITHIN), suppress(StoreError):
            await self._memory.locks.wait_for(file)
        if all(draft.process in handle.process.lineage for draft in written):
            handle.active_at = self._now()  # its parent may be waiting for it to read that text

    def read(self, handle: Handle, offset: int, size: int) -> bytes:
        file = handle.file
        if handle.snapshot and file.state is FileState.REGULAR:
            text = self._read_snapshot(handle, handle.snapshot, offset, size)
        else:
            text = file.content
            self._note_paged_in(handle, offset)
        handle.active_at = self._now()
        return bytes(text[offset : offset + size])

    def _must_read_apart(self, handle: Handle, *, is_behind: bool) -> bool:
        """Whether the pages would show it half a save, or hide a read that we must know of."""
        file = handle.file

        def awaits_read(other: Handle) -> bool:
            if other.mode.writes or handle.mode.writes:  # its writes go into the pages first
                return True
            is_other_behind = self._guard.is_behind(file.path, file.base_sha256, other.process)
            return is_behind or (other.progress is Progress.NONE and is_other_behind)

        others = (h for h in file.handles if h.reads_pages and h.process is not handle.process)
        now = handle.active_at
        if now < file.changing_since + CLOSE_COMES_WITHIN and _written_by_others(handle):
            return True
        # Until an append's call has returned, the kernel cuts the pages to the size before it.
        appenders = (other.process for other in file.handles if other.mode.appends)
        is_growing = now < file.appended_at + _CALL_ENDS_WITHIN
        if is_growing and not all(map(handle.process.acts_for, appenders)):
            return True
        return self._hides_draft(handle) or any(map(awaits_read, others))

    def _hides_draft(self, handle: Handle) -> bool:
        return handle.file.hides_draft_from(handle.process, handle.active_at)

    def _whole_text(self, handle: Handle) -> bytes | bytearray:
        return handle.file.saved_and_appended if self._hides_draft(handle) else handle.file.content

    def _note_paged_in(self, reader: Handle, offset: int) -> None:
        file = reader.file
        seen = file.state is FileState.UNLINKED and self._guard.seen_by(file.path, reader.process)
        if seen and (seen.holder is reader.process or reader.process.is_shell()):
            return  # its record is of what has the name now, or is out of date anyway
        text = bytes(file.content)
        if file.kernel.size > len(text):  # the kernel may fill the rest with NULs
            self._guard.note_torn(file.path, reader.process)
        elif pages.gets_whole_text(reader, offset, text):
            self._note_read(reader, text)
            reader.older_text = text if _written_by_others(reader) else None
            reader.progress, reader.was_overwritten = Progress.READING, False
        else:
            self._note_read_in_part(reader, text)
        if reader.progress is not Progress.READING:  # the kernel may ask twice for one read
            reader.progress = Progress.UNSEEN
        for other in _other_readers(reader):  # which may now read unknown to us
            if not other.reads_pages:
                continue
            is_behind = self._guard.is_behind(file.path, self._digest(other, text), other.process)
            if not (is_behind and other.progress is Progress.NONE):
                self._note_read_in_part(other, text)

    def _note_read_in_part(self, reader: Handle, text: bytes) -> None:
        if pages.may_be_torn(reader, text):
            self._guard.note_torn(reader.file.path, reader.process)
            return
        if reader.progress is Progress.NONE:
            reader.progress = Progress.UNSEEN
            self._note_read(reader, text if reader.older_text is None else reader.older_text)
        if reader.older_text is not None:
            reader.older_text = text

    def _read_snapshot(
        self, handle: Handle, snapshot: Snapshot, offset: int, size: int
    ) -> bytes | bytearray:
        file, present = handle.file, self._whole_text(handle)
        saved = handle.draft if offset == 0 and handle.draft not in file.drafts else None
        # An editor that has saved reads anew, unless a read that fstat sized would be cut short.
        if saved and not size == len(saved.text) < len(present):
            handle.draft = None
            snapshot.by_size.clear()
        if handle.draft and not handle.draft.appends:
            return handle.draft.text
        if offset == 0 or snapshot.text is None:
            text = snapshot.begin(size, bytes(present))
            if snapshot.may_stop_short and size < len(text):  # under a lock, it means to
                snapshot.may_stop_short = not _is_locked(handle)
        elif offset >= len(snapshot.text) and present.startswith(snapshot.text):  # as for `tail -f`
            text = snapshot.text = bytes(present)
            snapshot.may_stop_short = True
        elif snapshot.may_stop_short and offset < len(snapshot.text) <= offset + size:
            text = snapshot.text
        else:
            return snapshot.text
        self._note_read(handle, text[: offset + size] if snapshot.may_stop_short else text)
        snapshot.may_stop_short &= offset + size < len(text)
        return text

    def _note_read(self, handle: Handle, text: bytes) -> None:
        file = handle.file
        if handle.draft not in file.drafts:  # what it has written since its last save is no news
            handle.draft = None
        is_stored = text == file.base and not file.is_local
        digest = file.base_sha256 if is_stored else self._digest(handle, text)
        if digest and digest != UNKNOWN_TEXT.sha256 and digest == sha256(text):
            self._memory.remote.cache.offer(digest, text)  # for a merge
        self._guard.note_read(file.path, digest, file.item_id, handle.process)

    def _digest(self, handle: Handle, text: bytes | bytearray) -> str | None:
        """What having read `text` stands for. Only a stored text can be a base."""
        file, shown = handle.file, handle.file.shown_draft
        if shown is None or file.state is not FileState.REGULAR or text != file.content:
            return sha256(text)
        if file.is_left_by_owner(shown):  # so it is on its way to the service
            return sha256(text)
        is_unstored = _is_anothers_text(shown, handle) and text != file.base
        return UNKNOWN_TEXT.sha256 if is_unstored else file.base_sha256


def _other_readers(own: Handle) -> list[Handle]:
    return [
        handle
        for handle in own.file.handles
        if handle.mode.reads
        and not (handle.process.is_bystander or own.process.acts_for(handle.process))
    ]


def _is_locked(handle: Handle) -> bool:
    return bool(handle.process.locks_for(handle.file.inode))


def _written_by_others(handle: Handle) -> list[Draft]:
    return [d for d in handle.file.rewrites if _is_anothers_text(d, handle) and not d.is_bare]


def _is_anothers_text(draft: Draft, handle: Handle) -> bool:
    return not (draft.appends or handle.process.acts_for(draft.process))
