"""Storing temporary files after all, when they stay.

Most tools save by writing a side file and renaming it, and some by first renaming the original
out of the way. Holding both back for a moment turns such a dance into one version of one file.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from agent_memory_fuse.fs.committing import commit
from agent_memory_fuse.fs.files import File, FileState
from agent_memory_fuse.fs.tree import HeldRename, Tree
from agent_memory_fuse.memory.errors import PosixError
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import FailureClass, StoreError

log = logging.getLogger(__name__)

WAIT = 2.0
_WAIT_AFTER_FAILURE = 10.0


class Temporaries:
    def __init__(self, memory: Memory, tree: Tree) -> None:
        self._memory = memory
        self._tree = tree
        self._waiting: set[File | HeldRename] = set()

    def unstorable(self) -> list[str]:
        return sorted(
            file.path
            for file in self._tree.active
            if file.state is FileState.TEMPORARY and file.draft and file.draft.refused
        )

    def store_later(self, file: File) -> None:
        if file.state is FileState.TEMPORARY:
            self._later(file, partial(self.store, file))

    def hold(self, held: HeldRename) -> None:
        self._tree.held_renames[held.path] = held
        self._later(held, partial(self.carry_out, held))

    async def store(self, file: File) -> None:
        """Store `file` under its temporary name, if it still has one."""
        if held := self._tree.held_rename_of(file):
            await self.carry_out(held)
        async with self._memory.locks.file(file):
            if file.state is not FileState.TEMPORARY or self._tree.held_rename_of(file):
                return
            assert file.draft is not None
            file.draft.refused = True  # until the commit drops the draft
            try:
                self._memory.limits.check_content(bytes(file.content))
            except StoreError as error:
                log.info("%r stays in this mount alone: %s", file.path, error.message)
                return
            await self._memory.limits.check_quota(self._tree.count_unstored)
            try:
                await commit(self._memory, self._tree, file)
            except StoreError as error:
                if error.is_conflict:  # the name is someone else's now
                    self._tree.revert(file, error.reason.errno)
                raise

    async def carry_out(self, held: HeldRename) -> None:
        """Do in the service the rename or delete that was held back."""
        renamed = held.renamed
        async with self._memory.locks.paths(held.path, renamed.path if renamed else held.path):
            if self._tree.held_renames.get(held.path) is not held:
                return
            try:
                await self._catch_up(held)
            except StoreError as error:
                if not _may_pass(error):
                    del self._tree.held_renames[held.path]
                raise
            del self._tree.held_renames[held.path]
            self._tree.keep_if_emptied(paths.parent(held.path))
            if renamed is None or renamed.state is not FileState.PENDING:
                return
            if renamed.content == renamed.base:
                self._tree.note_stored(renamed, bytes(renamed.content))
            else:
                try:
                    await commit(self._memory, self._tree, renamed)
                except StoreError as error:
                    self._tree.revert(renamed, error.reason.errno)
                    raise

    async def carry_out_within(self, folder: str) -> None:
        for held in list(self._tree.held_renames.values()):
            new_path = held.renamed.path if held.renamed else held.path
            if paths.is_within(held.path, folder) or paths.is_within(new_path, folder):
                await self.carry_out(held)

    async def _catch_up(self, held: HeldRename) -> None:
        renamed = held.renamed
        if renamed is None:
            await self._memory.delete(held.path, only=held.content)
            return
        try:
            moved = await self._memory.move(held.path, renamed.path)
        except PosixError:  # someone else deleted it, and what is left is just a temporary file
            return
        if moved:
            self._tree.rebase(renamed, held.content)
            renamed.become_lasting()
        else:
            log.warning("%r keeps its name: someone else has taken %r", held.path, renamed.path)

    def _later(self, subject: File | HeldRename, work: Callable[[], Awaitable[None]]) -> None:
        async def wait_then_work() -> None:
            await trio.sleep(WAIT)
            self._waiting.remove(subject)
            while True:
                try:
                    return await work()
                except StoreError as error:
                    self._memory.failures.report("store", subject.path, error)
                    if not _may_pass(error) or subject in self._waiting:
                        return None
                await trio.sleep(_WAIT_AFTER_FAILURE)

        if subject not in self._waiting:
            self._waiting.add(subject)
            self._memory.tasks.start(wait_then_work)


def _may_pass(error: StoreError) -> bool:
    return error.reason.failure_class in (FailureClass.RETRYABLE, FailureClass.AUTH)
