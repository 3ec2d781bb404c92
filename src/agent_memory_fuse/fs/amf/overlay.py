"""The filesystem with `.amf` laid under it: a generated name shows where nothing stored has it.

The calls of a warm read hand an ordinary file's coroutine straight back, and add none of their own.
"""

import errno
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import trio

from agent_memory_fuse.fs.amf.contents import CHANGES, ERRORS, HISTORY, TOP, Contents, Past
from agent_memory_fuse.fs.amf.nodes import FIRST_NUMBER
from agent_memory_fuse.fs.filesystem import Filesystem, Opened
from agent_memory_fuse.fs.tree.attributes import Attributes
from agent_memory_fuse.fs.tree.folder_nodes import FolderNode
from agent_memory_fuse.fs.tree.handles import HandleId, Mode
from agent_memory_fuse.fs.tree.states import Inode
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.errors import PosixError, StoreError

T = TypeVar("T")
Call = Coroutine[Any, Any, T]

_NAMES = frozenset(paths.split(path)[1].encode() for path in (TOP, ERRORS, CHANGES, HISTORY))
_SERVICE_GETS = 1.0  # seconds to say whether a name is stored


class FilesystemWithAmf(Filesystem):
    def __init__(
        self, memory: Memory, proc: Path = Path("/proc"), past: Past | None = None
    ) -> None:
        super().__init__(memory, proc)
        self._amf = Contents(memory, past)

    # Reading

    def lookup(self, parent: Inode, name: bytes, caller: int = 0) -> Call[Attributes]:
        if parent < FIRST_NUMBER and name not in _NAMES:
            return Filesystem.lookup(self, parent, name, caller)
        return self._lookup_in_both(parent, name, caller)

    def getattr(self, inode: Inode, caller: int = 0) -> Call[Attributes]:
        if inode < FIRST_NUMBER:
            return Filesystem.getattr(self, inode, caller)
        return self._stat_generated(inode)

    def open(self, inode: Inode, flags: int, caller: int = 0) -> Call[Opened]:
        if inode < FIRST_NUMBER:
            return Filesystem.open(self, inode, flags, caller)
        return self._open_generated(inode, flags)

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
        return (super().readdir if handle < FIRST_NUMBER else self._amf.readdir)(handle, start)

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
        """And only a change comes here with a generated name."""
        if name in _NAMES and (path := self._fixed_path(parent, name)) and not self._is_taken(path):
            raise PosixError(errno.EROFS)
        return Filesystem._path(self, parent, name)

    # Whose a name is

    async def _lookup_in_both(self, parent: Inode, name: bytes, caller: int) -> Attributes:
        if parent >= FIRST_NUMBER:
            return await self._amf.lookup(paths.join(self._amf.path_of(parent), names.decode(name)))
        if path := self._fixed_path(parent, name):
            # As far as the service answers: errors.md is needed most in an outage.
            wait = 0 if self._memory.remote.failing else _SERVICE_GETS
            with trio.move_on_after(wait), suppress(StoreError):
                await self._memory.fresh.confirm_name(path)
            if not self._is_taken(path):
                return await self._amf.lookup(path)
        return await super().lookup(parent, name, caller)

    def _fixed_path(self, parent: Inode, name: bytes) -> str | None:
        path = paths.join(self._folder(parent).path, name.decode())
        return path if path in self._amf.fixed_paths else None

    def _is_taken(self, path: str) -> bool:
        """A file that an editor has moved aside keeps its claim to the name."""
        return self._tree.is_ours_alone(path) or self._tree.node_at(path) is not None

    async def _stat_generated(self, inode: Inode) -> Attributes:
        return self._amf.stat(inode)

    async def _open_generated(self, inode: Inode, flags: int) -> Opened:
        if Mode.of(flags).writes:
            raise PosixError(errno.EROFS)
        return Opened(await self._amf.open(inode), keep_pages=False, is_direct=False)


async def _nothing() -> None:
    pass
