"""What stat shows for a node, and for how long the kernel may repeat it."""

import msgspec

from agent_memory_fuse.fs.files import File, FileState, Inode
from agent_memory_fuse.fs.tree import FolderNode, Node, Tree
from agent_memory_fuse.memory.memory import Memory

# A stored inode's attributes change only by this mount's doing, and then the kernel is told.
_UNTIL_TOLD = 3600.0


class Attributes(msgspec.Struct, gc=False):
    inode: Inode
    is_folder: bool
    size: int
    mtime_ns: int
    has_name: bool
    name_ttl: float  # for the link from the path to this inode
    attribute_ttl: float


class Describer:
    def __init__(self, memory: Memory, tree: Tree) -> None:
        self._ttl = memory.settings.metadata_ttl
        self._index = memory.index
        self._tree = tree

    def describe(self, node: Node, now: float) -> Attributes:
        """The TTLs are what is left of the bound, since the answer has aged here already."""
        return self._file(node, now) if isinstance(node, File) else self._folder(node, now)

    def _file(self, file: File, now: float) -> Attributes:
        record = self._index.find(file.path)
        if file.state is not FileState.STORED or record is None or not self._tree.is_named(file):
            has_name = file.state is not FileState.UNLINKED
            return Attributes(file.inode, False, file.size, file.mtime_ns, has_name, 0, 0)
        left = max(0.0, record.confirmed_at + self._ttl - now)
        return Attributes(
            file.inode, False, file.base_size, file.base_mtime_ns, True, left, _UNTIL_TOLD
        )

    def _folder(self, node: FolderNode, now: float) -> Attributes:
        known = self._index.folder(node.path)
        changed = known is not None and known.changed_ns > node.mtime_set_ns
        mtime_ns = known.changed_ns if known and changed else node.mtime_ns
        if self._tree.is_local_folder(node.path):
            left = self._ttl
        else:
            left = max(0.0, known.confirmed_at + self._ttl - now) if known else 0
        return Attributes(node.inode, True, 0, mtime_ns, True, left, self._ttl)
