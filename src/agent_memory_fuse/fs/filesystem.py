"""The filesystem's calls, by inode and handle, as the FUSE adapter makes them.

Each returns, raises PosixError with an ordinary errno, or raises a StoreError that it has logged.
"""

import errno
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from agent_memory_fuse.fs.guard.overwrites import Overwrites
from agent_memory_fuse.fs.guard.processes import Processes
from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.io.folders import Folders
from agent_memory_fuse.fs.io.open import Opener
from agent_memory_fuse.fs.io.read import Reader
from agent_memory_fuse.fs.io.rename import Renamer
from agent_memory_fuse.fs.io.shutdown import Shutdown
from agent_memory_fuse.fs.io.temporary import Temporaries
from agent_memory_fuse.fs.io.write import Writer
from agent_memory_fuse.fs.status import FilesystemStatus
from agent_memory_fuse.fs.tree.attributes import AttributeBuilder, Attributes
from agent_memory_fuse.fs.tree.files import Handle
from agent_memory_fuse.fs.tree.folder_nodes import FolderNode
from agent_memory_fuse.fs.tree.handles import Mode
from agent_memory_fuse.fs.tree.lookup import Resolver
from agent_memory_fuse.fs.tree.states import HandleId, Inode
from agent_memory_fuse.fs.tree.tree import Node, Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.errors import PosixError

_MODE_BITS = 0o1777  # no setuid or setgid
_LISTED_WITHIN = 1.0  # of opendir, by a program that doesn't hold the folder open


class Opened(msgspec.Struct, gc=False):
    handle: HandleId
    keep_pages: bool  # whether what the kernel has cached for the inode is still good
    is_direct: bool  # whether every read must come to us


class Creator(NamedTuple):
    """The call that makes a file or a folder."""

    caller: int = 0
    mode: int | None = None  # as asked for, less `umask`
    umask: int = 0
    user: int | None = None  # the kernel refuses an ACL to all but the owner, which fails `cp -p`


_ANYONE = Creator()


class Usage(NamedTuple):
    files: int
    max_files: int
    size: int
    max_size: int
    max_name: int


@dataclass(slots=True)
class _OpenFolder:
    node: FolderNode
    opened_at: float
    members: list[str] = field(default_factory=list)


