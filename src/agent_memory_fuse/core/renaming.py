"""Renaming, linking and removing files."""

import errno
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agent_memory_fuse.core import names
from agent_memory_fuse.core.files import Draft, File, Stake, State
from agent_memory_fuse.core.freshness import Fetched
from agent_memory_fuse.core.parts import Parts
from agent_memory_fuse.core.recovery import Unsaved
from agent_memory_fuse.core.refusal import Refusal
from agent_memory_fuse.core.saving import Saver
from agent_memory_fuse.core.temporary import Temporaries
from agent_memory_fuse.core.tree import Vacancy
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256


class Renamer:
    def __init__(self, parts: Parts, saver: Saver, temporaries: Temporaries) -> None:
        self._index = parts.remote.index
        self._fresh = parts.fresh
        self._tree = parts.tree
        self._saver = saver
        self._temporaries = temporaries
        self._locks = parts.locks
        self._limits = parts.limits
        self._failures = parts.failures

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        vacancy = self._tree.vacancy_behind(self._existing(source))
        if vacancy is not None and vacancy.path != target:
            await self._temporaries.carry_out(vacancy)
        async with self._locked_with_recovery(self._existing(source), target, source):
            file = self._existing(source)
            self._check_target(target, replace=replace)
            if self._needs_commit_first(file):
                await self._saver.commit(file)
                file = self._existing(source)
            if file.is_local:
                await self._rename_local(file, target, replace=replace)
            else:
                await self._rename_stored(file, target, replace=replace)

    async def link(self, file: File, target: str) -> File:
        """Save a temporary file under a second name, as an independent file."""
        if not file.state.is_side_file:
            raise Refusal(errno.EPERM)
        async with self._locked_with_recovery(file, target):
            self._check_target(target, replace=False)
            if not file.state.is_side_file:
                raise Refusal(errno.EPERM)
            content = bytes(file.content)
            if self._stays_local(target):
                draft = Draft(bytearray(content), time.time_ns())
                copy = self._tree.add_file(target, names.side_file_state(target), draft)
                self._temporaries.store_later(copy)
                return copy
            await self._save_as(file, content, target, replace=False)
            self._tree.vacancies.pop(target, None)
            return self._existing(target)

    async def unlink(self, path: str) -> None:
        async with self._locks.paths(path):
            file = self._existing(path)
            vacancy = self._tree.vacancy_behind(file)
            if not file.is_local:
                await self._saver.delete(path)
            elif file.draft and (attempt := file.draft.unsettled):
                await self._fresh.current(path)
                await self._saver.delete(path, only=attempt.content)
            self._tree.unlink(path)
        if vacancy is not None:
            await self._temporaries.carry_out(vacancy)

    async def _rename_local(self, file: File, target: str, *, replace: bool) -> None:
        content = bytes(file.content)
        vacancy = self._tree.vacancy_behind(file)
        if file.state.is_side_file and self._stays_local(target):
            if file.state is State.SCRATCH:
                file.state = names.side_file_state(target)
            file.edit().appended_at = None
            self._tree.move(file, target)
            self._temporaries.store_later(file)
            return
        if vacancy is None or vacancy.content != content:  # else it only moves back
            await self._save_as(file, content, target, replace=replace)
        self._failures.withdraw_copies(file)
        self._tree.move(file, target)
        self._tree.note_stored(file, content)

    async def _rename_stored(self, file: File, target: str, *, replace: bool) -> None:
        source = file.path
        has_writer = any(
            version.draft or any(handle.mode.writes for handle in version.handles)
            for version in self._tree.all_at(source)
        )
        aside = names.is_temporary(target) and not has_writer
        if self._index.find(target) is None:
            if aside:
                await self._move_aside(source, target)
                return
            if await self._saver.move(source, target):
                self._tree.move(file, target)
                return
            if not replace:
                raise Refusal(errno.EEXIST)
            await self._fresh.current(target)
        while True:
            original = (await self._current(source)).content
            # A draft of an older version only follows, and meets its conflict at its own commit.
            draft = file.draft if file.base_sha256 == sha256(original) else None
            content = bytes(draft.data) if draft else original
            await self._saver.replace(target, content, file, exclusive=False)
            # If someone changed the source meanwhile, their version is the one to move.
            if aside or await self._saver.delete(source, only=original):
                break
        self._tree.move(file, target)
        if draft:
            self._tree.note_stored(file, content)
        if aside:
            self._temporaries.vacate(Vacancy(source, original, heir=None))
        self._tree.reconcile(target)

    async def _move_aside(self, source: str, target: str) -> None:
        content = (await self._current(source)).content
        file = self._existing(source)
        self._tree.make_temporary(file, content)
        self._tree.move(file, target)
        self._temporaries.vacate(Vacancy(source, content, heir=file))
        self._temporaries.store_later(file)

    async def _save_as(self, file: File, content: bytes, target: str, *, replace: bool) -> None:
        exclusive = not replace and target not in self._tree.vacancies
        await self._saver.replace(target, content, file, exclusive=exclusive)

    @asynccontextmanager
    async def _locked_with_recovery(
        self, file: File, target: str, *others: str
    ) -> AsyncIterator[None]:
        """Lock the paths. On a failure or a time-out, a new file's bytes go to recovery.

        Tools delete their side file when they can't put it in place.
        """
        base_sha256 = self._saver.expected_at(target)
        try:
            async with self._locks.paths(target, *others):
                base_sha256 = self._saver.expected_at(target)
                yield
        except StoreError as error:
            if file.is_local and file.draft:
                content = bytes(file.draft.data)
                unsaved = Unsaved(
                    target, content, error.message, base_sha256, may_be_stored=error.outcome_open
                )
                self._failures.keep(unsaved)
            raise

    def _check_target(self, target: str, *, replace: bool) -> None:
        if self._tree.is_folder(target):
            raise Refusal(errno.EISDIR if replace else errno.EEXIST)
        if self._tree.file_at(target) is None:
            names.check_new_file(target)
            self._limits.check_path(target, to_store=True)
        elif not replace:
            raise Refusal(errno.EEXIST)

    def _stays_local(self, target: str) -> bool:
        return names.is_temporary(target) and self._index.find(target) is None

    def _needs_commit_first(self, file: File) -> bool:
        """Written bytes are stored by the time a rename succeeds. A new file's go to the target."""
        if file.draft and file.draft.unsettled:
            return True
        wrote = any(handle.stake is Stake.WROTE for handle in file.handles)
        return not file.is_local and (wrote or file.state is State.TEMPORARY)

    def _existing(self, path: str) -> File:
        file = self._tree.file_at(path)
        if file is None:
            raise Refusal(errno.ENOENT)
        return file

    async def _current(self, path: str) -> Fetched:
        fetched = await self._fresh.current(path)
        if fetched is None:
            raise Refusal(errno.ENOENT)
        return fetched
