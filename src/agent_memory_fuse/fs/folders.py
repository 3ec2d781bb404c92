"""Making, removing and renaming folders, which the service knows only as path prefixes."""

import errno
import logging

from agent_memory_fuse.fs.committing import commit
from agent_memory_fuse.fs.temporary import Temporaries
from agent_memory_fuse.fs.tree import FolderNode, Tree
from agent_memory_fuse.memory import names
from agent_memory_fuse.memory.clock import READ_BOUND, deadline
from agent_memory_fuse.memory.errors import PosixError
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.errors import StoreError

log = logging.getLogger(__name__)


class Folders:
    def __init__(self, memory: Memory, tree: Tree, temporaries: Temporaries) -> None:
        self._memory = memory
        self._tree = tree
        self._temporaries = temporaries

    def make(self, path: str) -> FolderNode:
        names.check_new_folder(path)
        if self._tree.node_at(path):
            raise PosixError(errno.EEXIST)
        return self._tree.add_folder(path)

    async def remove(self, path: str) -> None:
        await self._check_empty(path)
        self._tree.remove_folder(path)

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        """Move the files one by one, so that each is always at exactly one of its two names."""
        names.check_new_folder(target)
        if self._tree.node_at(target):
            if not replace:
                raise PosixError(errno.EEXIST)
            if not self._tree.is_folder(target):
                raise PosixError(errno.ENOTDIR)
            await self._check_empty(target)
        await self._temporaries.carry_out_within(source)
        with deadline(READ_BOUND):
            await self._memory.fresh.list(source, self._memory.clock.now(), shallow=False)
        moved: list[str] = []
        try:
            # Files may be created inside meanwhile. In reverse, NAME.amf.md goes before NAME.
            while files := sorted(self._tree.files_within(source), reverse=True):
                moves = [(path, target + path.removeprefix(source)) for path in files]
                for _, destination in moves:
                    self._memory.limits.check_path(destination, to_store=True)
                for path, destination in moves:
                    await self._move_file(path, destination)
                    moved.append(destination)
                await self._temporaries.carry_out_within(source)
        except (StoreError, PosixError):
            self._stop_part_way(source, target, moved)
            raise
        self._tree.move_folder(source, target)

    async def _move_file(self, source: str, target: str) -> None:
        async with self._memory.locks.paths(source, target):
            file = self._tree.file_at(source)
            if file is None:
                return
            if file.is_unsettled:
                await commit(self._memory, self._tree, file)
            if (occupant := self._tree.file_at(target)) and occupant.is_local:
                raise PosixError(errno.EEXIST)
            try:
                # A new file may cover one that someone else has stored under its name meanwhile.
                if self._memory.index.find(source) and not await self._memory.move(source, target):
                    raise PosixError(errno.EEXIST)
            except PosixError as refusal:
                if refusal.errno == errno.ENOENT:  # someone else deleted it
                    return
                raise
            self._tree.move(file, target)

    def _stop_part_way(self, source: str, target: str, moved: list[str]) -> None:
        if moved:
            log.error("renaming %r to %r stopped part-way. Moved: %r", source, target, moved)
        # The kernel still has these inodes under their old names.
        for path in moved:
            file = self._tree.reconcile(path)
            if file is not None and not file.is_local:
                self._tree.detach(file)

    async def _check_empty(self, path: str) -> None:
        await self._temporaries.carry_out_within(path)
        with deadline(READ_BOUND):
            await self._memory.fresh.list(
                path, self._memory.clock.now() - self._memory.settings.negative_ttl
            )
        if self._tree.members(path):
            raise PosixError(errno.ENOTEMPTY)
