"""The end of a mount: store what can be stored, and keep the rest in recovery."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from agent_memory_fuse.core.files import File, HandleId, Stake, State
from agent_memory_fuse.core.parts import Parts
from agent_memory_fuse.core.temporary import Temporaries
from agent_memory_fuse.core.tree import Vacancy
from agent_memory_fuse.model.errors import StoreError

log = logging.getLogger(__name__)

# close returns before the kernel has sent its release, which may have a truncation to commit.
_RELEASES_ARRIVE_WITHIN = 0.05


class Drain:
    def __init__(
        self, parts: Parts, temporaries: Temporaries, release: Callable[[HandleId], Awaitable[None]]
    ) -> None:
        self._tree = parts.tree
        self._temporaries = temporaries
        self._locks = parts.locks
        self._limits = parts.limits
        self._failures = parts.failures
        self._release = release
        self._failed_before = 0

    async def settle(self, *, unmounted: bool) -> None:
        """Refuse new changes, and finish those under way. The caller bounds the time.

        After an unmount no file is open any more, though the kernel may have dropped its release.
        A writer that never flushed was cut off by a forced one, and is left to `rescue`.
        """
        self._limits.closing = True
        # Failures that callers have already been told of aren't the shutdown's.
        still_failing = sum(bool(file.draft and file.draft.copies) for file in self._tree.active)
        self._failed_before = self._failures.failed_saves - still_failing
        handles = [handle for file in self._tree.active for handle in file.handles]
        if handles and not unmounted:
            await trio.sleep(_RELEASES_ARRIVE_WITHIN)
        async with trio.open_nursery() as nursery:
            for handle in handles if unmounted else ():
                if handle.stake is not Stake.WROTE or handle.file.state is not State.PENDING:
                    nursery.start_soon(self._release_quietly, handle.id)
            for vacancy in self._tree.vacancies.values():
                nursery.start_soon(self._store, vacancy)
            for file in self._tree.active:
                if file.state is State.TEMPORARY:
                    nursery.start_soon(self._store, file)
        await self._locks.wait_until_idle()

    def rescue(self) -> int:
        """Keep what is still unsaved. Returns how many changes since `settle` weren't stored."""
        for file in self._tree.active:
            if file.state.is_unsaved or file.state is State.TEMPORARY:
                unflushed = file.draft is not None and not file.draft.unsettled
                self._failures.keep_draft(
                    file,
                    "the mount ended before it was stored",
                    incomplete=unflushed and bool(file.stakeholders),
                )
        for path in self._tree.vacancies:
            log.error("%r keeps its name: the mount ended before it was renamed", path)
        return self._failures.failed_saves - self._failed_before + len(self._tree.vacancies)

    async def _release_quietly(self, handle: HandleId) -> None:
        with suppress(StoreError):  # already logged
            await self._release(handle)

    async def _store(self, subject: File | Vacancy) -> None:
        with suppress(StoreError), self._failures.watch("store", subject.path):
            if isinstance(subject, Vacancy):
                await self._temporaries.carry_out(subject)
            else:
                await self._temporaries.store(subject)
