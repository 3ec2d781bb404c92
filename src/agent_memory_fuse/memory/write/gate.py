"""The one way to the service's writes. A mount, `sync` and every command pass through `apply`."""

import errno
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar, overload

import trio
from msgspec.structs import replace

from agent_memory_fuse.memory.failures import Failures
from agent_memory_fuse.memory.read.freshness import Freshness
from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.memory.write.locks import Locks
from agent_memory_fuse.memory.write.rebase import Rebaser
from agent_memory_fuse.memory.write.rules import Rules
from agent_memory_fuse.memory.write.sender import WriteSender
from agent_memory_fuse.model.changes import (
    Attempt,
    Base,
    Change,
    Delete,
    EraseRange,
    Exact,
    FileChange,
    Move,
    Redact,
    Write,
    WriteKind,
)
from agent_memory_fuse.model.errors import (
    ChangedMeanwhile,
    FinalConflict,
    MergeConflict,
    NameTaken,
    PosixError,
    Reason,
    StoreError,
)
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
    sender: WriteSender
    remote: Remote
    fresh: Freshness
    rebaser: Rebaser
    rules: Rules
    locks: Locks
    failures: Failures
    merge_counts: MergeCounts = field(default_factory=MergeCounts)

    @overload
    async def apply(self, change: Write | Move) -> Item: ...
    @overload
    async def apply(self, change: Change) -> Item | None: ...
    async def apply(self, change: Change) -> Item | None:
        """Make the change at most once, and return the version that it made, if any.

        With an Exact base it gets one try. Any other is redone on the newest version for as long
        as its base allows, and then raises FinalConflict.
        """
        if isinstance(change, Redact):
            self.rules.check(change)
            await self.sender.redact(change.version, change.more_follow)
            return None
        if isinstance(change, EraseRange):
            self.rules.check(change)
            await self.sender.erase_range(change.scopes)
            return None
        touched = [change.path, change.to] if isinstance(change, Move) else [change.path]
        if isinstance(change, Write) and (known := self._newest(change.path)):
            change.expected = Base(known.sha256, self.remote.cache.get(known.sha256), known.id)
        try:
            async with self.locks.paths(*touched):
                await self.rules.look_around(change)
                self.rules.check(change)
                if isinstance(change.base, Exact):
                    made = await self._send_exactly(change, change.base.item)
                    if mount := self.rules.mount:
                        for path in touched:
                            mount.note_changed(path)
                    return made
                if not isinstance(change, Write):
                    return await self._against_newest(change.path, partial(self._take, change))
                made = await self._settle_earlier_attempt(change) or await self._against_newest(
                    change.path, partial(self._try, change)
                )
        except StoreError as error:
            if isinstance(change, Write):
                is_first = isinstance(error, MergeConflict) and not change.copies
                self.merge_counts.conflicts += is_first
                if change.is_only_copy:
                    await self.failures.keep(change, error.message)
            raise
        await self.failures.note_saved(change, made.content or b"")
        return made

    async def _send_exactly(self, change: FileChange, base: Item | None) -> Item | None:
        if isinstance(change, Write):
            attempt = Attempt(base, change.content, change.content)
            made = await self._send(change, attempt, again=bool(change.unsettled))
            return replace(made, content=None)
        assert base is not None
        if isinstance(change, Move):
            return await self.sender.rename(base, change.to)
        await self.sender.delete(base)
        return None

    async def _take(self, change: Move | Delete, newest: Item | None) -> Item | None:
        """Take the file from its path."""
        if newest and change.base and change.base.sha256 != newest.sha256:
            raise ChangedMeanwhile
        if isinstance(change, Delete):
            if newest:
                await self.sender.delete(newest)
            return None
        if newest is None:
            raise PosixError(errno.ENOENT)
        try:
            return await self.sender.rename(newest, change.to)
        except StoreError as error:
            if error.reason is Reason.ALREADY_EXISTS:
                raise NameTaken(error.reason, f"another file is at {change.to}") from None
            raise

    async def _try(self, write: Write, newest: Item | None, *, is_guess: bool = True) -> Item:
        """Only a request shows that `newest` still is that, so no answer is given without one."""
        try:
            attempt = await self.rebaser.onto(newest, write)
            base = attempt.base
            if base is None or base.sha256 != sha256(attempt.content):
                return await self._send(write, attempt)
            if write.kind is WriteKind.APPEND or not is_guess:
                return self._note_landed(write, attempt, base)
        except StoreError as error:
            is_our_own = error.is_about_the_request and error.http_status is None
            if not (is_our_own and is_guess and newest):
                raise
        await self.fresh.current(write.path)
        return await self._try(write, self._newest(write.path), is_guess=False)

    async def _send(self, write: Write, attempt: Attempt, *, again: bool = False) -> Item:
        self.rules.check_replacement(write.path, attempt.base, attempt.content)
        write.unsettled = attempt  # first, so that it is there if the write is cancelled in flight
        try:
            item = await self.sender.put(write.path, attempt.base, attempt.content, again=again)
        except StoreError as error:
            self.rules.count_suspect |= error.reason is Reason.QUOTA_EXCEEDED
            if not error.outcome_open:
                write.unsettled = None
            raise
        write.unsettled = None
        saved = self._note_landed(write, attempt, item)
        if not isinstance(write.base, Exact):
            await self.failures.note_landed(write, attempt)
        return saved

    def _note_landed(self, write: Write, attempt: Attempt, item: Item) -> Item:
        write.landed = attempt
        write.landed_merge = attempt if attempt.merge else None
        if attempt.merged_from:
            self.merge_counts.merged += 1
            log.info("merged the save of %r with someone else's change", write.path)
            # The writer knows only its own text, so its next save is an edit of that.
            self.remote.cache.offer(sha256(attempt.own_text), attempt.own_text)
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
