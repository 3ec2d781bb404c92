"""Limits that a write meets while its file is open, so that a refusal comes before close."""

import codecs

from agent_memory_fuse.fs.files import File
from agent_memory_fuse.fs.tree import Tree
from agent_memory_fuse.memory.limits import NOT_TEXT
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.errors import Reason, StoreError

SIDE_FILE_LIMIT = 16 * 1024 * 1024
SIDE_FILES_LIMIT = 64 * 1024 * 1024

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def check_growth(memory: Memory, tree: Tree, file: File, size: int, *, appending: bool) -> None:
    """Refuse to let `file` reach `size`."""
    if not file.state.is_never_sent_as_is:
        if appending and file.only_appended and (known := memory.index.find(file.path)):
            size += known.item.size - file.base_size  # it will go on the newest version
        memory.limits.check_size(size)
    elif size > file.size:
        if size > SIDE_FILE_LIMIT:
            raise StoreError(
                Reason.CONTENT_TOO_LARGE, f"a temporary file holds at most {SIDE_FILE_LIMIT} bytes"
            )
        others = (o for o in tree.active if o is not file and o.state.is_never_sent_as_is)
        if size + sum(other.size for other in others) > SIDE_FILES_LIMIT:
            raise StoreError(
                Reason.QUOTA_EXCEEDED,
                f"temporary files hold at most {SIDE_FILES_LIMIT} bytes in all",
            )


def check_text(file: File, offset: int, chunk: bytes) -> None:
    """Refuse a write at the end that leaves the text invalid, whatever may follow it."""
    if file.state.is_never_sent_as_is or offset + len(chunk) <= file.size:
        return
    # Start at a character boundary: the last character before the chunk may be incomplete.
    before = b"" if offset > file.size else bytes(file.content[max(0, offset - 4) : offset])
    text = before + chunk
    if offset > len(before):
        text = text[:3].lstrip(_CONTINUATION_BYTES) + text[3:]
    try:
        codecs.getincrementaldecoder("utf-8")().decode(text, final=False)
    except UnicodeDecodeError:
        raise StoreError(Reason.INVALID_ENCODING, NOT_TEXT) from None
