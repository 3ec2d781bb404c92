"""The actions on stores, and on conversations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec

from agent_memory_fuse.client.http.channel import Channel, Fields, Request
from agent_memory_fuse.client.http.refusals import is_missing
from agent_memory_fuse.client.reader import scope_fields
from agent_memory_fuse.client.wire.paging import Cursor
from agent_memory_fuse.client.wire.replies import decode
from agent_memory_fuse.model.conversations import Message, Receipt, StoreInfo, Task
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.scope import Scope

SYNC_TIMEOUT = 300.0  # The service does all its work before it answers.
_SCOPES_A_PAGE = 100


class _StorePage(msgspec.Struct, rename="camel"):
    stores: list[StoreInfo | str] | None
    next_token: str | None = None


class _ListedScope(msgspec.Struct, rename="camel"):
    app_id: str | None = None
    tenant_id: str | None = None
    agent_id: str | None = None
    run_id: str | None = None


class _ScopePage(msgspec.Struct, rename="camel"):
    scopes: list[_ListedScope] | None
    next_token: str | None = None


class _TaskReply(msgspec.Struct):
    task: Task


class Stores:
    """The stores of one instance. Every method raises StoreError."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def create(self, store: StoreInfo) -> None:
        """After an error with `outcome_open`, the store may exist."""
        fields = _without_empty(msgspec.to_builtins(store))
        await self._channel.send_at_most_once(Request("CreateMemoryStore", fields, lambda _: None))

    async def get(self, name: str) -> StoreInfo:
        read = partial(decode, StoreInfo)
        return await self._channel.read(Request("GetMemoryStore", {"memoryStoreName": name}, read))

    async def list_all(self) -> list[StoreInfo]:
        stores: list[StoreInfo] = []
        cursor: Cursor | None = Cursor({})
        while cursor:
            request = Request("ListMemoryStores", cursor.fields, partial(decode, _StorePage))
            page = await self._channel.read(request)
            stores += (StoreInfo(s) if isinstance(s, str) else s for s in page.stores or ())
            cursor = cursor.advance(page.next_token)
        return stores

    async def scopes(self, store: str) -> list[Scope]:
        """Those with all four fields. The service also lists wider ones, which can't be mounted."""
        everything = scope_fields(Scope("*", "*", "*", "*"))
        query = {"memoryStoreName": store, "scope": everything, "limit": _SCOPES_A_PAGE}
        scopes: list[Scope] = []
        cursor: Cursor | None = Cursor(query)
        while cursor:
            request = Request("ListMemoryStoreScopes", cursor.fields, partial(decode, _ScopePage))
            page = await self._channel.read(request)
            listed = map(msgspec.structs.astuple, page.scopes or ())
            scopes += (Scope(*fields) for fields in listed if all(fields))
            cursor = cursor.advance(page.next_token)
        return scopes


class Conversations:
    """What one scope of a `messages` store is told. Every method raises StoreError."""

    def __init__(self, channel: Channel, store: str, scope: Scope) -> None:
        self._channel = channel
        self._store = store
        self._scope = scope

    async def add(
        self,
        *,
        messages: Sequence[Message] = (),
        text: str | None = None,
        metadata: Mapping[str, str] | None = None,
        sync: bool = False,
        reference_time: datetime | None = None,
    ) -> Receipt:
        """Send messages or text in one request, which must be within the service's limits.

        It is never sent twice: after an error with `outcome_open`, it may have been accepted.
        """
        fields = {
            "memoryStoreName": self._store,
            "scope": scope_fields(self._scope),
            "messages": [_message_fields(message) for message in messages],
            "text": text,
            "metadata": dict(metadata or {}),
            "sync": sync,
            "referenceTime": reference_time and reference_time.astimezone(UTC),
        }
        request = Request("AddMemories", _without_empty(fields), partial(decode, Receipt))
        if sync:
            request = replace(request, timeout=SYNC_TIMEOUT)
        return await self._channel.send_at_most_once(request)

    async def task(self, request_id: str) -> Task | None:
        """None if the service knows no such task, which a new one may be for a while."""
        fields = {"memoryStoreName": self._store, "requestId": request_id}
        request = Request("GetMemoryTask", fields, partial(decode, _TaskReply))
        try:
            return (await self._channel.read(request)).task
        except StoreError as error:
            if not is_missing(error):
                raise
        try:
            await Stores(self._channel).get(self._store)
        except StoreError as error:
            if is_missing(error):  # A credential for conversations may not be allowed to ask.
                raise
        return None


def _message_fields(message: Message) -> Fields:
    optional = {
        "messageId": message.message_id,
        "timestamp": message.timestamp and message.timestamp.astimezone(UTC),
        "metadata": message.metadata,
    }
    return {"role": message.role, "content": message.content} | _without_empty(optional)


def _without_empty(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value}
