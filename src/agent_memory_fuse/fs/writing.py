"""What a handle does after open: write, truncate, flush, fsync and release."""

import errno
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agent_memory_fuse.fs import limits
from agent_memory_fuse.fs.committing import commit
from agent_memory_fuse.fs.files import File, FileState, Handle, Stake
from agent_memory_fuse.fs.temporary import Temporaries
from agent_memory_fuse.fs.tree import Tree
from agent_memory_fuse.memory.errors import PosixError
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.errors import StoreError


class Writer:
    def __init__(self, memory: Memory, tree: Tree, temporaries: Temporaries) -> None:
        self._memory = memory
        self._tree = tree
        self._temporaries = temporaries

    async def write(self, handle: Handle, offset: int, chunk: bytes) -> None:
        file = handle.file
        await self._memory.locks.wait_for(file)
        appends = handle.mode.appends
        if appends:
            offset = file.size  # the kernel's idea of the end may predate a revert
        async with self._ending_save_if_refused(handle):
            size = max(file.size, offset + len(chunk))
            limits.check_growth(self._memory, self._tree, file, size, appending=appends)
            limits.check_text(file, offset, chunk)
        draft = file.edit()
        draft.write(offset, chunk)
        if not appends:
            draft.make_whole()
        handle.stake = Stake.WROTE

    async def truncate(self, handle: Handle, size: int) -> None:
        file = handle.file
        await self._memory.locks.wait_for(file)
        async with self._ending_save_if_refused(handle):
            if size > file.size:
                limits.check_growth(self._memory, self._tree, file, size, appending=False)
            check_truncation(self._memory, file)
        if size != file.size or file.draft:
            file.edit().resize(size)
            handle.stake = Stake.WROTE

    async def flush(self, handle: Handle) -> None:
        """Comes at every close, a duplicate's too, so it commits only if this handle wrote."""
        _repeat_error(handle)
        if handle.stake is Stake.WROTE:
            await self._commit(handle.file, while_=lambda: handle.stake is Stake.WROTE)
            _repeat_error(handle)

    async def fsync(self, handle: Handle) -> None:
        _repeat_error(handle)
        await self._commit(handle.file)
        _repeat_error(handle)

    async def release(self, handle: Handle) -> None:
        """Deal with what a handle leaves behind when it is released.

        The kernel doesn't wait for a release, so all that needs no request is done before the
        first await, and thereby before the next call that the kernel sends.
        """
        file = handle.file
        self._tree.remove_handle(handle)

        def is_never_tried_leftover() -> bool:
            return file.state is FileState.PENDING and not file.stakeholders

        try:
            if file.state.is_side_file:
                if handle.stake is not Stake.NONE:
                    self._temporaries.store_later(file)
            elif is_never_tried_leftover() or (
                file.state is FileState.SAVING and handle.stake is not Stake.NONE
            ):
                await self._commit(file, while_=is_never_tried_leftover)
        finally:
            if file.state is FileState.FAILED and not file.stakeholders:
                self._tree.revert(file, errno.ESTALE)
            self._tree.put_to_rest(file)

    async def _commit(self, file: File, while_: Callable[[], bool] = lambda: True) -> None:
        if file.state.is_unsaved:
            try:
                async with self._memory.locks.file(file):
                    if file.state.is_unsaved and while_():
                        await commit(self._memory, self._tree, file)
            except StoreError as error:
                file.time_out()  # perhaps while it still waited for the lock
                if file.draft:
                    await self._memory.failures.keep(file.as_write(), error.message)
                raise
        self._temporaries.store_later(file)

    @asynccontextmanager
    async def _ending_save_if_refused(self, handle: Handle) -> AsyncIterator[None]:
        """A refused write kills its save, or the close that follows would store a prefix."""
        _repeat_error(handle)
        try:
            yield
        except StoreError as error:
            file = handle.file
            if file.state.is_unsaved and handle.stake is not Stake.NONE:
                write = file.as_write(incomplete=True)
                self._tree.revert(file, error.reason.errno)
                await self._memory.failures.keep(write, error.message)
            if not file.state.is_never_sent_as_is:
                handle.dead_save = error.reason.errno
            raise


def check_truncation(memory: Memory, file: File) -> None:
    """An unlinked file replaces nothing, whatever has its path now."""
    if file.state is not FileState.UNLINKED:
        memory.guard.check(file.path, file.base_sha256)


def _repeat_error(handle: Handle) -> None:
    if handle.dead_save is not None:
        raise PosixError(handle.dead_save)
