"""What a handle reads, and what that tells the read guard."""

from contextlib import suppress

import trio

from agent_memory_fuse.fs.tree.files import DraftState, FileState, Handle
from agent_memory_fuse.fs.tree.handles import Snapshot
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.errors import StoreError

_CLOSE_COMES_WITHIN = 1.0
_SAVE_ENDS_WITHIN = 10.0
_POLL = 0.002


class Reader:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    async def wait_for_other_editors(self, handle: Handle) -> None:
        """Editors that take turns under `flock` often unlock before they close.

        Where saves merge, only a close shows what they wrote, and the lock is hidden from us.
        """
        if not (handle.snapshot and handle.mode.writes) or handle.draft in handle.file.drafts:
            return
        written = [
            draft
            for draft in handle.file.drafts
            if not (draft.appends or draft.is_bare or draft.process is handle.process)
        ]
        with trio.move_on_after(_CLOSE_COMES_WITHIN):
            while any(draft.state is DraftState.PENDING for draft in written):
                await trio.sleep(_POLL)
        if written:
            with trio.move_on_after(_SAVE_ENDS_WITHIN), suppress(StoreError):
                await self._memory.locks.wait_for(handle.file)

    def read(self, handle: Handle, offset: int, size: int) -> bytes:
        file = handle.file
        if handle.snapshot and file.state is FileState.REGULAR:
            text = self._text_of_snapshot(handle, handle.snapshot, offset, size)
        else:
            self._note_read_by(handle)
            text = file.content
        return bytes(text[offset : offset + size])

    def _note_read_by(self, reader: Handle) -> None:
        """Once the kernel has the pages, any handle that uses them may read unknown to us."""
        file = reader.file
        sharers = [reader] if reader.reads_alone else [h for h in file.handles if not h.reads_alone]
        for handle in () if file.state is FileState.UNLINKED else sharers:
            if handle.mode.reads and not handle.has_read:
                handle.has_read = True
                self._memory.guard.note_read(file.path, file.base_sha256, handle.process)

    def _text_of_snapshot(
        self, handle: Handle, snapshot: Snapshot, offset: int, size: int
    ) -> bytes | bytearray:
        file = handle.file
        saved = handle.draft if offset == 0 and handle.draft not in file.drafts else None
        # An editor that has saved reads anew, unless a read that fstat sized would be cut short.
        if saved and not size == len(saved.text) < len(file.saved_and_appended):
            handle.draft = None
            snapshot.by_size.clear()
        if handle.draft and not handle.draft.appends:
            return handle.draft.text
        if offset == 0 or snapshot.text is None:
            text = snapshot.begin(size, file.saved_and_appended)
        elif offset < len(snapshot.text):
            return snapshot.text
        else:  # as for `tail -f`
            text = bytes(file.whole_text_for(handle))
            if text == snapshot.text:
                return text
            snapshot.text = text
        handle.has_read = True
        self._memory.note_read(file.path, text, handle.process)
        return text
