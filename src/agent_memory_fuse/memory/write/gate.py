"""Every change to the scope: names, limits, the guard, settling and recovery are applied here."""

import errno
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import trio
from msgspec.structs import replace

from agent_memory_fuse.memory.errors import FinalConflict
from agent_memory_fuse.memory.failures import Failures
from agent_memory_fuse.memory.read.freshness import Freshness
from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.memory.write.guard import ReadGuard
from agent_memory_fuse.memory.write.locks import Locks
from agent_memory_fuse.memory.write.new_files import NewFiles
from agent_memory_fuse.memory.write.rebase import MergeConflict, Rebaser
from agent_memory_fuse.memory.write.rules import Rules
from agent_memory_fuse.model.changes import Attempt, Base, Process, Write, WriteKind
from agent_memory_fuse.model.errors import PosixError, Reason, StoreError
from agent_memory_fuse.model.items import Item, sha256

log = logging.getLogger(__name__)

T = TypeVar("T")

_CONFLICTS_WITHOUT_CHANGE = 3
_PAUSE_PER_CONFLICT = 0.01
_LONGEST_PAUSE = 0.25


@dataclass(slots=True)
class MergeCounts:
    merged: int = 0
    conflicts: int = 0


@dataclass(frozen=True, slots=True)
class Gate:
    remote: Remote
    fresh: Freshness
    guard: ReadGuard
    rebaser: Rebaser
    limits: Rules
    locks: Locks
    failures: Failures
    new_files: NewFiles
    merge_counts: MergeCounts = field(default_factory=MergeCounts)

    async def save(self, write: Write) -> Item:
        """Returns the version, with its content. A failure puts the bytes in recovery first."""
        write.expected = self.rebaser.base_for(write.path, write.process)
        try:
            async with self.locks.paths(write.path):
                if write.exact:
                    base, again = write.base.item if write.base else None, bool(write.unsettled)
                    if not (base or again or write.held_before):
                        await self.new_files.check(write.path)
                    attempt = Attempt(base, write.content, write.content)
                    return await self._send(write, attempt, again=again)
                saved = await self._settle_earlier_attempt(write) or await self._against_newest(
                    write.path, lambda newest: self._try(write, newest)
                )
        except StoreError as error:
            self.merge_counts.conflicts += isinstance(error, MergeConflict) and not write.copies
            if not (write.exact or write.kept_elsewhere):
                await self.failures.keep(write, error.message)
            raise
        await self.failures.note_saved(write, saved.content or b"")
        return saved

    async def move(self, source: str, target: str, process: Process | None = None) -> bool:
        """The service's rename, which keeps a file's history. False if `target` is taken."""

        async def send(base: Item | None) -> bool:
            if base is None:
                raise PosixError(errno.ENOENT)
            try:
                await self.remote.rename(base, target)
            except StoreError as error:
                if error.reason is not Reason.ALREADY_EXISTS:
                    raise
                return False
            self.guard.note_moved(source, target, base.sha256, process)
            return True

        async with self.locks.paths(source, target):
            return await self._against_newest(source, send)

    async def delete(self, path: str, *, only: bytes | None = None) -> bool:
        """Delete the file, unless its content is other than `only`. Returns whether it is gone."""

        async def send(base: Item | None) -> bool:
            if base is not None:
                if only is not None and base.sha256 != sha256(only):
                    return False
                await self.remote.delete(base)
            self.guard.note_removed(path, base.sha256 if base else None)
            return True

        async with self.locks.paths(path):
            return await self._against_newest(path, send)

    async def _try(self, write: Write, newest: Item | None) -> Item:
        attempt = await self.rebaser.onto(newest, write)
        base = attempt.base
        if base is None or base.sha256 != sha256(attempt.content):
            return await self._send(write, attempt)
        if write.base is None:  # no open has asked, and no write will prove that it's still so
            await self.fresh.current(write.path)
            if (now := self._newest(write.path)) is None or now.sha256 != base.sha256:
                return await self._try(write, now)
        return self._note_landed(write, attempt, base)

    async def _send(self, write: Write, attempt: Attempt, *, again: bool = False) -> Item:
        self.limits.check_content(attempt.content)
        write.unsettled = attempt  # first, so that it is there if the write is cancelled in flight
        try:
            if attempt.base is None:
                item = await self.remote.create(write.path, attempt.content, again=again)
            else:
                item = await self.remote.update(attempt.base, attempt.content, again=again)
        except StoreError as error:
            self.limits.count_suspect |= error.reason is Reason.QUOTA_EXCEEDED
            if not error.outcome_open:
                write.unsettled = None
            raise
        write.unsettled = None
        saved = self._note_landed(write, attempt, item)
        if not write.exact:
            await self.failures.note_landed(write, attempt)
        return saved

    def _note_landed(self, write: Write, attempt: Attempt, item: Item) -> Item:
        write.landed, replaced = attempt, attempt.base.sha256 if attempt.base else None
        write.landed_merge = attempt if attempt.merge else None
        successors = {replaced: item.sha256}
        if attempt.merged_from:
            self.merge_counts.merged += 1
            log.info("merged the save of %r with someone else's change", write.path)
            # The writer knows only its own text, so its next save is an edit of that.
            successors[attempt.merged_from.sha256] = own = sha256(attempt.own_text)
            self.remote.cache.offer(own, attempt.own_text)
        if not write.exact:
            self.guard.note_saved(write.path, write.process, successors)
        # A file that is appended to all day would fill the cache with its own past.
        is_past = replaced and not self.remote.index.has_content(replaced)
        if replaced and is_past and not self.guard.is_a_base(write.path, replaced):
            self.remote.cache.discard(replaced)
        return replace(item, content=attempt.content)

    async def _settle_earlier_attempt(self, write: Write) -> Item | None:
        """Finish a try whose outcome was left open, so that its bytes can't land twice.

        If it landed, `write` becomes what is left to do. Returns the version if that is nothing.
        """
        attempt, made = write.unsettled, None
        if attempt is None:
            return None
        try:
            made = await self._send(write, attempt, again=True)
        except StoreError as error:
            if not error.is_conflict:
                write.unsettled = attempt
                raise
        is_all = write.content == attempt.own_text
        if made and write.kind is WriteKind.APPEND:
            write.content = write.content[len(attempt.own_text) :]
        elif made:
            write.kind, write.base = WriteKind.REPLACE, Base.of(attempt.own_text)
        # What the write made may be history by now, under a name that the file has left.
        sent_to = self.remote.index.shown_path(attempt.base.path) if attempt.base else write.path
        for path in {sent_to, write.path}:
            await self.fresh.current(path)
        return made if is_all else None

    async def _against_newest(self, path: str, send: Callable[[Item | None], Awaitable[T]]) -> T:
        """Call `send` with the newest known version, and again while another writer gets ahead."""
        conflicts = unchanged = 0
        while True:
            base = self._newest(path)
            try:
                return await send(base)
            except StoreError as error:
                if not error.is_conflict or isinstance(error, FinalConflict):
                    raise
                # Writers that collided would collide again if they all retried at once.
                pause = min(_LONGEST_PAUSE, _PAUSE_PER_CONFLICT * conflicts)
                await trio.sleep(random.uniform(0, pause))
                await self.fresh.current(path)
                unchanged = unchanged + 1 if self._newest(path) == base else 0
                conflicts += 1
                if unchanged == _CONFLICTS_WITHOUT_CHANGE:
                    raise

    def _newest(self, path: str) -> Item | None:
        known = self.remote.index.find(path)
        return known.item if known else None
