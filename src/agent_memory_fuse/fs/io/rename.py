"""Renaming, linking and removing files."""

import errno
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from agent_memory_fuse.fs.guard.overwrites import Overwrites
from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.io.temporary import Temporaries, delete_if_unchanged
from agent_memory_fuse.fs.tree.drafts import Dirty
from agent_memory_fuse.fs.tree.files import File
from agent_memory_fuse.fs.tree.states import FileState
from agent_memory_fuse.fs.tree.tree import HeldRename
from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.model import names
from agent_memory_fuse.model.changes import Base, Delete, Move, NewName, Write, WriteKind
from agent_memory_fuse.model.errors import FinalConflict, NameTaken, PosixError, StoreError
from agent_memory_fuse.model.items import sha256


class Renamer:
    def __init__(
        self, overwrites: Overwrites, committer: Committer, temporaries: Temporaries
    ) -> None:
        self._overwrites = overwrites
        self._memory = overwrites.memory
        self._tree = overwrites.tree
        self._guard = overwrites.guard
        self._committer = committer
        self._temporaries = temporaries

    async def rename(self, source: str, target: str, process: Process, *, replace: bool) -> None:
        if not self._existing(source).is_local:  # now, since its text is copied before it goes
            self._memory.rules.check_may_go(source)
        await self._guard.wait_for_pipeline(target, process)
        held = self._tree.held_rename_of(self._existing(source))
        if held is not None and held.path != target:
            await self._temporaries.carry_out(held)
        async with self._saving_as(self._existing(source), target, process) as write:
            self._check_target(target, process, replace=replace)
            await self._commit_first(self._existing(source))
            if old := self._tree.file_at(target):
                self._overwrites.check_side_file(old, process)
            file = self._existing(source)
            if file.is_local:
                await self._rename_local(file, write, process, replace=replace)
            else:
                await self._rename_stored(file, write, process, replace=replace)

    async def link(self, file: File, target: str, process: Process) -> File:
        """Save a temporary file under a second name, as an independent file."""
        if not file.state.is_side_file:
            raise PosixError(errno.EPERM)
        async with self._saving_as(file, target, process) as write:
            self._check_target(target, process, replace=False)
            if not file.state.is_side_file:
                raise PosixError(errno.EPERM)
            if self._stays_local(target):
                copy = self._tree.add_file(target, FileState.of_side_file(target))
                copy.fill(bytes(file.content))
                self._temporaries.store_later(copy)
            else:
                await self._save_as(file, write, process, replace=False)
                self._tree.held_renames.pop(target, None)
                self._tree.folders.touch_parent(target)
                copy = self._existing(target)
            copy.mode = file.mode
            return copy

    async def unlink(self, path: str, process: Process) -> None:
        async with self._memory.locks.paths(path):
            if not self._existing(path).is_local:  # or the guard might answer first
                self._memory.rules.check_may_go(path)
            base = await self._base_by_name(path, process, deletes=True)
            file = self._existing(path)
            held = self._tree.held_rename_of(file)
            self._overwrites.check_side_file(file, process)
            if not file.is_local:
                with self._noting_refusal(path, process):
                    await self._memory.apply(Delete(path, base))
                self._guard.note_changed(path, process, file.base_sha256, None)
            for draft in file.drafts if file.is_local else ():
                if attempt := draft.save.unsettled:
                    await self._memory.fresh.current(path)
                    await delete_if_unchanged(self._memory, path, attempt.content)
            self._tree.unlink(path)
        if held is not None:
            await self._temporaries.carry_out(held)

    async def _rename_local(
        self, file: File, write: Write, process: Process, *, replace: bool
    ) -> None:
        target, content = write.path, bytes(file.content)
        held = self._tree.held_rename_of(file)
        may_wait = file.state.is_side_file and self._stays_local(target)
        if may_wait and not self._is_meant_to_last(target, content, process):
            if not names.is_side_file(file.path):  # a hidden file, which is being moved aside
                self._overwrites.check_side_file(file, process, moves=True)
            replaced = sha256(old.content) if (old := self._tree.file_at(target)) else None
            self._guard.note_changed(target, process, replaced, sha256(content))
            file.take_side_name(target)
            self._tree.move(file, target)
            self._temporaries.store_later(file)
            return
        if held is None or held.content != content:  # else it only moves back
            await self._save_as(file, write, process, replace=replace)
        saves = [draft.save for draft in file.drafts]
        self._move_as_saved(file, target, process)
        self._tree.rebase(file, content)
        file.note_renamed_into_place()
        self._tree.put_to_rest(file)
        for save in saves:
            await self._memory.failures.withdraw_copies(save)

    async def _rename_stored(
        self, file: File, write: Write, process: Process, *, replace: bool
    ) -> None:
        target, write.is_only_copy = write.path, False
        source = file.path
        has_writer = any(
            version.drafts or any(handle.mode.writes for handle in version.handles)
            for version in self._tree.all_at(source)
        )
        aside = names.is_temporary(target) and not has_writer
        if names.is_temporary(target):  # were the next save refused, only this would stay
            content = (await self._current(source)).content
            self._overwrites.base_for(source, Base.of(content), process)
        if self._memory.index.find(target) is None:
            if aside:
                await self._move_aside(source, target, content)
                self._guard.note_changed(target, process, None, sha256(content))
                return
            with suppress(NameTaken):
                moved = await self._memory.apply(Move(source, target, name=NewName.LISTED))
                self._guard.note_moved(source, target, moved.sha256, process)
                self._tree.move(file, target)
                return
            if not replace:
                raise PosixError(errno.EEXIST)
            await self._memory.fresh.current(target)
        while True:
            original = (await self._current(source)).content
            write.content = original
            await self._save(write, process)
            # If someone changed the source meanwhile, their version is the one to move.
            if aside or await delete_if_unchanged(self._memory, source, original):
                break
        if not aside:
            self._guard.note_moved(source, target, sha256(original), process)
        self._move_as_saved(file, target, process)
        if aside:
            self._temporaries.hold(HeldRename(source, original, renamed=None))
        else:
            await self._keep_if_gone(target, original)

    async def _keep_if_gone(self, target: str, content: bytes) -> None:
        """Two clients that move two files onto each other each delete the other's target."""
        with suppress(StoreError):  # the rename itself has succeeded
            if await self._memory.fresh.current(target) is None:
                cause = "someone else removed the file during a rename onto it"
                await self._memory.failures.keep(Write(target, content), cause)

    def _move_as_saved(self, file: File, target: str, process: Process) -> None:
        """What someone else writes there, or is about to, must not go to a file with no name."""
        handles = (handle for version in self._tree.all_at(target) for handle in version.handles)
        is_own = {handle.process for handle in handles if handle.mode.writes} == {process}
        self._tree.move(file, target, as_a_save=not (is_own or self._stays_local(target)))

    async def _move_aside(self, source: str, target: str, content: bytes) -> None:
        self._memory.check_writing_works()  # nobody will hear from the real rename
        file = self._existing(source)
        file.set_aside(content)
        self._tree.move(file, target)
        self._temporaries.hold(HeldRename(source, content, renamed=file))
        self._temporaries.store_later(file)

    async def _save_as(self, file: File, write: Write, process: Process, *, replace: bool) -> None:
        write.content = bytes(file.content)
        is_exclusive = not replace and write.path not in self._tree.held_renames
        write.kind = WriteKind.CREATE if is_exclusive else WriteKind.REPLACE
        if self._memory.index.find(write.path) is None:
            await self._memory.rules.check_quota(lambda: self._tree.count_unstored(file))
        await self._save(write, process)

    async def _save(self, write: Write, process: Process) -> None:
        if write.kind is WriteKind.REPLACE:
            write.base = await self._base_by_name(write.path, process)
        with self._noting_refusal(write.path, process):
            await self._memory.apply(write)
        assert write.landed
        self._committer.note_saved(write.path, write.landed, process)

    async def _base_by_name(
        self, path: str, process: Process, *, deletes: bool = False
    ) -> Base | None:
        """The lock is held. Appends that wait are stored first, or they would go unseen."""
        if seen := self._guard.seen_by(path, process):
            if file := self._tree.file_at(path):
                await self._committer.store_appends(file)
            elif seen.sha256:
                await self._memory.fresh.current(path)
        return self._overwrites.base_by_name(path, process, deletes=deletes)

    @contextmanager
    def _noting_refusal(self, path: str, process: Process) -> Iterator[None]:
        try:
            yield
        except FinalConflict:
            self._guard.refuse(path, process)
            self._tree.show_newest(path)
            raise

    @asynccontextmanager
    async def _saving_as(self, file: File, target: str, process: Process) -> AsyncIterator[Write]:
        """Lock both paths. On a failure or a time-out, a new file's bytes go to recovery.

        Tools delete their side file when they can't put it in place. Or they try again, as the
        kernel does after ESTALE, and that is still the same save.
        """
        write = file.renaming if file.renaming and file.renaming.path == target else None
        write = write or Write(target, b"", name=NewName.LISTED, is_only_copy=True)
        seen, known = self._guard.seen_by(target, process), self._memory.index.find(target)
        write.expected = (
            self._guard.base_of(seen) if seen else Base(known.item.sha256 if known else None)
        )
        file.renaming = write if file.is_local else None
        try:
            async with self._memory.locks.paths(file.path, target):
                yield write
            file.renaming = None
        except StoreError as error:
            if file.is_local and file.drafts:
                write.content = bytes(file.content)
                await self._memory.failures.keep(write, error.message)
            raise
        finally:
            self._tree.show_newest(target)

    def _check_target(self, target: str, process: Process, *, replace: bool) -> None:
        if self._tree.is_folder(target):
            raise PosixError(errno.EISDIR if replace else errno.EEXIST)
        if self._tree.file_at(target) is None:
            self._guard.note_creating(target, process)
            self._memory.check(Write(target, b""))
        elif not replace:
            raise PosixError(errno.EEXIST)

    def _stays_local(self, target: str) -> bool:
        return names.is_temporary(target) and self._memory.index.find(target) is None

    def _is_meant_to_last(self, target: str, content: bytes, process: Process) -> bool:
        if (seen := self._guard.seen_by(target, process)) and seen.is_look_for(target):
            with suppress(StoreError):
                self._memory.rules.check_content(content)
                return True
        return False

    async def _commit_first(self, file: File) -> None:
        """Written bytes are stored by the time a rename succeeds. A new file's go to the target."""
        for draft in file.drafts:
            wrote = any(handle.dirty is Dirty.WROTE for handle in file.writers_of(draft))
            is_due = not file.is_local and (wrote or file.state is FileState.TEMPORARY)
            if draft in file.drafts and (is_due or draft.save.unsettled):
                await self._committer.commit(file, draft)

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
