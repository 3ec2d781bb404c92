"""Storing temporary files after all, when they stay.

Most tools save by writing a side file and renaming it, and some by first renaming the original
out of the way. Holding both back for a moment turns such a dance into one version of one file.
"""

import logging
from contextlib import suppress
from functools import partial

from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.io.delays import Delay, may_pass
from agent_memory_fuse.fs.tree.files import File
from agent_memory_fuse.fs.tree.states import FileState
from agent_memory_fuse.fs.tree.tree import HeldRename, Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.changes import Base, Delete, Move, NewName, WriteKind
from agent_memory_fuse.model.errors import FinalConflict, NameTaken, PosixError, StoreError

log = logging.getLogger(__name__)

WAIT = 2.0
_WAIT_AFTER_FAILURE = 10.0


async def delete_if_unchanged(memory: Memory, path: str, content: bytes) -> bool:
    """Returns whether the file is gone."""
    with suppress(FinalConflict):
        await memory.apply(Delete(path, Base.of(content)))
        return True
    return False


class Temporaries:
    def __init__(self, memory: Memory, tree: Tree, committer: Committer) -> None:
        self._memory = memory
        self._tree = tree
        self._committer = committer
        self._later = Delay(memory, WAIT, _WAIT_AFTER_FAILURE).start

    def unstorable(self) -> list[str]:
        return sorted(
            file.path
            for file in self._tree.active
            if file.state is FileState.TEMPORARY and file.is_unstorable
        )

    def store_later(self, file: File) -> None:
        if file.state is FileState.TEMPORARY:
            self._later(file, partial(self.store, file))

    def hold(self, held: HeldRename) -> None:
        self._tree.held_renames[held.path] = held
        self._later(held, partial(self.carry_out, held))

    async def store(self, file: File, *, is_heard: bool = False) -> None:
        """Store `file` under its temporary name, if it still has one."""
        if held := self._tree.held_rename_of(file):
            await self.carry_out(held)
        async with self._memory.locks.file(file):
            if file.state is not FileState.TEMPORARY or self._tree.held_rename_of(file):
                return
            [draft], file.is_unstorable = file.drafts, True  # until it is stored
            try:
                self._memory.rules.check_content(bytes(file.content))
            except StoreError as error:
                log.info("%r stays in this mount alone: %s", file.path, error.message)
                return
            await self._memory.rules.check_quota(self._tree.count_unstored)
            # Another mount may have begun it too.
            draft.save.is_unheard = draft.reader is not None and not is_heard
            try:
                await self._committer.commit(file, draft)
            except StoreError as error:
                if error.is_conflict:  # the name is someone else's now
                    self._tree.revert(file, draft, error.errno)
                raise

    async def store_while_heard(self, file: File) -> None:
        """Two mounts' values can't be spliced later. Any other failure leaves it temporary."""
        try:
            await self.store(file, is_heard=True)
        except StoreError as error:
            if error.is_conflict:
                raise

    async def store_if_hidden(self, file: File) -> None:
        """Before it is read: then it stands for itself, unless it was made as mkstemp does."""
        if file.state is FileState.TEMPORARY:
            await self._memory.locks.wait_for(file)  # another reader may be storing it
        if file.state is not FileState.TEMPORARY or names.is_side_file(file.path):
            return
        is_aside = file.drafts[0].kind is WriteKind.CREATE or self._tree.held_rename_of(file)
        is_being_written = any(handle.mode.overwrites for handle in file.handles)
        if not (is_aside or is_being_written or file.is_unstorable or self._memory.remote.failing):
            with suppress(StoreError), self._memory.failures.watch("store", file.path):
                await self.store(file)

    async def carry_out(self, held: HeldRename) -> None:
        """Do in the service the rename or delete that was held back."""
        renamed = held.renamed
        async with self._memory.locks.paths(held.path, renamed.path if renamed else held.path):
            if self._tree.held_renames.get(held.path) is not held:
                return
            try:
                await self._catch_up(held)
            except StoreError as error:
                if not may_pass(error):
                    del self._tree.held_renames[held.path]
                raise
            del self._tree.held_renames[held.path]
            self._tree.keep_if_emptied(paths.parent(held.path))
            if renamed is not None and renamed.is_unsaved:
                [draft] = renamed.drafts
                try:
                    await self._committer.commit(renamed, draft)
                except StoreError as error:
                    self._tree.revert(renamed, draft, error.errno)
                    raise

    async def carry_out_within(self, folder: str) -> None:
        for held in list(self._tree.held_renames.values()):
            new_path = held.renamed.path if held.renamed else held.path
            if paths.is_within(held.path, folder) or paths.is_within(new_path, folder):
                await self.carry_out(held)

    async def _catch_up(self, held: HeldRename) -> None:
        renamed = held.renamed
        if renamed is None:
            await delete_if_unchanged(self._memory, held.path, held.content)
            return
        try:
            await self._memory.apply(Move(held.path, renamed.path, name=NewName.LISTED))
        except PosixError:  # someone else deleted it, and what is left is just a temporary file
            return
        except NameTaken:
            log.warning("%r keeps its name: someone else has taken %r", held.path, renamed.path)
            return
        self._tree.rebase(renamed, held.content)
        renamed.follow(None, held.content, b"", None)
        renamed.become_regular()
