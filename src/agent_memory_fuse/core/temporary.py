"""Storing temporary files after all, when they stay.

Most tools save by writing a side file and renaming it, and some by first renaming the original
out of the way. Holding both back for a moment turns such a dance into one version of one file.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from agent_memory_fuse.core.files import File, State
from agent_memory_fuse.core.parts import Parts
from agent_memory_fuse.core.refusal import Refusal
from agent_memory_fuse.core.saving import Saver
from agent_memory_fuse.core.tree import Vacancy
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import FailureClass, StoreError

log = logging.getLogger(__name__)

WAIT = 2.0
_WAIT_AFTER_FAILURE = 10.0


class Temporaries:
    def __init__(self, parts: Parts, saver: Saver) -> None:
        self._tree = parts.tree
        self._saver = saver
        self._locks = parts.locks
        self._limits = parts.limits
        self._failures = parts.failures
        self._tasks = parts.tasks
        self._waiting: set[File | Vacancy] = set()

    def unstorable(self) -> list[str]:
        return sorted(
            file.path
            for file in self._tree.active
            if file.state is State.TEMPORARY and file.draft and file.draft.refused
        )

    def store_later(self, file: File) -> None:
        if file.state is State.TEMPORARY:
            self._later(file, partial(self.store, file))

    def vacate(self, vacancy: Vacancy) -> None:
        self._tree.vacancies[vacancy.path] = vacancy
        self._later(vacancy, partial(self.carry_out, vacancy))

    async def store(self, file: File) -> None:
        """Store `file` under its temporary name, if it still has one."""
        if vacancy := self._tree.vacancy_behind(file):
            await self.carry_out(vacancy)
        async with self._locks.file(file):
            if file.state is not State.TEMPORARY or self._tree.vacancy_behind(file):
                return
            assert file.draft is not None
            file.draft.refused = True  # until the commit drops the draft
            try:
                self._limits.check_content(bytes(file.content))
            except StoreError as error:
                log.info("%r stays in this mount alone: %s", file.path, error.message)
                return
            await self._limits.check_quota()
            try:
                await self._saver.commit(file)
            except StoreError as error:
                if error.is_conflict:  # the name is someone else's now
                    self._saver.revert(file, error.reason.errno)
                raise

    async def carry_out(self, vacancy: Vacancy) -> None:
        """Do in the service the rename or delete that was held back."""
        heir = vacancy.heir
        async with self._locks.paths(vacancy.path, heir.path if heir else vacancy.path):
            if self._tree.vacancies.get(vacancy.path) is not vacancy:
                return
            try:
                await self._catch_up(vacancy)
            except StoreError as error:
                if not _may_pass(error):
                    del self._tree.vacancies[vacancy.path]
                raise
            del self._tree.vacancies[vacancy.path]
            self._tree.keep_if_emptied(paths.parent(vacancy.path))
            if heir is not None and heir.state is State.PENDING:
                await self._commit_heir(heir)

    async def carry_out_within(self, folder: str) -> None:
        for vacancy in list(self._tree.vacancies.values()):
            heir_path = vacancy.heir.path if vacancy.heir else vacancy.path
            if paths.is_within(vacancy.path, folder) or paths.is_within(heir_path, folder):
                await self.carry_out(vacancy)

    async def _catch_up(self, vacancy: Vacancy) -> None:
        heir = vacancy.heir
        if heir is None:
            await self._saver.delete(vacancy.path, only=vacancy.content)
            return
        try:
            moved = await self._saver.move(vacancy.path, heir.path)
        except Refusal:  # someone else deleted it, and the heir is just a temporary file
            return
        if moved:
            self._tree.rebase(heir, vacancy.content)
            heir.state = State.PENDING
        else:
            log.warning("%r keeps its name: someone else has taken %r", vacancy.path, heir.path)

    async def _commit_heir(self, heir: File) -> None:
        if heir.content == heir.base:
            self._tree.note_stored(heir, bytes(heir.content))
            return
        try:
            await self._saver.commit(heir)
        except StoreError as error:
            self._saver.revert(heir, error.reason.errno)
            raise

    def _later(self, subject: File | Vacancy, work: Callable[[], Awaitable[None]]) -> None:
        async def wait_then_work() -> None:
            await trio.sleep(WAIT)
            self._waiting.remove(subject)
            while True:
                try:
                    return await work()
                except StoreError as error:
                    self._failures.report("store", subject.path, error)
                    if not _may_pass(error) or subject in self._waiting:
                        return None
                await trio.sleep(_WAIT_AFTER_FAILURE)

        if subject not in self._waiting:
            self._waiting.add(subject)
            self._tasks.start(wait_then_work)


def _may_pass(error: StoreError) -> bool:
    return error.reason.failure_class in (FailureClass.RETRYABLE, FailureClass.AUTH)
