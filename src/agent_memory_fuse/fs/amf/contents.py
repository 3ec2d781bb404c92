"""What `.amf` holds, by inode and handle. The kernel may cache none of it."""

import errno
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from agent_memory_fuse.fs.amf.error_report import error_report
from agent_memory_fuse.fs.amf.nodes import FIRST_NUMBER, Node, Nodes
from agent_memory_fuse.fs.filesystem import Opened
from agent_memory_fuse.fs.tree.attributes import Attributes
from agent_memory_fuse.fs.tree.handles import Mode
from agent_memory_fuse.fs.tree.states import HandleId, Inode
from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.settings import STAT_THEN_OPEN
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.errors import PosixError

TOP, ERRORS, CHANGES, HISTORY = names.GENERATED

_STATS_HOLD_CHANGES_FOR = 1.0  # at most, or one who polls with stat would never see a change

Stat = tuple[int, int]  # a file's size, and its mtime in nanoseconds


class Past(Protocol):
    """The scope's history as files. Each path that ever had a file or a folder is a folder."""

    async def changes(self) -> bytes: ...

    async def is_folder(self, path: str) -> bool: ...

    async def members(self, folder: str) -> dict[str, Stat | None]:
        """By name. A folder has no Stat."""

    async def version(self, path: str) -> tuple[bytes, int] | None:
        """Its content and mtime, asked of the service now."""


class Contents:
    def __init__(self, memory: Memory, past: Past | None) -> None:
        self._memory = memory
        self._past = past
        self._nodes = Nodes()
        self._handle_ids = itertools.count(FIRST_NUMBER)
        self._open_files: dict[HandleId, Node] = {}  # each with its text
        self._open_folders: dict[HandleId, tuple[Node, list[tuple[str, Stat | None]]]] = {}
        self._changes_read_at = self._changes_shown_at = NEVER

    async def lookup(self, parent: Inode, name: bytes) -> Attributes:
        above = paths.ROOT if parent < FIRST_NUMBER else self._node(parent).path
        path = paths.join(above, names.decode(name))
        with self._memory.failures.watch("lookup", path):
            return self._describe(await self._find(path))

    def forget(self, inode: Inode, lookups: int) -> None:
        self._nodes.forget(inode, lookups)

    async def stat(self, inode: Inode) -> Attributes:
        node = self._node(inode)
        if node.path == CHANGES and not self._opened(inode):  # else it may be an fstat
            self._changes_shown_at = self._memory.clock.now()
        return self._describe(node)

    def attributes(self, inode: Inode) -> Attributes:
        return self._describe(self._node(inode))

    async def opendir(self, inode: Inode) -> HandleId:
        folder = self._node(inode)
        if folder.size is not None:
            raise PosixError(errno.ENOTDIR)
        members: dict[str, Stat | None] = {}
        if folder.path == TOP:
            unmade = (0, folder.mtime_ns)  # a stat will make their text, and learn its size
            top = {ERRORS: unmade} | ({CHANGES: unmade, HISTORY: None} if self._past else {})
            members = {paths.split(path)[1]: stat for path, stat in top.items()}
        elif self._past:
            with self._memory.failures.watch("readdir", folder.path):
                members = await self._past.members(_in_scope(folder.path))
        handle = HandleId(next(self._handle_ids))
        self._open_folders[handle] = folder, [(".", None), ("..", None), *sorted(members.items())]
        return handle

    def readdir(self, handle: HandleId, start: int) -> Iterator[tuple[int, bytes, Attributes]]:
        opened, members = self._open_folders[handle]
        for position in range(start, len(members)):
            name, stat = members[position]
            path = paths.join(opened.path, name)
            if stat:
                file = self._nodes.latest(path) or self._nodes.file(path, *stat)
                yield position + 1, name.encode(), self._describe(file)
                continue
            folder = self._nodes.folder(path if position > 1 else opened.path)
            is_counted = False  # the kernel has an entry once it asks for the next, dots aside
            try:
                yield position + 1, name.encode(), self._describe(folder)
                is_counted = position > 1
            finally:
                self._nodes.forget(folder.inode, not is_counted)

    def releasedir(self, handle: HandleId) -> None:
        del self._open_folders[handle]

    async def open(self, inode: Inode, flags: int) -> Opened:
        if Mode.of(flags).writes:
            raise PosixError(errno.EROFS)
        file = self._node(inode)
        if file.size is None:
            raise PosixError(errno.EISDIR)
        if file.path == CHANGES:
            self._changes_shown_at = NEVER
        if self._past and _is_past(file.path):
            with self._memory.failures.watch("open", file.path):
                version = await self._past.version(_in_scope(file.path))
            if version is None or len(version[0]) != file.size:
                raise PosixError(errno.ESTALE)
            file = replace(file, text=version[0])
        handle = HandleId(next(self._handle_ids))
        self._open_files[handle] = file
        return Opened(handle, keep_pages=False, is_direct=False)

    def read(self, handle: HandleId, offset: int, size: int) -> bytes:
        return self._open_files[handle].text[offset : offset + size]

    def release(self, handle: HandleId) -> None:
        del self._open_files[handle]

    async def _find(self, path: str) -> Node:
        if path == ERRORS:
            return self._report(path, error_report(self._memory.failures.recent))
        if path == TOP or (path == HISTORY and self._past):
            return self._nodes.folder(path)
        if path == CHANGES and self._past:
            return await self._changes(self._past)
        if self._past and _is_past(path):
            if version := await self._past.version(_in_scope(path)):
                return self._nodes.file(path, len(version[0]), version[1])
            if await self._past.is_folder(_in_scope(path)):
                return self._nodes.folder(path)
        raise PosixError(errno.ENOENT)

    async def _changes(self, past: Past) -> Node:
        """Read anew, but for the open that follows a stat."""
        now, shown = self._memory.clock.now(), self._nodes.latest(CHANGES)
        follows_stat = now < self._changes_shown_at + STAT_THEN_OPEN
        if shown and follows_stat and now < self._changes_read_at + _STATS_HOLD_CHANGES_FOR:
            return shown
        text = await past.changes()
        self._changes_read_at = self._memory.clock.now()
        return self._report(CHANGES, text)

    def _report(self, path: str, text: bytes) -> Node:
        return self._nodes.file(path, len(text), time.time_ns(), text)

    def _opened(self, inode: Inode) -> Node | None:
        return next((file for file in self._open_files.values() if file.inode == inode), None)

    def _node(self, inode: Inode) -> Node:
        return self._opened(inode) or self._nodes.get(inode)

    def _describe(self, node: Node) -> Attributes:
        """With the usual modes, as `cp` gives a new file the mode of its source."""
        settings, is_file = self._memory.settings, node.size is not None
        return Attributes(
            inode=node.inode,
            is_folder=not is_file,
            mode=settings.file_mode if is_file else settings.dir_mode,
            size=node.size or 0,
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
