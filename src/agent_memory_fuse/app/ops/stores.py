"""The operations on stores and conversations.

A conversation is sent one call at a time, so that the command knows what was done however it ends.
"""

from agent_memory_fuse.app.ops.context import OpenScope
from agent_memory_fuse.app.ops.message_parts import Part
from agent_memory_fuse.control.protocol import Caller, Request
from agent_memory_fuse.model.ages import When, service_time
from agent_memory_fuse.model.conversations import Receipt, StoreInfo, Task
from agent_memory_fuse.model.errors import READ_ONLY, Reason, StoreError
from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.model.store import LONGEST_READ


class AddMemories(Request[Receipt], frozen=True):
    part: Part
    metadata: dict[str, str]
    sync: bool
    reference_time: When | None
    writes = True

    async def answer(self, to: OpenScope, caller: Caller) -> Receipt:
        _require_writable(to)
        return await to.connection.conversations.add(
            messages=self.part.messages,
            text=self.part.text,
            metadata=self.metadata,
            sync=self.sync,
            reference_time=await service_time(self.reference_time, to.connection.store),
        )


class GetTask(Request[Task | None], frozen=True):
    request_id: str
    timeout: float = LONGEST_READ

    async def answer(self, to: OpenScope, caller: Caller) -> Task | None:
        from agent_memory_fuse.memory.clock import deadline

        with deadline(self.timeout):
            return await to.connection.conversations.task(self.request_id)


class CreateStore(Request[None], frozen=True):
    store: StoreInfo
    writes = True

    async def answer(self, to: OpenScope, caller: Caller) -> None:
        _require_writable(to)
        await to.connection.stores.create(self.store)


class GetStore(Request[StoreInfo], frozen=True):
    name: str

    async def answer(self, to: OpenScope, caller: Caller) -> StoreInfo:
        return await to.connection.stores.get(self.name)


class ListStores(Request[list[StoreInfo]], frozen=True):
    async def answer(self, to: OpenScope, caller: Caller) -> list[StoreInfo]:
        return await to.connection.stores.list_all()


class ListScopes(Request[list[Scope]], frozen=True):
    async def answer(self, to: OpenScope, caller: Caller) -> list[Scope]:
        return await to.connection.stores.scopes(to.target.store)


def _require_writable(scope: OpenScope) -> None:
    """Generated files are read-only too, but that is where conversations go."""
    if scope.memory.settings.read_only:
        raise StoreError(Reason.READ_ONLY_STORE, READ_ONLY)