class Filesystem:
    """`caller` is the calling thread's id, or 0 if it is outside our PID namespace."""

    def __init__(self, memory: Memory, proc: Path = Path("/proc")) -> None:
        self._memory = memory
        self._tree = tree = Tree(memory.index, memory.clock.now)
        self._guard = guard = ReadGuard(memory, Processes(memory.clock, proc))
        self._attributes = AttributeBuilder(memory, tree)
        self._resolver = Resolver(memory, tree, self._attributes, guard)
        overwrites, committer = Overwrites(memory, tree, guard), Committer(memory, tree, guard)
        self._temporaries = Temporaries(memory, tree, committer)
        self._reader = Reader(memory, tree, guard, committer)
        self._writer = Writer(overwrites, self._reader, committer, self._temporaries)
        self._opener = Opener(memory, tree, self._resolver, self._reader, self._writer, guard)
        self._renamer = Renamer(overwrites, committer, self._temporaries)
        self._folders = Folders(memory, tree, guard, committer, self._temporaries)
        shutdown = Shutdown(memory, tree, self._temporaries, self._writer)
        self.settle, self.rescue = shutdown.settle, shutdown.rescue
        self._open_folders: dict[HandleId, _OpenFolder] = {}
        self._folder_handle_ids = itertools.count(1)
        memory.rules.mount = tree
        memory.failures.open_saves = lambda: [d.save for f in tree.active for d in f.drafts]

    # The mount's life

    async def refresh(self) -> None:
        await self._memory.fresh.list(paths.ROOT, self._memory.clock.now(), shallow=False)
        self._tree.sweep()
        self._tree.outdated.clear()

    def on_stale_attributes(self, tell_kernel: Callable[[Inode], None]) -> None:
        self._tree.on_stale_attributes = tell_kernel

    @property
    def read_only(self) -> bool:
        return self._memory.rules.read_only

    def check_writable(self, inode: Inode) -> None:
        node = self._tree.node(inode)
        if self.read_only:
            raise PosixError(errno.EROFS)
        if self._memory.rules.protect.naming(node.path, is_folder=isinstance(node, FolderNode)):
            raise PosixError(errno.EPERM)

    def status(self) -> FilesystemStatus:
        return FilesystemStatus(
            read_only=self.read_only,
            files=self._memory.index.file_count,
            max_files=self._memory.settings.max_files,
            open_files=sum(bool(file.handles) for file in self._tree.active),
            pending_files=sum(file.is_unsaved for file in self._tree.active),
            temporary_files=sum(file.state.is_side_file for file in self._tree.active),
            unstorable_files=self._temporaries.unstorable(),
            inodes=self._tree.inode_count,
            cache_bytes=self._memory.remote.cache.size,
            cache_limit=self._memory.settings.cache_size,
            failures=dict(self._memory.failures.by_reason),
            last_error=self._memory.failures.last,
            service_failing=self._memory.remote.failing,
            failed_saves=self._memory.failures.failed_saves,
            unrecovered_saves=self._memory.failures.unrecovered_saves,
            merges=self._memory.merge_counts.merged,
            merge_conflicts=self._memory.merge_counts.conflicts,
        )

    def usage(self) -> Usage:
        index, settings = self._memory.index, self._memory.settings
        max_files = max(settings.max_files, index.file_count)
        max_size = max(max_files * settings.max_file_size, index.total_size)
        max_name = self._memory.remote.dialect.max_path_bytes - len(paths.ROOT)
        return Usage(index.file_count, max_files, index.total_size, max_size, max_name)

    # Names

    async def lookup(self, parent: Inode, name: bytes, caller: int = 0) -> Attributes:
        path = await self._path(parent, name)
        if self._folders.is_moving(path):
            return self._entry(self._tree.folders.at(path))
        with self._memory.failures.watch("lookup", path):
            entry = await self._resolver.lookup(path, caller)
        if entry.is_folder:
            self._folder(entry.inode).lookups += 1
        return entry

    def forget(self, inode: Inode, lookups: int) -> None:
        if node := self._tree.folders.by_inode.get(inode):
            node.lookups -= lookups

    async def getattr(self, inode: Inode, caller: int = 0) -> Attributes:
        node = self._tree.node(inode)
        if isinstance(node, FolderNode):
            await self._folders.confirm_times(node)
        else:
            await self._resolver.check_stat(node, caller)
        return self.attributes(inode, caller)

    def attributes(self, inode: Inode, caller: int = 0) -> Attributes:
        """As far as they are known, for a call that is no stat."""
        process = partial(self._guard.process_of, caller)
        return self._attributes.stat(self._tree.node(inode), self._memory.clock.now(), process)

    def set_attributes(self, inode: Inode, *, mode: int | None, mtime_ns: int | None) -> None:
        """Remembered in this mount alone. Owners aren't."""
        node = self._resolver.present(inode)
        self.check_writable(inode)
        if mode is not None:
            node.mode = mode & _MODE_BITS
        if mtime_ns is not None:
            self.attributes(inode)  # a folder takes note of earlier changes first
            node.mtime_ns = mtime_ns

    async def mkdir(self, parent: Inode, name: bytes, creator: Creator = _ANYONE) -> Attributes:
        path, process = await self._path(parent, name), self._guard.process_of(creator.caller)
        with self._changing("mkdir", path):
            return self._entry(self._folders.make(path, process), creator)

    async def rmdir(self, parent: Inode, name: bytes) -> None:
        path = await self._path(parent, name)
        with self._changing("rmdir", path):
            await self._folders.remove(path)

    async def unlink(self, parent: Inode, name: bytes, caller: int = 0) -> None:
        path = await self._path(parent, name)
        with self._changing("unlink", path):
            await self._renamer.unlink(path, self._guard.process_of(caller))

    async def rename(
        self, old: tuple[Inode, bytes], new: tuple[Inode, bytes], caller: int = 0, *, replace: bool
    ) -> None:
        await self._folders.wait_for_moves(self._folder(old[0]), self._folder(new[0]))
        source, target = await self._path(*old), await self._path(*new)
        with self._changing("rename", source, target):
            if source == target:
                return
            mover = self._folders if self._tree.is_folder(source) else self._renamer
            await mover.rename(source, target, self._guard.process_of(caller), replace=replace)

    async def link(self, inode: Inode, parent: Inode, name: bytes, caller: int = 0) -> Attributes:
        target, process = await self._path(parent, name), self._guard.process_of(caller)
        with self._changing("link", target):
            return self._entry(await self._renamer.link(self._tree.file(inode), target, process))

    # Folder handles

    async def opendir(self, inode: Inode) -> HandleId:
        node = self._folder(inode)
        await self._confirm_listing(node)
        handle = HandleId(next(self._folder_handle_ids))
        self._open_folders[handle] = _OpenFolder(node, self._memory.clock.now())
        return handle

    async def wait_to_list(self, handle: HandleId, start: int) -> None:
        """A folder that is held open and rewound gets a listing as fresh as a new open's."""
        folder = self._open_folders.get(handle) if start == 0 else None
        if folder is None:
            return
        if folder.members or self._memory.clock.now() > folder.opened_at + _LISTED_WITHIN:
            await self._confirm_listing(folder.node)

    def readdir(self, handle: HandleId, start: int) -> Iterator[tuple[int, bytes, Attributes]]:
        """Each entry from `start` on, after the position at which to resume behind it.

        Positions index a snapshot, so that `rm -r` skips nothing. What has gone since is left out.
        The kernel is taken to have received an entry once the next is asked for.
        """
        folder = self._open_folders[handle]
        path, now = folder.node.path, self._memory.clock.now()
        if start == 0:
            folder.members = [path, paths.parent(path), *self._tree.members(path)]
        for position in range(start, len(folder.members)):
            member = folder.members[position]
            node = self._tree.node_at(member) if position else folder.node
            name = member.rpartition("/")[2] if position > 1 else "." * (position + 1)
            if isinstance(node, FolderNode):
                yield position + 1, name.encode(), self._attributes.folder(node, now)
                node.lookups += position > 1
            elif node:
                yield position + 1, name.encode(), self._resolver.listed(node, now)

    def releasedir(self, handle: HandleId) -> None:
        del self._open_folders[handle]

    # File handles

    async def open(self, inode: Inode, flags: int, caller: int = 0) -> Opened:
        file, mode = self._tree.file(inode), Mode.of(flags)
        if handle := self._opener.open_at_hand(file, mode, caller):
            return _opened(handle)
        with self._memory.failures.watch("open", file.path, file.path if mode.writes else None):
            return _opened(await self._opener.open(file, mode, caller))

    async def create(
        self, parent: Inode, name: bytes, flags: int, creator: Creator = _ANYONE
    ) -> tuple[Opened, Attributes]:
        path, mode = await self._path(parent, name), Mode.of(flags)
        with self._changing("create", path):
            if not mode.overwrites and (held := self._tree.held_renames.get(path)):
                # A log was rotated. Appends must merge, which an update of the old file wouldn't.
                await self._temporaries.carry_out(held)
            handle, is_new = await self._opener.create(path, mode, creator.caller)
        return _opened(handle), self._entry(handle.file, creator if is_new else _ANYONE)

    async def wait_to_read(self, handle_id: HandleId, offset: int) -> None:
        if offset == 0 and (handle := self._tree.handles.get(handle_id)):
            await self._reader.wait_for_other_editors(handle)

    def read(self, handle_id: HandleId, offset: int, size: int) -> bytes:
        return self._reader.read(self._tree.handles[handle_id], offset, size)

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
        file = self._tree.file(inode)
        with self._memory.failures.watch("open", file.path, file.path):
            handle = (await self._opener.open(file, Mode.of(os.O_WRONLY), caller, resizes=True)).id
        try:
            await self.ftruncate(handle, size)
            await self.flush(handle)
            return self.attributes(inode, caller)
        finally:
            await self.release(handle)

    async def flush(self, handle_id: HandleId) -> None:
        handle = self._tree.handles[handle_id]
        if handle.mode.writes:
            with self._memory.failures.watch("flush", handle.file.path):
                await self._writer.flush(handle)

    async def fsync(self, handle_id: HandleId) -> None:
        handle = self._tree.handles[handle_id]
        with self._memory.failures.watch("fsync", handle.file.path):
            await self._writer.fsync(handle)

    async def release(self, handle_id: HandleId) -> None:
        handle = self._tree.handles[handle_id]
        if not handle.mode.writes:
            self._tree.close(handle)
            return
        with self._memory.failures.watch("release", handle.file.path):
            await self._writer.release(handle)

    @contextmanager
    def _changing(self, operation: str, path: str, target: str | None = None) -> Iterator[None]:
        with self._memory.failures.watch(operation, path, target):
            self._memory.rules.check_writable()
            yield

    async def _confirm_listing(self, node: FolderNode) -> None:
        with self._memory.failures.watch("readdir", node.path):
            await self._folders.wait_for_moves(node)
            await self._memory.fresh.confirm_listing(node.path)

    async def _path(self, parent: Inode, name: bytes) -> str:
        folder = self._folder(parent)
        await self._folders.wait_for_moves(folder)
        path = paths.join(folder.path, names.decode(name))
        if len(path.encode()) > self._memory.remote.dialect.max_path_bytes:
            raise PosixError(errno.ENAMETOOLONG)
        return path

    def _folder(self, inode: Inode) -> FolderNode:
        node = self._tree.node(inode)
        if not isinstance(node, FolderNode):
            raise PosixError(errno.ENOTDIR)
        return node

    def _entry(self, node: Node, creator: Creator = _ANYONE) -> Attributes:
        if creator.mode is not None:
            asked = creator.mode & _MODE_BITS
            node.mode = self._attributes.mode_at_creation(node, asked, creator.umask)
            node.owner = creator.user or None  # root needs no such help
        if not isinstance(node, FolderNode):
            return self._resolver.entry(node, self._memory.clock.now())
        node.lookups += 1
        return self._attributes.folder(node, self._memory.clock.now())


def _opened(handle: Handle) -> Opened:
    file, mode = handle.file, handle.mode
    keep_pages = not (file.pages_stale or handle.snapshot)
    file.pages_stale &= bool(file.drafts)
    return Opened(handle.id, keep_pages, handle.snapshot is not None or mode.writes_past_pages)
