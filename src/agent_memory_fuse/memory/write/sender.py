"""The requests that change the scope, recorded in the index. Only the gate may make them."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from agent_memory_fuse.memory.clock import READ_BOUND, deadline
from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Item, Version
from agent_memory_fuse.model.log_events import WHILE_CREATING
from agent_memory_fuse.model.scope import ScopeRange
from agent_memory_fuse.model.store import WritableStore

T = TypeVar("T")


class WriteSender:
    def __init__(self, store: WritableStore, remote: Remote) -> None:
        self._store = store
        self._remote = remote
        self._index = remote.index
        # Why the latest write failed, if that wasn't about its file. Reads can't disprove it.
        self.failure: StoreError | None = None
        self._failed_to_create = False

    async def put(self, path: str, base: Item | None, content: bytes, *, again: bool) -> Item:
        if base:
            return await self._write(self._store.update(base, content, again=again), content, base)
        return await self._under_accepted_name(
            path, lambda name: self._write(self._store.create(name, content, again=again), content)
        )

    async def rename(self, base: Item, path: str) -> Item:
        moved = await self._under_accepted_name(
            path, lambda name: self._write(self._store.rename(base, name), None, base)
        )
        self._index.note_deleted(base.path)
        return moved

    async def delete(self, base: Item) -> None:
        await self._change(self._store.delete(base), base)
        self._index.note_deleted(base.path)

    async def redact(self, version: Version) -> None:
        await self._store.redact(version)

    async def erase_range(self, scopes: ScopeRange) -> None:
        await self._store.erase_range(scopes)

    async def check_writing_works(self) -> None:
        """Sends nothing unless a write has failed. Raises what the next one would meet."""
        if self.failure is None:
            return
        try:
            with deadline(READ_BOUND):
                await self._remote.request(self._store.probe_write(creating=self._failed_to_create))
        except StoreError as error:
            self.failure = error
            raise
        self.failure = None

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
            answer = await self._remote.request(request)
        except StoreError as error:
            if base is None:
                error.add_note(WHILE_CREATING)
            elif error.outcome_open:
                self._index.doubt(base.path)
            if not error.is_about_the_request:
                self.failure, self._failed_to_create = error, base is None
            raise
        self.failure = None
        return answer
