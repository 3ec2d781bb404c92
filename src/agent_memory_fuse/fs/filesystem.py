"""The filesystem's calls, by inode and handle, as the FUSE adapter makes them.

Each returns, raises PosixError with an ordinary errno, or raises a StoreError that it has logged.
"""

import errno
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_memory_fuse.fs.attributes import Attributes, Describer
from agent_memory_fuse.fs.draining import Drain
from agent_memory_fuse.fs.files import Handle, HandleId, Inode, Mode
from agent_memory_fuse.fs.folders import Folders
from agent_memory_fuse.fs.opening import Opener
from agent_memory_fuse.fs.renaming import Renamer
from agent_memory_fuse.fs.status import FilesystemStatus
from agent_memory_fuse.fs.temporary import Temporaries
from agent_memory_fuse.fs.tree import FolderNode, Tree
from agent_memory_fuse.fs.writing import Writer
from agent_memory_fuse.memory import names
from agent_memory_fuse.memory.errors import PosixError
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model import paths


class Opened(NamedTuple):
    handle: HandleId
    keep_pages: bool  # whether what the kernel has cached for the inode is still good


class Usage(NamedTuple):
    files: int
    max_files: int
    size: int
    max_size: int
    max_name: int


@dataclass(slots=True)
class _OpenFolder:
    node: FolderNode
    members: list[str] = field(default_factory=list)


