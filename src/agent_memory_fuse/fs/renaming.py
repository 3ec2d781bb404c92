"""Renaming, linking and removing files."""

import errno
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agent_memory_fuse.fs.committing import commit
from agent_memory_fuse.fs.files import Draft, File, FileState, Stake
from agent_memory_fuse.fs.temporary import Temporaries
from agent_memory_fuse.fs.tree import HeldRename, Node, Tree
from agent_memory_fuse.memory import names
from agent_memory_fuse.memory.errors import PosixError
from agent_memory_fuse.memory.freshness import Fetched
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.writes import Kind, Write
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256


class Renamer:
    def __init__(self, memory: Memory, tree: Tree, temporaries: Temporaries) -> None:
        self._memory = memory
        self._tree = tree
        self._temporaries = temporaries

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        held = self._tree.held_rename_of(self._existing(source))
        if held is not None and held.path != target:
            await self._temporaries.carry_out(held)
        async with self._locked_with_recovery(self._existing(source), target, source) as write:
            file = self._existing(source)
            self._check_target(target, replace=replace)
            if self._needs_commit_first(file):
                await commit(self._memory, self._tree, file)
                file = self._existing(source)
            if file.is_local:
                await self._rename_local(file, write, replace=replace)
            else:
                await self._rename_stored(file, target, replace=replace)

    async def link(self, file: Node, target: str) -> File:
        """Save a temporary file under a second name, as an independent file."""
        if not isinstance(file, File) or not file.state.is_side_file:
            raise PosixError(errno.EPERM)
        async with self._locked_with_recovery(file, target) as write:
            self._check_target(target, replace=False)
            if not file.state.is_side_file:
                raise PosixError(errno.EPERM)
            content = bytes(file.content)
            if self._stays_local(target):
                draft = Draft(bytearray(content), time.time_ns())
                copy = self._tree.add_file(target, FileState.of_side_file(target), draft)
                self._temporaries.store_later(copy)
                return copy
            await self._save_as(file, write, replace=False)
            self._tree.held_renames.pop(target, None)
            return self._existing(target)

    async def unlink(self, path: str) -> None:
        async with self._memory.locks.paths(path):
            file = self._existing(path)
            held = self._tree.held_rename_of(file)
            if not file.is_local:
                await self._memory.delete(path)
            elif file.draft and (attempt := file.draft.save.unsettled):
                await self._memory.fresh.current(path)
                await self._memory.delete(path, only=attempt.content)
            self._tree.unlink(path)
        if held is not None:
            await self._temporaries.carry_out(held)

    async def _rename_local(self, file: File, write: Write, *, replace: bool) -> None:
        target, content = write.path, bytes(file.content)
        held = self._tree.held_rename_of(file)
        if file.state.is_side_file and self._stays_local(target):
            file.take_side_name(target)
            self._tree.move(file, target)
            self._temporaries.store_later(file)
            return
        if held is None or held.content != content:  # else it only moves back
            await self._save_as(file, write, replace=replace)
        await self._memory.failures.withdraw_copies(file.as_write())
        self._tree.move(file, target)
        self._tree.note_stored(file, content)

    async def _rename_stored(self, file: File, target: str, *, replace: bool) -> None:
        source = file.path
        has_writer = any(
            version.draft or any(handle.mode.writes for handle in version.handles)
            for version in self._tree.all_at(source)
        )
        aside = names.is_temporary(target) and not has_writer
        if self._memory.index.find(target) is None:
            if aside:
                await self._move_aside(source, target)
                return
            if await self._memory.move(source, target):
                self._tree.move(file, target)
                return
            if not replace:
                raise PosixError(errno.EEXIST)
            await self._memory.fresh.current(target)
        while True:
            original = (await self._current(source)).content
            # A draft of an older version only follows, and meets its conflict at its own commit.
            draft = file.draft if file.base_sha256 == sha256(original) else None
            content = bytes(draft.data) if draft else original
            await self._memory.save(Write(target, content, kept_elsewhere=True))
            # If someone changed the source meanwhile, their version is the one to move.
            if aside or await self._memory.delete(source, only=original):
                break
        self._tree.move(file, target)
        if draft:
            self._tree.note_stored(file, content)
        if aside:
            self._temporaries.hold(HeldRename(source, original, renamed=None))
        self._tree.reconcile(target)

    async def _move_aside(self, source: str, target: str) -> None:
        content = (await self._current(source)).content
        file = self._existing(source)
        file.set_aside(content)
        self._tree.move(file, target)
        self._temporaries.hold(HeldRename(source, content, renamed=file))
        self._temporaries.store_later(file)

    async def _save_as(self, file: File, write: Write, *, replace: bool) -> None:
        write.content = bytes(file.content)
        if not replace and write.path not in self._tree.held_renames:
            write.kind = Kind.CREATE
        if self._memory.index.find(write.path) is None:
            await self._memory.limits.check_quota(lambda: self._tree.count_unstored(file))
        await self._memory.save(write)

    @asynccontextmanager
    async def _locked_with_recovery(
        self, file: File, target: str, *others: str
    ) -> AsyncIterator[Write]:
        """Lock the paths. On a failure or a time-out, a new file's bytes go to recovery.

        Tools delete their side file when they can't put it in place.
        """
        write = Write(target, b"", expected=self._memory.expected_at(target))
        try:
            async with self._memory.locks.paths(target, *others):
                yield write
        except StoreError as error:
            if file.is_local and file.draft:
                write.content = bytes(file.content)
                await self._memory.failures.keep(write, error.message)
            raise

    def _check_target(self, target: str, *, replace: bool) -> None:
        if self._tree.is_folder(target):
            raise PosixError(errno.EISDIR if replace else errno.EEXIST)
        if self._tree.file_at(target) is None:
            names.check_new_file(target)
            self._memory.limits.check_path(target, to_store=True)
        elif not replace:
            raise PosixError(errno.EEXIST)

    def _stays_local(self, target: str) -> bool:
        return names.is_temporary(target) and self._memory.index.find(target) is None

    def _needs_commit_first(self, file: File) -> bool:
        """Written bytes are stored by the time a rename succeeds. A new file's go to the target."""
        if file.is_unsettled:
            return True
        wrote = any(handle.stake is Stake.WROTE for handle in file.handles)
        return not file.is_local and (wrote or file.state is FileState.TEMPORARY)

    def _existing(self, path: str) -> File:
        file = self._tree.file_at(path)
        if file is None:
            raise PosixError(errno.ENOENT)
        return file

    async def _current(self, path: str) -> Fetched:
        fetched = await self._memory.fresh.current(path)
        if fetched is None:
            raise PosixError(errno.ENOENT)
        return fetched
