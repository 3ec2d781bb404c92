"""Making, removing and renaming folders, which the service knows only as path prefixes."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.io.temporary import Temporaries
from agent_memory_fuse.fs.tree.folder_nodes import FolderNode
from agent_memory_fuse.fs.tree.tree import Tree
from agent_memory_fuse.memory.clock import READ_BOUND, deadline
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.changes import Move, NewName
from agent_memory_fuse.model.errors import NameTaken, PosixError, StoreError
from agent_memory_fuse.model.items import sha256

log = logging.getLogger(__name__)

_STAT_WAITS = 2.0


class Folders:
    def __init__(
        self,
        memory: Memory,
        tree: Tree,
        guard: ReadGuard,
        committer: Committer,
        temporaries: Temporaries,
    ) -> None:
        self._memory = memory
        self._tree = tree
        self._guard = guard
        self._committer = committer
        self._temporaries = temporaries
        self._moving: dict[tuple[str, str], trio.Event] = {}
        self._unfinished: dict[str, tuple[str, int]] = {}  # by source: the target, and the errno

    def make(self, path: str, process: Process) -> FolderNode:
        names.check_new_folder(path)
        self._memory.rules.check_unprotected(path, is_folder=True)
        if self._tree.node_at(path):
            raise PosixError(errno.EEXIST)
        self._forget_unfinished(path)
        self._guard.note_folder_made(path, process)
        return self._tree.add_folder(path)

    async def remove(self, path: str) -> None:
        await self._check_empty(path)
        self._tree.remove_folder(path)
        self._forget_unfinished(path)

    async def confirm_times(self, node: FolderNode) -> None:
        """As far as the service answers: `cd`, `df` and `umount` must work in an outage too."""
        memory = self._memory
        since = memory.clock.now() - memory.settings.folder_stat_ttl
        if not node.is_removed and memory.index.listed_at(node.path) < since:
            with (
                trio.move_on_after(0 if memory.remote.failing else _STAT_WAITS),
                suppress(StoreError),
            ):
                await memory.fresh.list(node.path, since)

    async def wait_for_moves(self, *folders: FolderNode) -> None:
        """Or a program would miss a file that has just moved, and begin it anew."""
        if not self._moving:
            return
        with deadline(self._memory.settings.mutation_timeout):
            while waits := [
                ended
                for ends, ended in self._moving.items()
                if any(paths.is_within(folder.path, end) for folder in folders for end in ends)
            ]:
                await waits[0].wait()

    def is_moving(self, path: str) -> bool:
        return any(path == source for source, _ in self._moving)

    async def rename(self, source: str, target: str, process: Process, *, replace: bool) -> None:
        """Each file is moved by itself, and is always at exactly one of its two names."""
        names.check_new_folder(target)
        self._memory.rules.check_unprotected(target, is_folder=True)
        half_made, cause = self._unfinished.get(source, ("", 0))
        if half_made and paths.parent(target) == half_made and self._tree.is_folder(half_made):
            # Finding the target there, GNU mv takes it that the folder is to go inside it.
            log.error("finish renaming %r to %r first, with mv -T", source, half_made)
            raise PosixError(cause)
        if self._tree.node_at(target):
            if not replace:
                raise PosixError(errno.EEXIST)
            if not self._tree.is_folder(target):
                raise PosixError(errno.ENOTDIR)
            if target != half_made:
                await self._check_empty(target)
        self._guard.note_folder_made(target, process)
        moved: list[str] = []
        with self._holding_calls(source, target):
            try:
                await self._move_files(source, target, process, moved)
            except (StoreError, PosixError) as error:
                if moved or (isinstance(error, StoreError) and error.outcome_open):
                    self._unfinished[source] = target, error.errno
                self._stop_part_way(source, target, moved)
                raise
            self._unfinished.pop(source, None)
            self._tree.move_folder(source, target)

    @contextmanager
    def _holding_calls(self, source: str, target: str) -> Iterator[None]:
        ended = self._moving[source, target] = trio.Event()
        try:
            yield
        finally:
            self._moving.pop((source, target), None)
            ended.set()

    async def _move_files(
        self, source: str, target: str, process: Process, moved: list[str]
    ) -> None:
        tried: set[str] = set()

        async def move_one(move: Move) -> None:
            await self._move_file(move, process)
            tried.add(move.path)
            moved.append(move.to)

        # The second time is for what other clients add meanwhile. A name that they take anew is a
        # new file, as if they had come after the rename.
        for _ in range(2):
            await self._temporaries.carry_out_within(source)
            with deadline(READ_BOUND):
                await self._memory.fresh.list(source, self._memory.clock.now(), shallow=False)
            # In reverse, NAME.amf.md goes before NAME.
            while files := sorted(set(self._tree.files_within(source)) - tried, reverse=True):
                moves = [Move(p, target + p.removeprefix(source), name=NewName.HELD) for p in files]
                for move in moves:
                    self._memory.check(move)
                await self._memory.write_each(moves, move_one, lambda move: [move.path])
                await self._temporaries.carry_out_within(source)

    async def _move_file(self, move: Move, process: Process) -> None:
        source, target = move.path, move.to
        async with self._memory.locks.paths(source, target):
            file = self._tree.file_at(source)
            if file is None:
                return
            for version in self._tree.all_at(source):
                for draft in version.drafts:
                    if draft.save.unsettled:
                        await self._committer.commit(version, draft)
            file = self._tree.file_at(source) or file
            if (occupant := self._tree.file_at(target)) and occupant.is_local:
                raise PosixError(errno.EEXIST)
            try:
                # A new file may cover one that someone else has stored under its name meanwhile.
                if self._memory.index.find(source):
                    await self._memory.apply(move)
            except NameTaken:
                raise PosixError(errno.EEXIST) from None
            except PosixError:  # someone else deleted it
                return
            digest = sha256(file.content) if file.state.is_side_file else file.base_sha256
            self._guard.note_moved(source, target, digest, process)
            self._tree.move(file, target)
            self._tree.show_newest(target)

    def _stop_part_way(self, source: str, target: str, moved: list[str]) -> None:
        if moved:
            log.error(
                "renaming %r to %r stopped part-way; finish it with mv -T. Moved: %r",
                *(source, target, moved),
            )
        # The kernel still has these inodes under their old names.
        for path in moved:
            file = self._tree.file_at(path)
            if file is not None and not file.is_local:
                self._tree.detach(file)

    def _forget_unfinished(self, path: str) -> None:
        self._unfinished = {s: t for s, t in self._unfinished.items() if path not in (s, t[0])}

    async def _check_empty(self, path: str) -> None:
        await self._temporaries.carry_out_within(path)
        since = self._memory.clock.now() - self._memory.settings.negative_ttl
        with deadline(READ_BOUND):
            await self._memory.fresh.list(path, since)
        if self._tree.members(path):
            raise PosixError(errno.ENOTEMPTY)
