"""Telling the service a conversation, and following its work on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import msgspec

from agent_memory_fuse.client.http.channel import Channel, Fields, Request
from agent_memory_fuse.client.http.refusals import is_missing
from agent_memory_fuse.client.http.transport import REPLY_TIMEOUT
from agent_memory_fuse.client.stores import Stores
from agent_memory_fuse.client.wire.replies import decode
from agent_memory_fuse.client.wire.requests import in_scope
from agent_memory_fuse.model.conversations import Message, Receipt, Task
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.scope import Scope

SYNC_TIMEOUT = 300.0  # The service does all its work before it answers.


class _TaskReply(msgspec.Struct):
    task: Task


@dataclass(frozen=True, slots=True)
class Conversations:
    """What one scope of a `messages` store is told. Every method raises StoreError."""

    channel: Channel
    store: str
    scope: Scope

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
        fields = in_scope(self.store, self.scope) | {
            "messages": [_message_fields(message) for message in messages],
            "text": text,
            "metadata": dict(metadata or {}),
            "sync": sync,
            "referenceTime": reference_time and reference_time.astimezone(UTC),
        }
        timeout = SYNC_TIMEOUT if sync else REPLY_TIMEOUT
        request = Request("AddMemories", _without_empty(fields), partial(decode, Receipt), timeout)
        return await self.channel.send_at_most_once(request)

    async def task(self, request_id: str) -> Task | None:
        """None if the service knows no such task, which a new one may be for a while."""
        fields = {"memoryStoreName": self.store, "requestId": request_id}
        request = Request("GetMemoryTask", fields, partial(decode, _TaskReply))
        try:
            return (await self.channel.read(request)).task
        except StoreError as error:
            if not is_missing(error):
                raise
        try:
            await Stores(self.channel).get(self.store)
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
