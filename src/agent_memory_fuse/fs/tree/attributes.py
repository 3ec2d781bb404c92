"""What stat shows for a node, and for how long the kernel may repeat it.

A file's mtime is the service's time of the change, or this machine's for a change made here.
A TTL is what is left of its bound, since the answer has aged here already.
"""

from collections.abc import Callable

import msgspec

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.tree.files import File
from agent_memory_fuse.fs.tree.folder_nodes import FolderNode
from agent_memory_fuse.fs.tree.states import FileState, Inode
from agent_memory_fuse.fs.tree.tree import Node, Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.read.index import KnownFile

# A stored inode's attributes change only by this mount's doing, and then the kernel is told.
_UNTIL_TOLD = 3600.0
_USUAL_UMASK = 0o022
_WRITE_BITS = 0o222


class Attributes(msgspec.Struct, gc=False):
    inode: Inode
    is_folder: bool
    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    has_name: bool
    name_ttl: float  # for the link from the path to this inode
    attribute_ttl: float
    owner: int | None = None  # None for the mount's user


class AttributeBuilder:
    def __init__(self, memory: Memory, tree: Tree) -> None:
        self._settings = memory.settings
        self._index = memory.index
        self._tree = tree
        self._protect = memory.rules.protect
        self._file_ttl = memory.settings.file_stat_ttl

    def stat(self, node: Node, now: float, process: Callable[[], Process]) -> Attributes:
        if not isinstance(node, File):
            return self.folder(node, now)
        known = self._index.find(node.path) if self._tree.is_named(node) else None
        attributes = self.file(node, known, now)
        if not node.handles:
            return attributes
        if node.drafts and node.hides_draft_from(process(), now):
            saved_size = len(node.saved_and_appended)
            if saved_size > attributes.size and not _will_read_draft(node, process()):
                attributes.size = saved_size
        if any(handle.snapshot for handle in node.handles):
            # Its handles see different texts. A size that is too large cuts no read short.
            own = [handle for handle in node.handles if handle.process.is_kin(process())]
            sizes = (len(node.whole_text_for(handle)) for handle in own if handle.snapshot)
            attributes.size = max([attributes.size, *sizes])
            for handle in own:
                if handle.snapshot:
                    handle.snapshot.note_stat(attributes.size, node.saved_and_appended)
                    # During a truncation the kernel shows a size of its own, whatever we say.
                    handle.snapshot.may_stop_short |= node.shown_draft is not None
        node.kernel.size = attributes.size
        return attributes

    def mode_at_creation(self, node: Node, asked: int, umask: int) -> int | None:
        """A program that asks for nothing in particular gets the default, less an unusual umask."""
        is_file = isinstance(node, File)
        if asked != (0o666 if is_file else 0o777) & ~umask:
            return asked
        default = self._settings.file_mode if is_file else self._settings.dir_mode
        return default & ~(umask & ~_USUAL_UMASK) if umask & ~_USUAL_UMASK else None

    def file(self, file: File, known: KnownFile | None, now: float) -> Attributes:
        """`known` is what is stored under its name, if it still has that."""
        mode = self._settings.file_mode if file.mode is None else file.mode
        if self._protect.naming(file.path):
            mode &= ~_WRITE_BITS
        name_ttl = attribute_ttl = 0.0
        if known and not file.drafts:
            name_ttl = max(0.0, known.confirmed_at + self._file_ttl - now)
            attribute_ttl = _UNTIL_TOLD
        if file.handles and any(handle.snapshot for handle in file.handles):
            attribute_ttl = 0  # its fstat must reach us
        has_name, time = file.state is not FileState.UNLINKED, file.mtime_ns
        ttls, file.kernel.size = (name_ttl, attribute_ttl), file.size
        return Attributes(
            file.inode, False, mode, file.kernel.size, time, time, has_name, *ttls, file.owner
        )

    def folder(self, node: FolderNode, now: float) -> Attributes:
        mode = self._settings.dir_mode if node.mode is None else node.mode
        if self._protect.naming(node.path, is_folder=True):
            mode &= ~_WRITE_BITS
        known = self._index.folder(node.path)
        node.note_stored_change(known.changed_ns if known else None)
        name_ttl = self._settings.metadata_ttl
        if not self._tree.is_local_folder(node.path):
            name_ttl = max(0.0, known.confirmed_at + name_ttl - now) if known else 0
        listed_at = self._index.listed_at(node.path)
        attribute_ttl = max(0.0, listed_at + self._settings.folder_stat_ttl - now)
        times, has_name = (node.mtime_ns, node.ctime_ns), not node.is_removed
        ttls = name_ttl, attribute_ttl
        return Attributes(node.inode, True, mode, 0, *times, has_name, *ttls, node.owner)


def _will_read_draft(file: File, process: Process) -> bool:
    """Through the pages, which a larger size would pad, since it has taken over a lock."""
    reads_pages = any(handle.reads_pages and handle.process is process for handle in file.handles)
    return reads_pages and bool(file.size and process.locks_for(file.inode))
