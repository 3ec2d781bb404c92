"""Just enough of a kernel to drive the core by path: a name cache, and one retry after ESTALE."""

import copy
import errno
import functools
import os
from collections import Counter
from contextlib import suppress

import trio

from agent_memory_fuse.fs.amf.overlay import FilesystemWithAmf
from agent_memory_fuse.fs.filesystem import Creator
from agent_memory_fuse.fs.tree.tree import ROOT_INODE
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.changes import Exact, Write
from agent_memory_fuse.model.errors import PosixError, StoreError

READ = os.O_RDONLY
UPDATE = os.O_RDWR
OVERWRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def system_call(method):
    @functools.wraps(method)
    async def call(self, *args, **kwargs):
        try:
            return await method(self, *args, **kwargs)
        except PosixError as refusal:
            raise OSError(refusal.errno, str(refusal)) from None
        except StoreError as error:
            raise OSError(error.errno, error.message) from None

    return call


def path_call(method):
    once = system_call(method)

    @functools.wraps(method)
    async def call(self, *args, **kwargs):
        try:
            return await once(self, *args, **kwargs)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        named = [path for path in args if isinstance(path, str)]
        for known in [k for k in self._names if any(paths.is_within(path, k) for path in named)]:
            del self._names[known]
        return await once(self, *args, **kwargs)

    return call


class Kernel:
    """Each task is a thread of its own that /proc doesn't list, unless `pid` says otherwise."""

    def __init__(self, memory, proc):
        self.memory = memory
        self.fs = FilesystemWithAmf(memory, proc)
        self.pid = None
        self._names = {}
        self._lookups = Counter()

    def called_by(self, pid):
        """The same mount, for another caller."""
        other = copy.copy(self)
        other.pid = pid
        return other

    async def put_by_command(self, path, content):
        """As `restore` or `recover apply` does."""
        known = self.memory.index.find(path)
        await self.memory.apply(Write(path, content, base=Exact.at(known and known.item)))

    def drop_caches(self):
        self._names.clear()
        while self._lookups:
            self.fs.forget(*self._lookups.popitem())

    def _caller(self):
        return id(trio.lowlevel.current_task()) if self.pid is None else self.pid

    async def _find(self, path):
        if path == paths.ROOT:
            return self.fs.attributes(ROOT_INODE)
        where = await self._where(path)
        attributes, expires_at = self._names.get(path, (None, 0))
        if attributes and trio.current_time() < expires_at:
            return attributes
        self._names.pop(path, None)
        try:
            return self._remember(path, await self.fs.lookup(*where, self._caller()))
        except PosixError as refusal:
            if refusal.errno != errno.ENOENT:
                raise
            return await self._find(path) if attributes else None  # that only checked the old name

    async def _get(self, path):
        if found := await self._find(path):
            return found
        raise PosixError(errno.ENOENT)

    async def _where(self, path):
        folder, name = paths.split(path)
        return (await self._get(folder)).inode, name.encode()

    def _remember(self, path, attributes):
        self._lookups[attributes.inode] += 1
        self._names[path] = attributes, trio.current_time() + attributes.name_ttl
        return attributes

    def _move_names(self, source, target):
        for path in [path for path in self._names if target and paths.is_within(path, target)]:
            del self._names[path]
        for path in [path for path in self._names if paths.is_within(path, source)]:
            entry = self._names.pop(path)
            if target:
                self._names[target + path.removeprefix(source)] = entry

    @path_call
    async def stat(self, path):
        return await self.fs.getattr((await self._get(path)).inode, self._caller())

    @path_call
    async def open(self, path, flags):
        found = await self._find(path)
        if found and flags & os.O_EXCL:
            raise PosixError(errno.EEXIST)
        if found:
            return (await self.fs.open(found.inode, flags, self._caller())).handle
        if not flags & os.O_CREAT:
            raise PosixError(errno.ENOENT)
        opened, attributes = await self.fs.create(
            *await self._where(path), flags, Creator(self._caller())
        )
        self._remember(path, attributes)
        return opened.handle

    def read(self, handle):
        return self.fs.read(handle, 0, 1 << 30)

    @system_call
    async def write(self, handle, chunk, offset=0):
        await self.fs.write(handle, offset, chunk)

    @system_call
    async def ftruncate(self, handle, size):
        await self.fs.ftruncate(handle, size)

    @system_call
    async def flush(self, handle):
        await self.fs.flush(handle)

    @system_call
    async def fsync(self, handle):
        await self.fs.fsync(handle)

    @system_call
    async def close(self, handle):
        try:
            await self.fs.flush(handle)
        finally:
            with suppress(StoreError):  # nobody hears from a release
                await self.fs.release(handle)

    @path_call
    async def truncate(self, path, size):
        await self.fs.truncate((await self._get(path)).inode, size, self._caller())

    @path_call
    async def unlink(self, path):
        await self._get(path)
        await self.fs.unlink(*await self._where(path), self._caller())
        self._move_names(path, None)

    @path_call
    async def rename(self, source, target, *, replace=True):
        await self._get(source)
        await self._find(target)
        await self.fs.rename(
            await self._where(source), await self._where(target), self._caller(), replace=replace
        )
        self._move_names(source, target)

    @path_call
    async def link(self, source, target):
        inode = (await self._get(source)).inode
        if await self._find(target):
            raise PosixError(errno.EEXIST)
        self._remember(
            target, await self.fs.link(inode, *await self._where(target), self._caller())
        )

    @path_call
    async def mkdir(self, path):
        if await self._find(path):
            raise PosixError(errno.EEXIST)
        self._remember(path, await self.fs.mkdir(*await self._where(path), Creator(self._caller())))

    @path_call
    async def rmdir(self, path):
        await self._get(path)
        await self.fs.rmdir(*await self._where(path))
        self._move_names(path, None)

    @path_call
    async def entries(self, folder):
        """The attributes of each member, by path."""
        handle = await self.fs.opendir((await self._get(folder)).inode)
        listed = list(self.fs.readdir(handle, 0))[2:]
        self.fs.releasedir(handle)
        members = {paths.join(folder, name.decode()): entry for _, name, entry in listed}
        return {path: self._remember(path, entry) for path, entry in members.items()}

    async def ls(self, folder="/"):
        return [paths.split(path)[1] for path in await self.entries(folder)]

    async def cat(self, path):
        handle = await self.open(path, READ)
        await self.fs.wait_to_read(handle, 0)
        content = self.read(handle)
        await self.close(handle)
        return content

    async def save(self, path, content, flags=OVERWRITE):
        handle = await self.open(path, flags)
        try:
            await self.write(handle, content)
        finally:
            await self.close(handle)

    async def append(self, path, content):
        await self.save(path, content, APPEND)

    async def append_at(self, folder, name, content):
        """Relative to a working folder, which is an inode."""
        try:
            found = await self.fs.lookup(folder, name.encode(), self._caller())
            opened = await self.fs.open(found.inode, APPEND, self._caller())
        except PosixError:
            opened, _ = await self.fs.create(folder, name.encode(), APPEND)
        await self.write(opened.handle, content)
        await self.close(opened.handle)

    async def grep(self, folder="/"):
        """Every file's content by path, read in the order that `grep -r` takes."""
        found = {}
        for path, entry in (await self.entries(folder)).items():
            found |= await self.grep(path) if entry.is_folder else {path: await self.cat(path)}
        return found
