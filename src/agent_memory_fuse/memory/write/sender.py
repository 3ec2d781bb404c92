"""The requests that change the scope, recorded in the index. Only the gate may make them."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Item, Version
from agent_memory_fuse.model.log_events import WHILE_CREATING
from agent_memory_fuse.model.scope import ScopeRange
from agent_memory_fuse.model.store import Denial, WritableStore

T = TypeVar("T")

DENIAL_HOLDS = 5.0  # seconds, from the first open that it fails


class WriteSender:
    def __init__(self, store: WritableStore, remote: Remote) -> None:
        self._store = store
        self._remote = remote
        self._index = remote.index
        # By whether the write was to create a file: the denial, and until when it fails opens.
        self._denials: dict[bool, tuple[Denial, float]] = {}

    @property
    def failure(self) -> StoreError | None:
        """Why the latest creation or update was denied. Reads can't disprove it."""
        return next((denial for denial, _ in self._denials.values() if denial.stands()), None)

    async def put(self, path: str, base: Item | None, content: bytes, *, again: bool) -> Item:
        def write(name: str) -> Awaitable[Item]:
            if base:
                return self._write(self._store.update(base, content, again=again), content, base)
            return self._write(self._store.create(name, content, again=again), content)

        try:
            item = await (write(path) if base else self._under_accepted_name(path, write))
        except Denial as denial:
            # A copy, since a traceback holds on to what was being saved.
            self._denials[base is None] = Denial(denial, denial.stands), math.inf
            raise
        self._denials.pop(base is None, None)
        return item

    async def rename(self, base: Item, path: str) -> Item:
        moved = await self._under_accepted_name(
            path, lambda name: self._write(self._store.rename(base, name), None, base)
        )
        self._index.note_deleted(base.path)
        return moved

    async def delete(self, base: Item) -> None:
        await self._change(self._store.delete(base), base)
        self._index.note_deleted(base.path)

    async def redact(self, version: Version, more_follow: bool) -> None:
        await self._store.redact(version, more_follow)

    async def erase_range(self, scopes: ScopeRange) -> None:
        await self._store.erase_range(scopes)

    def check_writing_works(self, *, creating: bool = False) -> None:
        """Repeat a denial to those who would not hear of their own, as a shell doesn't from close.

        Only a write can show that it is over, so after a while one is let through.
        """
        denial, until = self._denials.get(creating, (None, 0.0))
        if denial and denial.stands() and (now := self._remote.clock.now()) < until:
            self._denials[creating] = denial, min(until, now + DENIAL_HOLDS)
            raise Denial(denial, denial.stands)

    async def _write(
        self, request: Awaitable[Item], content: bytes | None, base: Item | None = None
    ) -> Item:
        asked_at = self._remote.clock.now()
        item = await self._change(request, base)
        self._index.note_written(item, asked_at)
        if content is not None:
            self._remote.cache.offer(item.sha256, content)
        return item

    async def _under_accepted_name(
        self, path: str, write: Callable[[str], Awaitable[Item]]
    ) -> Item:
        """Write under the true name or, where the service refuses that, under NAME.amf.md."""
        if paths.is_markdown(path):
            return await write(path)
        if not self._remote.wants_markdown:
            try:
                return await write(path)
            except StoreError as error:
                if error.reason is not Reason.VALIDATION_FAILED:
                    raise
        item = await write(path + paths.SUFFIX)
        self._remote.wants_markdown = True
        return item

    async def _change(self, request: Awaitable[T], base: Item | None) -> T:
        try:
            return await self._remote.request(request)
        except StoreError as error:
            if base is None:
                error.add_note(WHILE_CREATING)
            elif error.outcome_open:
                self._index.doubt(base.path)
            raise
