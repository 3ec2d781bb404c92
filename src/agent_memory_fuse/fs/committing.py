"""Handing a file's draft to `memory`, and what the outcome means for the file."""

from agent_memory_fuse.fs.files import File
from agent_memory_fuse.fs.tree import Tree
from agent_memory_fuse.memory.memory import Memory


async def commit(memory: Memory, tree: Tree, file: File) -> None:
    """The caller holds the file's lock. If this fails, the draft stays, and is in recovery too."""
    write = file.as_write()
    own_text, base = write.own_text, write.base
    try:
        with file.saving():
            stored = (await memory.save(write)).content or b""
    finally:
        if write.base is not base and write.base and write.base.content is not None:
            tree.rebase(file, write.base.content)  # an earlier try had landed
    if stored != own_text:
        # Merged with another writer's text, which only a new inode may show to readers.
        tree.detach(file)
        if any(handle.mode.reads or handle.mode.overwrites for handle in file.handles):
            stored = own_text
    tree.note_stored(file, stored)
    tree.reconcile(file.path)
