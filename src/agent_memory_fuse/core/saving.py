"""Turning changes into guarded writes. The caller holds the locks of the paths involved."""

import errno
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from agent_memory_fuse.core.clock import NEVER
from agent_memory_fuse.core.files import Attempt, Draft, File, State
from agent_memory_fuse.core.parts import Parts
from agent_memory_fuse.core.refusal import FinalConflict, Refusal
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Item, sha256

T = TypeVar("T")

_CONFLICTS_WITHOUT_CHANGE = 3
_PAUSE_PER_CONFLICT = 0.01
_LONGEST_PAUSE = 0.25


class Saver:
    def __init__(self, parts: Parts) -> None:
        self._remote = parts.remote
        self._fresh = parts.fresh
        self._tree = parts.tree
        self._guard = parts.guard
        self._limits = parts.limits
        self._failures = parts.failures

    async def commit(self, file: File) -> None:
        """Store the draft. If that fails, the draft stays, and is in recovery too."""
        draft = file.draft
        assert draft is not None
        before, file.state = file.state, State.SAVING
        try:
            await self._settle_earlier_attempt(file, draft)
            stored = await self._against_newest(
                file.path, lambda base: self._send(file, draft, base)
            )
        except StoreError as error:
            file.state = before if before.is_side_file else State.FAILED
            self._failures.keep_draft(file, error.message)
            raise
        except BaseException:
            file.state = before
            raise
        self._failures.withdraw_copies(file)
        if stored != draft.data:
            # Merged with another writer's text, which only a new inode may show to readers.
            self._tree.detach(file)
            if any(handle.mode.reads or handle.mode.overwrites for handle in file.handles):
                stored = bytes(draft.data)
        self._tree.note_stored(file, stored)
        self._tree.reconcile(file.path)

    def revert(self, file: File, errno: int) -> None:
        """Drop the draft, and fail from now on the handles whose save it was."""
        for handle in file.handles if file.is_local else file.stakeholders:
            if handle.mode.writes:
                handle.dead_save = errno
        if file.is_local:
            self._tree.discard(file)
            return
        file.drop_draft()
        file.pages_stale = True
        self._tree.on_stale_attributes(file.inode)
        self._tree.put_to_rest(file)

    async def replace(self, path: str, content: bytes, source: File, *, exclusive: bool) -> None:
        """Save the `content` of `source` over whatever is at `path`, if the read guard allows."""

        async def send(base: Item | None) -> None:
            if base is None:
                await self._limits.check_quota(source)
            elif exclusive:
                raise Refusal(errno.EEXIST)
            elif base.sha256 == digest:
                # The writer has just shown that it knows all of this version.
                self._guard.note_saved(path, self._guard.last_seen(path), digest)
                return
            else:
                self._guard.check(path, base.sha256)
            await self._write(path, base, content)

        self._limits.check_content(content)
        digest = sha256(content)
        known = self._newest(path)
        if known and known.sha256 == digest:
            await self._fresh.current(path)  # no write will prove that it's still so
        await self._against_newest(path, send)

    def expected_at(self, path: str) -> str | None:
        """The hash of the version that someone here who replaces `path` means to replace."""
        newest = self._newest(path)
        return self._guard.last_seen(path) or (newest.sha256 if newest else None)

    async def move(self, source: str, target: str) -> bool:
        """The service's rename, which keeps a file's history. False if `target` is taken."""

        async def send(base: Item | None) -> bool:
            if base is None:
                raise Refusal(errno.ENOENT)
            try:
                await self._remote.rename(base, target)
            except StoreError as error:
                if error.reason is not Reason.ALREADY_EXISTS:
                    raise
                return False
            self._guard.note_moved(source, target)
            return True

        return await self._against_newest(source, send)

    async def delete(self, path: str, *, only: bytes | None = None) -> bool:
        """Delete the file, unless its content is other than `only`. Returns whether it is gone."""

        async def send(base: Item | None) -> bool:
            if base is not None:
                if only is not None and base.sha256 != sha256(only):
                    return False
                await self._remote.delete(base)
            self._guard.forget(path)
            return True

        return await self._against_newest(path, send)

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
                await self._fresh.current(path)
                unchanged = unchanged + 1 if self._newest(path) == base else 0
                conflicts += 1
                if unchanged == _CONFLICTS_WITHOUT_CHANGE:
                    raise

    async def _send(self, file: File, draft: Draft, base: Item | None) -> bytes:
        """Write the draft on top of `base`. Returns what the file then holds."""
        content = bytes(draft.data)
        moved_on = (base.sha256 if base else None) != file.base_sha256
        if draft.appended_at is not None:
            if moved_on:
                newest = await self._fresh.content(file.path, NEVER)
                base = newest.item if newest else None
                content = (newest.content if newest else b"") + draft.unsaved
        elif base is not None and draft.exclusive and file.is_local:
            raise FinalConflict(Reason.ALREADY_EXISTS, "someone else created the file meanwhile")
        elif moved_on:
            raise FinalConflict(
                Reason.STALE_VERSION, "someone else changed the file after it was opened here"
            )
        if base is not None and base.sha256 == sha256(content):
            return content
        self._limits.check_content(content)
        # Recorded first, so that it is there if the write is cancelled in flight.
        draft.unsettled = Attempt(base, content, bytes(draft.data))
        try:
            await self._write(file.path, base, content)
        except StoreError as error:
            if not error.outcome_open:
                draft.unsettled = None
            raise
        return content

    async def _settle_earlier_attempt(self, file: File, draft: Draft) -> None:
        """Finish a write whose outcome was left open, so that its bytes can't land twice."""
        attempt = draft.unsettled
        if attempt is None:
            return
        try:
            await self._write(file.path, attempt.base, attempt.content, again=True)
        except StoreError as error:
            if not error.is_conflict:
                raise
        else:
            self._tree.rebase(file, attempt.draft)
            if draft.appended_at is not None:
                draft.appended_at = len(attempt.draft)
        draft.unsettled = None
        # What the write made may be history by now, under a name that the file has left.
        sent_to = self._remote.index.shown_path(attempt.base.path) if attempt.base else file.path
        for path in {sent_to, file.path}:
            await self._fresh.current(path)

    async def _write(
        self, path: str, base: Item | None, content: bytes, *, again: bool = False
    ) -> None:
        try:
            if base is None:
                item = await self._remote.create(path, content, again=again)
            else:
                item = await self._remote.update(base, content, again=again)
        except StoreError as error:
            self._limits.count_suspect |= error.reason is Reason.QUOTA_EXCEEDED
            raise
        self._guard.note_saved(path, base.sha256 if base else None, item.sha256)

    def _newest(self, path: str) -> Item | None:
        record = self._remote.index.find(path)
        return record.item if record else None
