"""The end of a mount: store what can be stored, and keep the rest in recovery."""

import logging
from contextlib import suppress

import trio

from agent_memory_fuse.fs.io.temporary import Temporaries
from agent_memory_fuse.fs.io.write import Writer
from agent_memory_fuse.fs.tree.drafts import Dirty, DraftState
from agent_memory_fuse.fs.tree.files import File, Handle
from agent_memory_fuse.fs.tree.states import FileState
from agent_memory_fuse.fs.tree.tree import HeldRename, Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.errors import StoreError

log = logging.getLogger(__name__)

# close returns before the kernel has sent its release, which may have a truncation to commit.
_RELEASES_ARRIVE_WITHIN = 0.05


class Shutdown:
    def __init__(self, memory: Memory, tree: Tree, temporaries: Temporaries, writer: Writer):
        self._memory = memory
        self._tree = tree
        self._temporaries = temporaries
        self._writer = writer
        self._failed_before: set[str] = set()

    async def settle(self, *, unmounted: bool) -> None:
        """Refuse new changes, and finish those under way. The caller bounds the time.

        After an unmount no file is open any more, though the kernel may have dropped its release.
        A writer that never flushed was cut off by a forced one, and is left to `rescue`.
        """
        self._memory.rules.closing = True
        # Failures that callers have already been told of aren't the shutdown's.
        self._failed_before = self._memory.failures.given_up()
        handles = [handle for file in self._tree.active for handle in file.handles]
        if handles and not unmounted:
            await trio.sleep(_RELEASES_ARRIVE_WITHIN)
        async with trio.open_nursery() as nursery:
            for handle in handles if unmounted else ():
                if not _is_cut_off(handle):
                    nursery.start_soon(self._finish, handle)
            for held in self._tree.held_renames.values():
                nursery.start_soon(self._store, held)
            for file in self._tree.active:
                if file.state is FileState.TEMPORARY or file.is_unsaved:
                    nursery.start_soon(self._store, file)
        await self._memory.locks.wait_until_idle()

    def rescue(self) -> int:
        """Keep what is still unsaved. Returns how many changes since `settle` weren't stored."""
        for file in self._tree.active:
            for draft in (
                file.drafts if file.is_unsaved or file.state is FileState.TEMPORARY else ()
            ):
                cut_off = bool(file.writers_of(draft)) and not draft.save.unsettled
                write = file.as_write(draft, cut_off=cut_off)
                self._memory.failures.keep_now(write, "the mount ended before it was stored")
        for path in self._tree.held_renames:
            log.error("%r keeps its name: the mount ended before it was renamed", path)
        failed = self._memory.failures.failed() - self._failed_before
        return len(failed) + len(self._tree.held_renames)

    async def _finish(self, handle: Handle) -> None:
        with suppress(StoreError), self._memory.failures.watch("release", handle.file.path):
            await self._writer.release(handle)

    async def _store(self, subject: File | HeldRename) -> None:
        with suppress(StoreError), self._memory.failures.watch("store", subject.path):
            if isinstance(subject, HeldRename):
                await self._temporaries.carry_out(subject)
            elif subject.state is FileState.TEMPORARY:
                await self._temporaries.store(subject)
            else:
                await self._writer.store_whole_lines(subject)


def _is_cut_off(handle: Handle) -> bool:
    """Whether it can't have been closed, since a close begins with a flush."""
    if handle.dirty is Dirty.WROTE:
        return handle.draft is not None and handle.draft.state is DraftState.PENDING
    return handle.dirty is Dirty.TRUNCATED and not handle.was_flushed
