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
class GeneratedFolder:
    inode: Inode
    path: str
    mtime_ns: int = field(default_factory=time.time_ns)
    lookups: int = 0  # that the kernel has not forgotten


@dataclass(frozen=True, slots=True)
class GeneratedFile:
    """It never changes: other text gets another inode. So fstat and read always agree."""

    inode: Inode
    path: str
    size: int
    mtime_ns: int
    text: bytes | None = field(repr=False)  # None if each open must ask for it


def _room(file: GeneratedFile) -> int:
    return min(_ROOM_FOR_FILES, _ROOM_PER_FILE + len(file.text or b""))


class Nodes:
    """A folder lasts while the kernel holds it, since it may be someone's working folder.

    A file may be dropped at any time: after ESTALE the kernel looks its name up again.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count(FIRST_NUMBER)
        self._folders: dict[Inode, GeneratedFolder] = {}
        self._folder_at: dict[str, GeneratedFolder] = {}
        self._files = LRUCache[Inode, GeneratedFile](_ROOM_FOR_FILES, _room)
        self._inode_at = LRUCache[str, Inode](_ROOM_FOR_FILES // _ROOM_PER_FILE)

    def get(self, inode: Inode) -> GeneratedFolder | GeneratedFile:
        if node := self._folders.get(inode) or self._files.get(inode):
            return node
        raise PosixError(errno.ESTALE)

    def folder(self, path: str) -> GeneratedFolder:
        """Counts as a lookup."""
        if (folder := self._folder_at.get(path)) is None:
            folder = GeneratedFolder(Inode(next(self._numbers)), path)
            self._folders[folder.inode] = self._folder_at[path] = folder
        folder.lookups += 1
        return folder

    def forget(self, inode: Inode, lookups: int) -> None:
        if folder := self._folders.get(inode):
            folder.lookups -= lookups
            if folder.lookups <= 0:
                del self._folders[inode], self._folder_at[folder.path]

    def latest(self, path: str) -> GeneratedFile | None:
        inode = self._inode_at.get(path)
        return None if inode is None else self._files.get(inode)

    def file(self, path: str, size: int, mtime_ns: int, text: bytes | None = None) -> GeneratedFile:
        """The inode that it has had, unless it differs: `cp` refuses a file whose inode changes."""
        file = self.latest(path)
        if file is None or (file.size, file.text) != (size, text):
            file = GeneratedFile(Inode(next(self._numbers)), path, size, mtime_ns, text)
            self._files[file.inode], self._inode_at[path] = file, file.inode
        return file
