"""What a handle does after open: write, truncate, flush, fsync and release."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agent_memory_fuse.core.files import File, Handle, Stake, State
from agent_memory_fuse.core.parts import Parts
from agent_memory_fuse.core.refusal import Refusal
from agent_memory_fuse.core.saving import Saver
from agent_memory_fuse.core.temporary import Temporaries
from agent_memory_fuse.model.errors import StoreError


class Writer:
    def __init__(self, parts: Parts, saver: Saver, temporaries: Temporaries) -> None:
        self._tree = parts.tree
        self._saver = saver
        self._temporaries = temporaries
        self._guard = parts.guard
        self._locks = parts.locks
        self._limits = parts.limits
        self._failures = parts.failures

    async def write(self, handle: Handle, offset: int, chunk: bytes) -> None:
        file = handle.file
        await self._locks.wait_for(file)
        appends = handle.mode.appends
        if appends:
            offset = file.size  # the kernel's idea of the end may predate a revert
        with self._ending_save_if_refused(handle):
            size = max(file.size, offset + len(chunk))
            self._limits.check_growth(file, size, appending=appends)
            self._limits.check_text(file, offset, chunk)
        draft = file.edit()
        draft.write(offset, chunk)
        if not appends:
            draft.appended_at = None
        handle.stake = Stake.WROTE

    async def truncate(self, handle: Handle, size: int) -> None:
        file = handle.file
        await self._locks.wait_for(file)
        with self._ending_save_if_refused(handle):
            if size > file.size:
                self._limits.check_growth(file, size)
            self._guard.check_truncation(file)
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

    async def finish(self, handle: Handle) -> None:
        """Deal with what a handle leaves behind when it is released.

        The kernel doesn't wait for a release, so all that needs no request is done before the
        first await, and thereby before the next call that the kernel sends.
        """
        file = handle.file

        def is_never_tried_leftover() -> bool:
            return file.state is State.PENDING and not file.stakeholders

        try:
            if file.state.is_side_file:
                if handle.stake is not Stake.NONE:
                    self._temporaries.store_later(file)
            elif is_never_tried_leftover() or (
                file.state is State.SAVING and handle.stake is not Stake.NONE
            ):
                await self._commit(file, while_=is_never_tried_leftover)
        finally:
            if file.state is State.FAILED and not file.stakeholders:
                self._saver.revert(file, errno.ESTALE)
            self._tree.put_to_rest(file)

    async def _commit(self, file: File, while_: Callable[[], bool] = lambda: True) -> None:
        if file.state.is_unsaved:
            try:
                async with self._locks.file(file):
                    if file.state.is_unsaved and while_():
                        await self._saver.commit(file)
            except StoreError as error:
                if file.state is State.PENDING:  # it timed out, perhaps still waiting for the lock
                    file.state = State.FAILED
                self._failures.keep_draft(file, error.message)
                raise
        self._temporaries.store_later(file)

    @contextmanager
    def _ending_save_if_refused(self, handle: Handle) -> Iterator[None]:
        """A refused write kills its save, or the close that follows would store a prefix."""
        _repeat_error(handle)
        try:
            yield
        except StoreError as error:
            file = handle.file
            if file.state.is_unsaved and handle.stake is not Stake.NONE:
                self._failures.keep_draft(file, error.message, incomplete=True)
                self._saver.revert(file, error.reason.errno)
            if file.state is not State.UNLINKED and not file.state.is_side_file:
                handle.dead_save = error.reason.errno
            raise


def _repeat_error(handle: Handle) -> None:
    if handle.dead_save is not None:
        raise Refusal(handle.dead_save)
