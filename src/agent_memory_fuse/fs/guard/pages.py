"""What a handle that reads through the kernel's pages has seen, when its file changes beneath it.

The kernel asks us only for pages that it lacks, asks for them whole, and cuts or pads them to the
size that it was last told. So after another process's change, such a handle has the new text only
where that can be shown. If not, it keeps the old one after an append, and else it is torn.
"""

import mmap

from agent_memory_fuse.fs.tree.files import Handle
from agent_memory_fuse.fs.tree.handles import Progress


def gets_whole_text(reader: Handle, offset: int, text: bytes) -> bool:
    """Whether a read that reaches us gives it all of `text`, with what it has read before."""
    older = reader.older_text
    if older is None:
        return True
    position, has_read = _position(reader), reader.progress is Progress.READING
    is_at_the_end = has_read if position is None else 0 < position == len(older)
    if is_at_the_end and len(text) > len(older) and not may_be_torn(reader, text):
        return True  # it follows the file, as `tail -f` does
    return not (offset or position) and _starts_over(reader, is_at_the_start=position == 0)


def may_be_torn(reader: Handle, text: bytes) -> bool:
    """Whether reading on in `text` may give it what no version holds."""
    older = reader.older_text
    if older is None:
        return False
    is_changed = reader.was_overwritten or not text.startswith(older)
    return is_changed or (_position(reader) or 0) > len(older)


def awaits_text(editor: Handle) -> bool:
    """Whether its first read has yet to return, so that the kernel may ask us again for it."""
    return editor.mode.writes and editor.progress is Progress.READING and _position(editor) == 0


def is_done_reading(editor: Handle) -> bool:
    """Then an overwrite costs it nothing: should it read on, that will reach us."""
    if not editor.mode.writes or editor.progress is Progress.NONE:
        return False
    if editor.progress is Progress.WROTE:
        return True
    position, size = _position(editor), len(editor.older_text or b"")
    return position == size if position else size <= mmap.PAGESIZE


def _starts_over(reader: Handle, *, is_at_the_start: bool) -> bool:
    """A first read won't do: it may be for the old size, since Node reads just what fstat said.

    It takes an editor that comes back, or a program that has waited for a lock.
    """
    progress, process = reader.progress, reader.process
    is_rereading = is_at_the_start and reader.mode.writes and progress is Progress.READING
    if is_rereading or progress is Progress.WROTE:
        return True
    if process.is_shell():  # its lock is taken by a command that has ended, and may not be listed
        return is_at_the_start or progress is Progress.NONE
    locked = process.locks_for(reader.file.inode)
    return reader.file.inode in locked or bool(locked - reader.older_locks)


def _position(handle: Handle) -> int | None:
    """None for another user's process."""
    return min(handle.process.offsets_in(handle.file.inode) or (), default=None)
