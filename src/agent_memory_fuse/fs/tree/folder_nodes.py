"""The inodes of folders. No I/O.

A call that is relative to a working folder is not repeated after ESTALE. So a folder's inode lasts
as long as the kernel holds it, even while the service has no file there.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from agent_memory_fuse.fs.tree.states import Inode
from agent_memory_fuse.model import paths


@dataclass(slots=True, eq=False)
class FolderNode:
    inode: Inode
    path: str
    mode: int | None = None  # None for the mount's default
    owner: int | None = None  # the user who created it here
    mtime_ns: int = field(default_factory=time.time_ns)
    ctime_ns: int = field(default_factory=time.time_ns)
    lookups: int = 0  # that the kernel has not forgotten
    is_removed: bool = False  # by a call here, after which the kernel never uses it again
    _stored_change: int | None = None

    def touch(self) -> None:
        """A name in it has come or gone."""
        self.mtime_ns = self.ctime_ns = max(time.time_ns(), self.ctime_ns + 1)

    def note_stored_change(self, changed_ns: int | None) -> None:
        """`changed_ns` is when its stored members last changed, or None if it has none."""
        if changed_ns != self._stored_change:
            self._stored_change = changed_ns
            self.touch()


class FolderNodes:
    def __init__(self, new_inode: Callable[[], Inode]) -> None:
        self._new_inode = new_inode
        self._by_path: dict[str, FolderNode] = {}
        self.by_inode: dict[Inode, FolderNode] = {}
        self.at(paths.ROOT)

    def at(self, path: str) -> FolderNode:
        node = self._by_path.get(path)
        if node is None:
            node = FolderNode(self._new_inode(), path)
            self._by_path[path] = self.by_inode[node.inode] = node
        return node

    def find(self, path: str) -> FolderNode | None:
        return self._by_path.get(path)

    def touch_parent(self, path: str) -> None:
        if node := self._by_path.get(paths.parent(path)):
            node.touch()

    def remove(self, path: str) -> None:
        if node := self._by_path.pop(path, None):
            node.is_removed = True
        self.touch_parent(path)

    def move(self, source: str, target: str) -> None:
        for node in [n for path, n in self._by_path.items() if paths.is_within(path, source)]:
            del self._by_path[node.path]
            node.path = target + node.path.removeprefix(source)
            if displaced := self._by_path.get(node.path):
                displaced.is_removed = True
            self._by_path[node.path] = node
        self.touch_parent(source)
        self.touch_parent(target)

    def sweep(self, exists: Callable[[str], bool]) -> None:
        for node in list(self.by_inode.values()):
            if node.lookups <= 0 and (node.is_removed or not exists(node.path)):
                del self.by_inode[node.inode]
                if not node.is_removed:
                    del self._by_path[node.path]
