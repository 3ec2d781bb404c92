"""pyfuse3's handlers. They translate, and leave every decision to `fs`."""

import errno
import functools
import logging
import os
import stat
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, ParamSpec, TypeVar
from unicodedata import is_normalized

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from agent_memory_fuse.fs.filesystem import Creator, Filesystem, Opened
from agent_memory_fuse.fs.tree.attributes import Attributes
from agent_memory_fuse.fs.tree.states import HandleId, Inode
from agent_memory_fuse.model.errors import ConfigError, PosixError, StoreError

log = logging.getLogger(__name__)

ROTATE_XATTR = b"user.agent-memory-fuse.rotate-credential"
_BLOCK_SIZE = 4096

P = ParamSpec("P")
T = TypeVar("T")


def answers_with_errno(
    handler: Callable[P, Awaitable[T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Any exception but FUSEError would end the mount, and leave writes to the bare folder."""

    @functools.wraps(handler)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await handler(*args, **kwargs)
        except PosixError as refusal:
            number = refusal.errno
        except StoreError as error:
            number = error.errno
        except Exception:
            log.exception("internal error in %s", handler.__name__)
            number = errno.EIO
        raise FUSEError(number)

    return wrapper


class Operations(pyfuse3.Operations):
    """Misses aren't cached in the kernel: only a call that can deadlock could withdraw one."""

    supports_dot_lookup = False
    enable_writeback_cache = False  # it would hide write errors, and make the kernel own the size

    def __init__(self, fs: Filesystem, rotate: Callable[[bytes], None]) -> None:
        super().__init__()
        self._fs = fs
        self._rotate = rotate
        self._uid = os.geteuid()
        self._gid = os.getegid()

    @answers_with_errno
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        return self._entry(await self._fs.lookup(Inode(parent_inode), name, ctx.pid), name)

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, lookups in inode_list:
            self._fs.forget(Inode(inode), lookups)

    @answers_with_errno
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        return self._entry(await self._fs.getattr(Inode(inode), ctx.pid))

    @answers_with_errno
    async def setattr(
        self,
        inode: int,
        attr: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: int | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        if not fields.update_size:
            self._fs.set_attributes(
                Inode(inode),
                mode=attr.st_mode if fields.update_mode else None,
                mtime_ns=attr.st_mtime_ns if fields.update_mtime else None,
            )
        elif fh is not None:
            await self._fs.ftruncate(HandleId(fh), attr.st_size)
        else:
            return self._entry(await self._fs.truncate(Inode(inode), attr.st_size, ctx.pid))
        return self._entry(self._fs.attributes(Inode(inode), ctx.pid))

    @answers_with_errno
    async def access(self, inode: int, mode: int, ctx: RequestContext) -> bool:
        node = self._fs.attributes(Inode(inode))
        if mode & os.W_OK:
            self._fs.check_writable(Inode(inode))
        return node.is_folder or not mode & os.X_OK or bool(node.mode & 0o111)

    @answers_with_errno
    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        usage = self._fs.usage()
        data = pyfuse3.StatvfsData()
        data.f_bsize = data.f_frsize = _BLOCK_SIZE
        data.f_blocks = usage.max_size // _BLOCK_SIZE
        data.f_bfree = data.f_bavail = (usage.max_size - usage.size) // _BLOCK_SIZE
        data.f_files = usage.max_files
        data.f_ffree = data.f_favail = usage.max_files - usage.files
        data.f_namemax = usage.max_name
        return data

    @answers_with_errno
    async def mkdir(
        self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext
    ) -> EntryAttributes:
        return self._entry(
            await self._fs.mkdir(Inode(parent_inode), name, _creator(mode, ctx)), name
        )

    @answers_with_errno
    async def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        await self._fs.rmdir(Inode(parent_inode), name)

    @answers_with_errno
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        await self._fs.unlink(Inode(parent_inode), name, ctx.pid)

    @answers_with_errno
    async def rename(
        self,
        parent_inode_old: int,
        name_old: bytes,
        parent_inode_new: int,
        name_new: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        if flags & ~pyfuse3.RENAME_NOREPLACE:
            raise PosixError(errno.EINVAL)
        old, new = (Inode(parent_inode_old), name_old), (Inode(parent_inode_new), name_new)
        await self._fs.rename(old, new, ctx.pid, replace=not flags)

    @answers_with_errno
    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        linked = await self._fs.link(Inode(inode), Inode(new_parent_inode), new_name, ctx.pid)
        return self._entry(linked, new_name)

    @answers_with_errno
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        raise PosixError(errno.EROFS if self._fs.read_only else errno.EPERM)

    @answers_with_errno
    async def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        if not stat.S_ISREG(mode):
            raise PosixError(errno.EROFS if self._fs.read_only else errno.EPERM)
        opened, created = await self._fs.create(
            Inode(parent_inode), name, os.O_WRONLY | os.O_EXCL, _creator(mode, ctx)
        )
        await self._fs.release(opened.handle)
        return self._entry(created, name)

    @answers_with_errno
    async def opendir(self, inode: int, ctx: RequestContext) -> int:
        return await self._fs.opendir(Inode(inode))

    @answers_with_errno
    async def readdir(self, fh: int, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        await self._fs.wait_to_list(HandleId(fh), start_id)
        entry = self._blank_entry()  # each reply copies it
        for position, name, attributes in self._fs.readdir(HandleId(fh), start_id):
            self._fill(entry, attributes, name)
            if not pyfuse3.readdir_reply(token, name, entry, position):
                return

    @answers_with_errno
    async def releasedir(self, fh: int) -> None:
        self._fs.releasedir(HandleId(fh))

    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        """A folder has nothing of its own to store."""

    @answers_with_errno
    async def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        return _file_info(await self._fs.open(Inode(inode), flags, ctx.pid))

    @answers_with_errno
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        opened, created = await self._fs.create(
            Inode(parent_inode), name, flags, _creator(mode, ctx)
        )
        return _file_info(opened), self._entry(created, name)

    @answers_with_errno
    async def read(self, fh: int, off: int, size: int) -> bytes:
        await self._fs.wait_to_read(HandleId(fh), off)
        return self._fs.read(HandleId(fh), off, size)

    @answers_with_errno
    async def write(self, fh: int, off: int, buf: bytes) -> int:
        await self._fs.write(HandleId(fh), off, buf)
        return len(buf)

    @answers_with_errno
    async def flush(self, fh: int) -> None:
        await self._fs.flush(HandleId(fh))

    @answers_with_errno
    async def fsync(self, fh: int, datasync: bool) -> None:
        await self._fs.fsync(HandleId(fh))

    @answers_with_errno
    async def release(self, fh: int) -> None:
        await self._fs.release(HandleId(fh))

    # ENOSYS from any of these could switch off setxattr, and rotation with it, for the whole mount.

    @answers_with_errno
    async def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        if inode != pyfuse3.ROOT_INODE or name != ROTATE_XATTR:
            raise PosixError(errno.ENOTSUP)
        if ctx.uid not in (0, self._uid):
            raise PosixError(errno.EPERM)
        try:
            self._rotate(value)
        except ConfigError as error:
            log.warning("kept the credential: %s", error)
            raise PosixError(errno.EINVAL) from None

    async def getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        raise FUSEError(errno.ENOTSUP)

    async def listxattr(self, inode: int, ctx: RequestContext) -> Sequence[bytes]:
        raise FUSEError(errno.ENOTSUP)

    async def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        raise FUSEError(errno.ENOTSUP)

    def _entry(self, attributes: Attributes, name: bytes = b"") -> EntryAttributes:
        entry = self._blank_entry()
        self._fill(entry, attributes, name)
        return entry

    def _blank_entry(self) -> EntryAttributes:
        entry = EntryAttributes()
        entry.st_gid = self._gid
        entry.st_blksize = _BLOCK_SIZE
        return entry

    def _fill(self, entry: EntryAttributes, attributes: Attributes, name: bytes) -> None:
        mode = attributes.mode | (stat.S_IFDIR if attributes.is_folder else stat.S_IFREG)
        entry.st_mode = mode & ~0o222 if self._fs.read_only else mode
        entry.st_uid = attributes.owner or self._uid
        entry.st_ino = attributes.inode
        entry.st_nlink = attributes.has_name  # 1 for folders too: "count the subfolders yourself"
        entry.st_size = attributes.size
        entry.st_blocks = (attributes.size + 511) // 512
        entry.st_atime_ns = entry.st_mtime_ns = attributes.mtime_ns
        entry.st_ctime_ns = attributes.ctime_ns
        entry.entry_timeout = attributes.name_ttl if _has_one_spelling(name) else 0
        entry.attr_timeout = attributes.attribute_ttl


def _has_one_spelling(name: bytes) -> bool:
    """To the kernel each spelling is a name of its own, which outlives a rename by the other."""
    return name.isascii() or all(is_normalized(form, name.decode()) for form in ("NFC", "NFD"))


def _creator(mode: int, ctx: RequestContext) -> Creator:
    return Creator(ctx.pid, mode, ctx.umask, ctx.uid)


def _file_info(opened: Opened) -> FileInfo:
    return FileInfo(fh=opened.handle, keep_cache=opened.keep_pages, direct_io=opened.is_direct)
