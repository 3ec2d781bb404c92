"""Limits that a write meets while its file is open, so that a refusal comes before close."""

import codecs

from agent_memory_fuse.fs.tree.drafts import Draft
from agent_memory_fuse.fs.tree.files import File, Handle
from agent_memory_fuse.fs.tree.states import FileState
from agent_memory_fuse.fs.tree.tree import Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.write.rules import NOT_TEXT
from agent_memory_fuse.model.errors import Reason, StoreError

SIDE_FILE_LIMIT = 16 * 1024 * 1024
SIDE_FILES_LIMIT = 64 * 1024 * 1024

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def check_growth(memory: Memory, tree: Tree, file: File, draft: Draft, size: int) -> None:
    """Refuse to let `draft` reach `size`."""
    if file.state is FileState.REGULAR:
        if draft.appends and (known := memory.index.find(file.path)):
            in_flight = draft.save.landed.own_text if file.is_saving and draft.save.landed else b""
            size += known.item.size - len(in_flight)  # it will go on the newest version
        memory.rules.check_size(size + len(draft.tail))
    elif size > len(draft.data):
        if size > SIDE_FILE_LIMIT:
            raise StoreError(
                Reason.CONTENT_TOO_LARGE, f"a temporary file holds at most {SIDE_FILE_LIMIT} bytes"
            )
        others = (o for o in tree.active if o is not file and o.state is not FileState.REGULAR)
        if size + sum(other.size for other in others) > SIDE_FILES_LIMIT:
            raise StoreError(
                Reason.QUOTA_EXCEEDED,
                f"temporary files hold at most {SIDE_FILES_LIMIT} bytes in all",
            )


def check_text(file: File, draft: Draft, offset: int, chunk: bytes) -> None:
    """Refuse a write at the end that leaves the text invalid, whatever may follow it."""
    data = draft.data
    if file.state is not FileState.REGULAR or offset + len(chunk) <= len(data):
        return
    # Start at a character boundary: the last character before the chunk may be incomplete.
    before = b"" if offset > len(data) else bytes(data[max(0, offset - 4) : offset])
    text = before + chunk
    if offset > len(before):
        text = text[:3].lstrip(_CONTINUATION_BYTES) + text[3:]
    try:
        codecs.getincrementaldecoder("utf-8")().decode(text, final=False)
    except UnicodeDecodeError:
        raise StoreError(Reason.INVALID_ENCODING, NOT_TEXT) from None


def whole_characters(handle: Handle, chunk: bytes) -> bytes:
    """Of an append: others' bytes may come next, so half a character waits with its handle."""
    chunk = handle.half_character + chunk
    try:
        _, whole = codecs.utf_8_decode(chunk, "strict", False)
    except UnicodeDecodeError:
        raise StoreError(Reason.INVALID_ENCODING, NOT_TEXT) from None
    handle.half_character = chunk[whole:]
    return chunk[:whole]
