"""Every change to the scope: names, limits, the guard, settling and recovery are applied here."""

import errno
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import trio
from msgspec.structs import replace

from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.errors import FinalConflict, PosixError
from agent_memory_fuse.memory.failures import Failures
from agent_memory_fuse.memory.freshness import Freshness
from agent_memory_fuse.memory.guard import ReadGuard
from agent_memory_fuse.memory.limits import Limits
from agent_memory_fuse.memory.locks import Locks
from agent_memory_fuse.memory.new_files import NewFiles
from agent_memory_fuse.memory.remote import Remote
from agent_memory_fuse.memory.writes import Attempt, Base, Kind, Write
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Item, sha256

T = TypeVar("T")

_CONFLICTS_WITHOUT_CHANGE = 3
_PAUSE_PER_CONFLICT = 0.01
_LONGEST_PAUSE = 0.25


@dataclass(frozen=True, slots=True)
class Saver:
    remote: Remote
    fresh: Freshness
    guard: ReadGuard
    limits: Limits
    locks: Locks
    failures: Failures
    new_files: NewFiles

    async def save(self, write: Write) -> Item:
        """Returns the version, with its content. A failure puts the bytes in recovery first."""
        write.expected = self.expected_at(write.path)
        try:
            async with self.locks.paths(write.path):
                if write.exact:
                    base, again = write.base.item if write.base else None, bool(write.unsettled)
                    if not (base or again or write.held_before):
                        await self.new_files.check(write.path)
                    return await self._send(write, base, write.content, again=again)
                await self._settle_earlier_attempt(write)
                saved = await self._against_newest(write.path, lambda it: self._try(write, it))
        except StoreError as error:
            if not (write.exact or write.kept_elsewhere):
                await self.failures.keep(write, error.message)
            raise
        await self.failures.note_saved(write, saved.content or b"")
        return saved

    def expected_at(self, path: str) -> Base:
        """The version that someone here who replaces `path` means to replace."""
        newest = self._newest(path)
        digest = self.guard.last_seen(path) or (newest.sha256 if newest else None)
        return Base(digest, self.remote.cache.get(digest or ""))

    async def move(self, source: str, target: str) -> bool:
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
            self.guard.note_moved(source, target)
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
            self.guard.forget(path)
            return True

        async with self.locks.paths(path):
            return await self._against_newest(path, send)

    async def _try(self, write: Write, newest: Item | None) -> Item:
        """Decide what `write` means, given the newest known version, and send that."""
        path, content = write.path, write.own_text
        found = newest.sha256 if newest else None
        if write.kind is Kind.APPEND:
            if write.base is None or write.base.sha256 != found:
                fetched = await self.fresh.content(path, NEVER)
                newest = fetched.item if fetched else None
                content = (fetched.content if fetched else b"") + write.content
        elif write.kind is Kind.CREATE and newest:
            if write.base is None:
                raise PosixError(errno.EEXIST)
            raise FinalConflict(Reason.ALREADY_EXISTS, "someone else created the file meanwhile")
        elif write.base is None:
            if found == sha256(content):  # no write will prove that it's still so
                fetched = await self.fresh.current(path)
                newest = fetched.item if fetched else None
            if newest and newest.sha256 == sha256(content):
                # The writer has just shown that it knows all of this version.
                self.guard.note_saved(path, self.guard.last_seen(path), newest.sha256)
            self.guard.check(path, newest.sha256 if newest else None)
        elif write.base.sha256 != found:
            raise FinalConflict(
                Reason.STALE_VERSION, "someone else changed the file after it was opened here"
            )
        if newest is not None and newest.sha256 == sha256(content):
            return replace(newest, content=content)
        return await self._send(write, newest, content)

    async def _send(
        self, write: Write, base: Item | None, content: bytes, *, again: bool = False
    ) -> Item:
        self.limits.check_content(content)
        # Recorded first, so that it is there if the write is cancelled in flight.
        write.unsettled = attempt = Attempt(base, content, write.own_text)
        try:
            item = await self._request(write, attempt, again=again)
        except StoreError as error:
            if not error.outcome_open:
                write.unsettled = None
            raise
        write.unsettled = None
        return replace(item, content=content)

    async def _settle_earlier_attempt(self, write: Write) -> None:
        """Finish a write whose outcome was left open, so that its bytes can't land twice."""
        attempt = write.unsettled
        if attempt is None:
            return
        try:
            await self._request(write, attempt, again=True)
        except StoreError as error:
            if not error.is_conflict:
                raise
        else:
            if write.kind is Kind.APPEND:
                write.content = write.own_text[len(attempt.own_text) :]
            else:
                write.kind = Kind.REPLACE
            write.base = Base.of(attempt.own_text)
        write.unsettled = None
        # What the write made may be history by now, under a name that the file has left.
        sent_to = self.remote.index.shown_path(attempt.base.path) if attempt.base else write.path
        for path in {sent_to, write.path}:
            await self.fresh.current(path)

    async def _request(self, write: Write, attempt: Attempt, *, again: bool = False) -> Item:
        base = attempt.base
        try:
            if base is None:
                item = await self.remote.create(write.path, attempt.content, again=again)
            else:
                item = await self.remote.update(base, attempt.content, again=again)
        except StoreError as error:
            self.limits.count_suspect |= error.reason is Reason.QUOTA_EXCEEDED
            raise
        if not write.exact:
            self.guard.note_saved(write.path, base.sha256 if base else None, item.sha256)
            await self.failures.note_landed(write, attempt)
        return item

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