class Filesystem:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._tree = tree = Tree(memory.index)
        self._temporaries = Temporaries(memory, tree)
        self._opener = Opener(memory, tree)
        self._writer = Writer(memory, tree, self._temporaries)
        self._renamer = Renamer(memory, tree, self._temporaries)
        self._folders = Folders(memory, tree, self._temporaries)
        drain = Drain(memory, tree, self._temporaries, self._writer)
        self.settle, self.rescue = drain.settle, drain.rescue
        self._describer = Describer(memory, tree)
        self._open_folders: dict[HandleId, _OpenFolder] = {}
        self._folder_handle_ids = itertools.count(1)
        memory.exact.on_change = tree.note_changed
        memory.new_files.mount = tree
        memory.failures.open_saves = lambda: [f.draft.save for f in tree.active if f.draft]

    # The mount's life

    async def refresh(self) -> None:
        await self._memory.fresh.list(paths.ROOT, self._memory.clock.now(), shallow=False)
        self._tree.sweep()

    def on_stale_attributes(self, tell_kernel: Callable[[Inode], None]) -> None:
        self._tree.on_stale_attributes = tell_kernel

    @property
    def read_only(self) -> bool:
        return self._memory.limits.read_only

    def status(self) -> FilesystemStatus:
        states = [file.state for file in self._tree.active]
        return FilesystemStatus(
            read_only=self.read_only,
            files=self._memory.index.file_count,
            open_files=sum(bool(file.handles) for file in self._tree.active),
            pending_files=sum(state.is_unsaved for state in states),
            temporary_files=sum(state.is_side_file for state in states),
            unstorable_files=self._temporaries.unstorable(),
            inodes=self._tree.inode_count,
            cache_bytes=int(self._memory.remote.cache.currsize),
            cache_limit=self._memory.settings.cache_size,
            failures=dict(self._memory.failures.by_reason),
            last_error=self._memory.failures.last,
            service_failing=self._memory.remote.failing,
            failed_saves=self._memory.failures.failed_saves,
            unrecovered_saves=self._memory.failures.unrecovered_saves,
        )

    def usage(self) -> Usage:
        index, settings = self._memory.index, self._memory.settings
        max_files = max(settings.max_files, index.file_count)
        max_size = max(max_files * settings.max_file_size, index.total_size)
        max_name = self._memory.remote.dialect.max_path_bytes - len(paths.ROOT)
        return Usage(index.file_count, max_files, index.total_size, max_size, max_name)

    # Names

    async def lookup(self, parent: Inode, name: bytes, caller: int = 0) -> Attributes:
        path = self._path(parent, name)
        with self._memory.failures.watch("lookup", path):
            if not (self._tree.is_ours_alone(path) or self._tree.is_local_folder(path)):
                await self._memory.fresh.confirm_name(path)
            node = await self._opener.prepare_retry(caller, path, self._tree.node_at(path))
        if node is None:
            raise PosixError(errno.ENOENT)
        return self._describer.describe(node, self._memory.clock.now())

    def getattr(self, inode: Inode) -> Attributes:
        return self._describer.describe(self._tree.node(inode), self._memory.clock.now())

    def set_mtime(self, inode: Inode, mtime_ns: int | None) -> None:
        """Remembered in this mount alone. Modes and owners aren't, and come with None."""
        node = self._tree.node(inode)
        if self.read_only:
            raise PosixError(errno.EROFS)
        if mtime_ns is not None:
            node.set_mtime(mtime_ns)

    def mkdir(self, parent: Inode, name: bytes) -> Attributes:
        path = self._path(parent, name)
        with self._changing("mkdir", path):
            return self.getattr(self._folders.make(path).inode)

    async def rmdir(self, parent: Inode, name: bytes) -> None:
        path = self._path(parent, name)
        with self._changing("rmdir", path):
            await self._folders.remove(path)

    async def unlink(self, parent: Inode, name: bytes) -> None:
        path = self._path(parent, name)
        with self._changing("unlink", path):
            await self._renamer.unlink(path)

    async def rename(
        self, parent: Inode, name: bytes, new_parent: Inode, new_name: bytes, *, replace: bool
    ) -> None:
        source, target = self._path(parent, name), self._path(new_parent, new_name)
        with self._changing("rename", source):
            if source != target:
                mover = self._folders if self._tree.is_folder(source) else self._renamer
                await mover.rename(source, target, replace=replace)

    async def link(self, inode: Inode, new_parent: Inode, new_name: bytes) -> Attributes:
        target = self._path(new_parent, new_name)
        with self._changing("link", target):
            return self.getattr((await self._renamer.link(self._tree.node(inode), target)).inode)

    # Folder handles

    async def opendir(self, inode: Inode) -> HandleId:
        node = self._folder(inode)
        with self._memory.failures.watch("readdir", node.path):
            await self._memory.fresh.confirm_listing(node.path)
        handle = HandleId(next(self._folder_handle_ids))
        self._open_folders[handle] = _OpenFolder(node)
        return handle

    def readdir(self, handle: HandleId, start: int) -> Iterator[tuple[int, bytes, Attributes]]:
        """Each entry from `start` on, after the position at which to resume behind it.

        Positions index a snapshot, so that `rm -r` skips nothing. What has gone since is left out.
        """
        folder = self._open_folders[handle]
        path, now = folder.node.path, self._memory.clock.now()
        if start == 0:
            folder.members = [path, paths.parent(path), *self._tree.members(path)]
        for position in range(start, len(folder.members)):
            member = folder.members[position]
            if node := self._tree.node_at(member):
                name = member.rpartition("/")[2] if position > 1 else "." * (position + 1)
                yield position + 1, name.encode(), self._describer.describe(node, now)

    def releasedir(self, handle: HandleId) -> None:
        del self._open_folders[handle]

    # File handles

    async def open(self, inode: Inode, flags: int, caller: int = 0) -> Opened:
        file = self._tree.find_file(inode)
        with self._memory.failures.watch("open", file.path if file else ""):
            return _opened(await self._opener.open(inode, Mode.of(flags), caller))

    async def create(self, parent: Inode, name: bytes, flags: int) -> tuple[Opened, Attributes]:
        path = self._path(parent, name)
        with self._changing("create", path):
            mode = Mode.of(flags)
            if not mode.overwrites and (held := self._tree.held_renames.get(path)):
                # A log was rotated. Appends must merge, which an update of the old file wouldn't.
                await self._temporaries.carry_out(held)
            handle = await self._opener.create(path, mode)
        return _opened(handle), self.getattr(handle.file.inode)

    def read(self, handle_id: HandleId, offset: int, size: int) -> bytes:
        return bytes(self._tree.handles[handle_id].file.content[offset : offset + size])

    async def write(self, handle_id: HandleId, offset: int, chunk: bytes) -> None:
        handle = self._tree.handles[handle_id]
        with self._memory.failures.watch("write", handle.file.path):
            await self._writer.write(handle, offset, chunk)

    async def ftruncate(self, handle_id: HandleId, size: int) -> None:
        handle = self._tree.handles[handle_id]
        with self._memory.failures.watch("truncate", handle.file.path):
            await self._writer.truncate(handle, size)

    async def truncate(self, inode: Inode, size: int, caller: int = 0) -> Attributes:
        """Truncation by path, which commits at once."""
        handle_id, _ = await self.open(inode, os.O_WRONLY, caller)
        try:
            await self.ftruncate(handle_id, size)
            await self.flush(handle_id)
            return self.getattr(inode)
        finally:
            await self.release(handle_id)

    async def flush(self, handle_id: HandleId) -> None:
        handle = self._tree.handles[handle_id]
        with self._memory.failures.watch("flush", handle.file.path):
            await self._writer.flush(handle)

    async def fsync(self, handle_id: HandleId) -> None:
        handle = self._tree.handles[handle_id]
        with self._memory.failures.watch("fsync", handle.file.path):
            await self._writer.fsync(handle)

    async def release(self, handle_id: HandleId) -> None:
        handle = self._tree.handles[handle_id]
        with self._memory.failures.watch("release", handle.file.path):
            await self._writer.release(handle)

    @contextmanager
    def _changing(self, operation: str, path: str) -> Iterator[None]:
        with self._memory.failures.watch(operation, path):
            self._memory.limits.check_writable()
            yield

    def _path(self, parent: Inode, name: bytes) -> str:
        path = paths.join(self._folder(parent).path, names.decode(name))
        self._memory.limits.check_path(path)
        return path

    def _folder(self, inode: Inode) -> FolderNode:
        node = self._tree.node(inode)
        if not isinstance(node, FolderNode):
            raise PosixError(errno.ENOTDIR)
        return node


def _opened(handle: Handle) -> Opened:
    keep_pages, handle.file.pages_stale = not handle.file.pages_stale, False
    return Opened(handle.id, keep_pages)
