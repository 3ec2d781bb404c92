"""The filesystem with `.amf` laid over its root, so that nothing stored can pass for a report.

The calls of a warm read hand an ordinary file's coroutine straight back, and add none of their own.
"""

import errno
import re
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any, TypeVar

from agent_memory_fuse.fs.amf.contents import TOP, Contents, Past
from agent_memory_fuse.fs.amf.nodes import FIRST_NUMBER
from agent_memory_fuse.fs.filesystem import Filesystem, Opened
from agent_memory_fuse.fs.tree.attributes import Attributes
from agent_memory_fuse.fs.tree.folder_nodes import FolderNode
from agent_memory_fuse.fs.tree.states import HandleId, Inode
from agent_memory_fuse.fs.tree.tree import ROOT_INODE
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.errors import PosixError

T = TypeVar("T")
Call = Coroutine[Any, Any, T]

_TOP, _STORED = TOP[1:].encode(), b".stored"
# A stored `.amf` shows as `.amf.stored`, and so whatever has that name must make way in turn.
_GIVES_WAY = re.compile(rb"\.amf(\.stored)*")


class FilesystemWithAmf(Filesystem):
    def __init__(
        self, memory: Memory, proc: Path = Path("/proc"), past: Past | None = None
    ) -> None:
        super().__init__(memory, proc)
        self._amf = Contents(memory, past)

    # Reading

    def lookup(self, parent: Inode, name: bytes, caller: int = 0) -> Call[Attributes]:
        if parent < FIRST_NUMBER and (name != _TOP or parent != ROOT_INODE):
            return Filesystem.lookup(self, parent, name, caller)
        return self._amf.lookup(parent, name)

    def getattr(self, inode: Inode, caller: int = 0) -> Call[Attributes]:
        if inode < FIRST_NUMBER:
            return Filesystem.getattr(self, inode, caller)
        return self._amf.stat(inode)

    def open(self, inode: Inode, flags: int, caller: int = 0) -> Call[Opened]:
        if inode < FIRST_NUMBER:
            return Filesystem.open(self, inode, flags, caller)
        return self._amf.open(inode, flags)

    def read(self, handle_id: HandleId, offset: int, size: int) -> bytes:
        if handle_id < FIRST_NUMBER:
            return Filesystem.read(self, handle_id, offset, size)
        return self._amf.read(handle_id, offset, size)

    def flush(self, handle_id: HandleId) -> Call[None]:
        return Filesystem.flush(self, handle_id) if handle_id < FIRST_NUMBER else _nothing()

    def fsync(self, handle_id: HandleId) -> Call[None]:
        return Filesystem.fsync(self, handle_id) if handle_id < FIRST_NUMBER else _nothing()

    def release(self, handle_id: HandleId) -> Call[None]:
        if handle_id < FIRST_NUMBER:
            return Filesystem.release(self, handle_id)
        self._amf.release(handle_id)
        return _nothing()

    def forget(self, inode: Inode, lookups: int) -> None:
        (super().forget if inode < FIRST_NUMBER else self._amf.forget)(inode, lookups)

    def attributes(self, inode: Inode, caller: int = 0) -> Attributes:
        if inode < FIRST_NUMBER:
            return super().attributes(inode, caller)
        return self._amf.attributes(inode)

    async def opendir(self, inode: Inode) -> HandleId:
        return await (super().opendir if inode < FIRST_NUMBER else self._amf.opendir)(inode)

    def readdir(self, handle: HandleId, start: int) -> Iterator[tuple[int, bytes, Attributes]]:
        entries = (super().readdir if handle < FIRST_NUMBER else self._amf.readdir)(handle, start)
        if handle >= FIRST_NUMBER or self._open_folders[handle].node.inode != ROOT_INODE:
            return entries
        return (
            (position, name + _STORED if _GIVES_WAY.fullmatch(name) else name, attributes)
            for position, name, attributes in entries
        )

    def releasedir(self, handle: HandleId) -> None:
        (super().releasedir if handle < FIRST_NUMBER else self._amf.releasedir)(handle)

    # Refusing changes

    def check_writable(self, inode: Inode) -> None:
        if inode >= FIRST_NUMBER:
            raise PosixError(errno.EROFS)
        super().check_writable(inode)

    async def link(self, inode: Inode, parent: Inode, name: bytes, caller: int = 0) -> Attributes:
        if inode >= FIRST_NUMBER:
            raise PosixError(errno.EPERM)
        return await super().link(inode, parent, name, caller)

    async def truncate(self, inode: Inode, size: int, caller: int = 0) -> Attributes:
        if inode >= FIRST_NUMBER:
            raise PosixError(errno.EROFS)
        return await super().truncate(inode, size, caller)

    def set_attributes(self, inode: Inode, *, mode: int | None, mtime_ns: int | None) -> None:
        if inode >= FIRST_NUMBER:
            raise PosixError(errno.EROFS)
        super().set_attributes(inode, mode=mode, mtime_ns=mtime_ns)

    def _folder(self, inode: Inode) -> FolderNode:
        """Only a change comes here with a generated folder."""
        if inode >= FIRST_NUMBER:
            raise PosixError(errno.EROFS)
        return Filesystem._folder(self, inode)

    def _path(self, parent: Inode, name: bytes) -> Call[str]:
        """And only a change comes here with the generated name."""
        if parent == ROOT_INODE and _GIVES_WAY.fullmatch(name):
            if name == _TOP:
                raise PosixError(errno.EROFS)
            name = name.removesuffix(_STORED)
        return Filesystem._path(self, parent, name)


async def _nothing() -> None:
    pass
