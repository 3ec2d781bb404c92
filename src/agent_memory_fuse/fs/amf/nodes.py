"""The inodes of generated files and folders, which no ordinary one can share. No I/O."""

import errno
import itertools
import time
from dataclasses import dataclass, field

from cachetools import LRUCache

from agent_memory_fuse.fs.tree.states import Inode
from agent_memory_fuse.model.errors import PosixError

# Of inodes and handles alike, so that one comparison tells whose a call is.
FIRST_NUMBER = 1 << 48

_ROOM_FOR_FILES = 4 * 1024 * 1024
_ROOM_PER_FILE = 1024


@dataclass(slots=True, eq=False)
class Node:
    """A file never changes: other text gets another inode. So fstat and read always agree."""

    inode: Inode
    path: str
    mtime_ns: int
    size: int | None = None  # None for a folder
    text: bytes = field(default=b"", repr=False)  # not of a version, which each open asks for
    lookups: int = 0  # of a folder, that the kernel has not forgotten


def _room(file: Node) -> int:
    return min(_ROOM_FOR_FILES, _ROOM_PER_FILE + len(file.text))


class Nodes:
    """A folder lasts while the kernel holds it, since it may be someone's working folder.

    A file may be dropped at any time: after ESTALE the kernel looks its name up again.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count(FIRST_NUMBER)
        self._folders: dict[Inode, Node] = {}
        self._folder_at: dict[str, Node] = {}
        self._files = LRUCache[Inode, Node](_ROOM_FOR_FILES, _room)
        self._inode_at = LRUCache[str, Inode](_ROOM_FOR_FILES // _ROOM_PER_FILE)

    def get(self, inode: Inode) -> Node:
        if node := self._folders.get(inode) or self._files.get(inode):
            return node
        raise PosixError(errno.ESTALE)

    def folder(self, path: str) -> Node:
        """Counts as a lookup."""
        if (folder := self._folder_at.get(path)) is None:
            folder = Node(Inode(next(self._numbers)), path, time.time_ns())
            self._folders[folder.inode] = self._folder_at[path] = folder
        folder.lookups += 1
        return folder

    def forget(self, inode: Inode, lookups: int) -> None:
        if folder := self._folders.get(inode):
            folder.lookups -= lookups
            if folder.lookups <= 0:
                del self._folders[inode], self._folder_at[folder.path]

    def latest(self, path: str) -> Node | None:
        inode = self._inode_at.get(path)
        return None if inode is None else self._files.get(inode)

    def file(self, path: str, size: int, mtime_ns: int, text: bytes = b"") -> Node:
        """The inode that it has had, unless it differs: `cp` refuses a file whose inode changes."""
        file = self.latest(path)
        if file is None or (file.size, file.text) != (size, text):
            file = Node(Inode(next(self._numbers)), path, mtime_ns, size, text)
            self._files[file.inode], self._inode_at[path] = file, file.inode
        return file
