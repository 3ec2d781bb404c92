"""What `.amf` holds, by inode and handle. The kernel may cache none of it."""

import errno
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from agent_memory_fuse.fs.amf.error_report import error_report
from agent_memory_fuse.fs.amf.nodes import FIRST_NUMBER, GeneratedFile, GeneratedFolder, Nodes
from agent_memory_fuse.fs.tree.attributes import Attributes
from agent_memory_fuse.fs.tree.handles import HandleId
from agent_memory_fuse.fs.tree.states import Inode
from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.settings import STAT_THEN_OPEN
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.errors import PosixError

TOP, ERRORS, CHANGES, HISTORY = names.GENERATED

_STATS_HOLD_CHANGES_FOR = 1.0  # at most, or one who polls with stat would never see a change

# By name: a file's size and mtime in nanoseconds, or None for a folder.
Members = dict[str, tuple[int, int] | None]


class Past(Protocol):
    """The scope's history as files. Each path that ever had a file or a folder is a folder."""

    async def changes(self) -> bytes: ...

    async def is_folder(self, path: str) -> bool: ...

    async def members(self, folder: str) -> Members: ...

    async def version(self, path: str) -> tuple[bytes, int] | None:
        """Its content and mtime, asked of the service now."""


@dataclass(frozen=True, slots=True)
class _OpenFile:
    file: GeneratedFile
    text: bytes


@dataclass(frozen=True, slots=True)
class _OpenFolder:
    folder: GeneratedFolder
    members: list[tuple[str, tuple[int, int] | None]]


class Contents:
    def __init__(self, memory: Memory, past: Past | None) -> None:
        self._memory = memory
        self._past = past
        self._nodes = Nodes()
        self._handle_ids = itertools.count(FIRST_NUMBER)
        self._open_files: dict[HandleId, _OpenFile] = {}
        self._open_folders: dict[HandleId, _OpenFolder] = {}
        self._changes_read_at = self._changes_shown_at = NEVER
        self.fixed_paths = (TOP, ERRORS, CHANGES, HISTORY) if past else (TOP, ERRORS)

    def path_of(self, inode: Inode) -> str:
        return self._node(inode).path

    async def lookup(self, path: str) -> Attributes:
        with self._memory.failures.watch("lookup", path):
            return self._describe(await self._find(path))

    def forget(self, inode: Inode, lookups: int) -> None:
        self._nodes.forget(inode, lookups)

    def stat(self, inode: Inode) -> Attributes:
        node = self._node(inode)
        if node.path == CHANGES and not self._opened(inode):  # else it may be an fstat
            self._changes_shown_at = self._memory.clock.now()
        return self._describe(node)

    def attributes(self, inode: Inode) -> Attributes:
        return self._describe(self._node(inode))

    async def opendir(self, inode: Inode) -> HandleId:
        folder = self._node(inode)
        if not isinstance(folder, GeneratedFolder):
            raise PosixError(errno.ENOTDIR)
        members: Members = {}
        if folder.path == TOP:
            for path in self.fixed_paths[1:]:  # a stat will make their text, and learn its size
                members[paths.split(path)[1]] = None if path == HISTORY else (0, folder.mtime_ns)
        elif self._past:
            with self._memory.failures.watch("readdir", folder.path):
                members = await self._past.members(_in_scope(folder.path))
        handle = HandleId(next(self._handle_ids))
        listing = [(".", None), ("..", None), *sorted(members.items())]
        self._open_folders[handle] = _OpenFolder(folder, listing)
        return handle

    def readdir(self, handle: HandleId, start: int) -> Iterator[tuple[int, bytes, Attributes]]:
        opened = self._open_folders[handle]
        for position in range(start, len(opened.members)):
            name, stat = opened.members[position]
            path = paths.join(opened.folder.path, name)
            if stat:
                file = self._nodes.latest(path) or self._nodes.file(path, *stat)
                yield position + 1, name.encode(), self._describe(file)
                continue
            folder = self._nodes.folder(path if position > 1 else opened.folder.path)
            is_counted = False  # the kernel has an entry once it asks for the next, dots aside
            try:
                yield position + 1, name.encode(), self._describe(folder)
                is_counted = position > 1
            finally:
                self._nodes.forget(folder.inode, not is_counted)

    def releasedir(self, handle: HandleId) -> None:
        del self._open_folders[handle]

    async def open(self, inode: Inode) -> HandleId:
        file = self._node(inode)
        if not isinstance(file, GeneratedFile):
            raise PosixError(errno.EISDIR)
        if file.path == CHANGES:
            self._changes_shown_at = NEVER
        if (text := file.text) is None:
            with self._memory.failures.watch("open", file.path):
                version = await self._version(file.path)
            if version is None or len(version[0]) != file.size:
                raise PosixError(errno.ESTALE)
            text = version[0]
        handle = HandleId(next(self._handle_ids))
        self._open_files[handle] = _OpenFile(file, text)
        return handle

    def read(self, handle: HandleId, offset: int, size: int) -> bytes:
        return self._open_files[handle].text[offset : offset + size]

    def release(self, handle: HandleId) -> None:
        del self._open_files[handle]

    async def _find(self, path: str) -> GeneratedFolder | GeneratedFile:
        if path == ERRORS:
            return self._report(path, error_report(self._memory.failures.recent))
        if path == CHANGES and self._past:
            return await self._changes(self._past)
        if path in self.fixed_paths:
            return self._nodes.folder(path)
        if version := await self._version(path):
            return self._nodes.file(path, len(version[0]), version[1])
        if self._past and _is_past(path) and await self._past.is_folder(_in_scope(path)):
            return self._nodes.folder(path)
        raise PosixError(errno.ENOENT)

    async def _changes(self, past: Past) -> GeneratedFile:
        """Read anew, but for the open that follows a stat."""
        now, shown = self._memory.clock.now(), self._nodes.latest(CHANGES)
        follows_stat = now < self._changes_shown_at + STAT_THEN_OPEN
        if shown and follows_stat and now < self._changes_read_at + _STATS_HOLD_CHANGES_FOR:
            return shown
        text = await past.changes()
        self._changes_read_at = self._memory.clock.now()
        return self._report(CHANGES, text)

    async def _version(self, path: str) -> tuple[bytes, int] | None:
        return await self._past.version(_in_scope(path)) if self._past and _is_past(path) else None

    def _report(self, path: str, text: bytes) -> GeneratedFile:
        return self._nodes.file(path, len(text), time.time_ns(), text)

    def _opened(self, inode: Inode) -> GeneratedFile | None:
        return next((o.file for o in self._open_files.values() if o.file.inode == inode), None)

    def _node(self, inode: Inode) -> GeneratedFolder | GeneratedFile:
        return self._opened(inode) or self._nodes.get(inode)

    def _describe(self, node: GeneratedFolder | GeneratedFile) -> Attributes:
        """With the usual modes, as `cp` gives a new file the mode of its source."""
        settings, is_file = self._memory.settings, isinstance(node, GeneratedFile)
        return Attributes(
            inode=node.inode,
            is_folder=not is_file,
            mode=settings.file_mode if is_file else settings.dir_mode,
            size=node.size if isinstance(node, GeneratedFile) else 0,
            mtime_ns=node.mtime_ns,
            ctime_ns=node.mtime_ns,
            has_name=True,
            name_ttl=0,
            attribute_ttl=0,
        )


def _is_past(path: str) -> bool:
    return paths.is_within(path, HISTORY)


def _in_scope(path: str) -> str:
    return path.removeprefix(HISTORY) or paths.ROOT
