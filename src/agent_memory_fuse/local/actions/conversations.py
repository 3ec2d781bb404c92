"""The actions of `messages` stores. Messages are kept and transcribed; nothing is extracted."""

from typing import Annotated

import msgspec
from msgspec import UNSET, UnsetType

from agent_memory_fuse.local.actions import transcripts
from agent_memory_fuse.local.actions.stores import ToStore, find_scope, find_store
from agent_memory_fuse.local.call import (
    Body,
    Call,
    Reply,
    Text,
    Time,
    WireScope,
    microseconds,
    moment,
)
from agent_memory_fuse.local.refusals import ApiError, Code, require
from agent_memory_fuse.local.storage.files import Files, new_id
from agent_memory_fuse.model import conversations as rules
from agent_memory_fuse.model.conversations import TaskStatus
from agent_memory_fuse.model.scope import DEFAULT_FIELD

_Key = Annotated[str, msgspec.Meta(min_length=1, max_length=rules.MAX_METADATA_KEY_LENGTH)]
_Metadata = Annotated[dict[_Key, str], msgspec.Meta(max_length=rules.MAX_METADATA_KEYS)]


class Message(Body):
    role: Text
    content: str
    message_id: Text = ""
    timestamp: Time | UnsetType = UNSET
    metadata: _Metadata | UnsetType = UNSET


_Messages = Annotated[
    tuple[Message, ...], msgspec.Meta(min_length=1, max_length=rules.MAX_MESSAGES)
]


class PartialScope(WireScope):
    tenant_id: Text = DEFAULT_FIELD
    agent_id: Text = DEFAULT_FIELD
    run_id: Text = DEFAULT_FIELD


class AddMemories(ToStore):
    scope: PartialScope
    messages: _Messages = ()
    text: Text = ""
    metadata: _Metadata | UnsetType = UNSET
    sync: bool = False
    reference_time: Time | UnsetType = UNSET

    @property
    def said(self) -> tuple[Message, ...]:
        """A text counts as one message with no role."""
        return self.messages or (Message("", self.text),)


class GetTask(ToStore):
    request_id: Text


def add_memories(call: Call, request: AddMemories) -> Reply:
    """The task is done within the request, so that it is never lost or left half done."""
    store = find_store(call, request.memory_store_name)
    if not store.takes_messages:
        raise ApiError(Code.INVALID_PARAMETER, f"the input of {store.name} is files, not messages")
    if request.sync and store.has_files:
        raise ApiError(Code.INVALID_PARAMETER, "a store with file output does not take sync")
    require(bool(request.messages) != bool(request.text), "give one of messages and text")
    require(
        sum(len(message.content.encode()) for message in request.said) <= rules.MAX_TEXT_BYTES,
        f"a request has at most {rules.MAX_TEXT_BYTES} bytes of content or text",
    )

    request_id = new_id("task")
    scope = find_scope(call, store, request.scope, create=True)
    _keep(call, scope, request_id, request)
    if store.has_files:
        _publish(call, Files(call.sql, scope, call.now), request_id, request)
    reply = {
        "requestId": request_id,
        "status": TaskStatus.COMPLETED,
        "acceptedMessages": len(request.said),
        "scope": request.scope,
        "memoryStoreName": store.name,
    }
    if request.sync:
        reply |= {"memcellsCreated": 0, "unitsCreated": 0, "memoryIds": []}
    return reply


def get_task(call: Call, request: GetTask) -> Reply:
    store = find_store(call, request.memory_store_name)
    row = call.sql.execute(
        "SELECT status, app, tenant, agent, run FROM tasks JOIN scopes ON scopes.id = scope"
        " WHERE request_id = ? AND store = ?",
        (request.request_id, store.id),
    ).fetchone()
    if row is None:
        raise ApiError(Code.NOT_FOUND, "there is no such task")
    status, *scope = row
    task = {"requestId": request.request_id, "scope": WireScope(*scope), "status": status}
    return {"memoryStoreName": store.name, "task": task}


def _keep(call: Call, scope: int | None, request_id: str, request: AddMemories) -> None:
    metadata, reference_time = _checked_json(request.metadata), _stored(request.reference_time)
    task = call.sql.execute(
        "INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        (request_id, scope, TaskStatus.COMPLETED, metadata, reference_time, call.now),
    ).lastrowid
    for position, message in enumerate(request.said):
        said = (message.role or None, message.content.encode(), message.message_id or None)
        call.sql.execute(
            "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?)",
            (task, position, *said, _stored(message.timestamp), _checked_json(message.metadata)),
        )


def _publish(call: Call, files: Files, request_id: str, request: AddMemories) -> None:
    """Transcripts are exempt from the quota: nobody could delete one to make room."""
    undated = request.reference_time or moment(call.now)
    sections = [transcripts.heading(request_id, request.metadata or {})]
    for message in request.said:
        time = message.timestamp or undated
        facts = {"time": time, "id": message.message_id, "metadata": message.metadata}
        sections.append(transcripts.section(message.role or "text", facts, message.content))
    for content in transcripts.paginate(sections, call.limits.max_file_size):
        files.create(transcripts.path(files.count() + 1), content, session=None)


def _checked_json(metadata: dict[str, str] | UnsetType) -> str | None:
    if not metadata:
        return None
    encoded, most = msgspec.json.encode(metadata), rules.MAX_METADATA_BYTES
    require(len(encoded) <= most, f"metadata has at most {most} bytes as JSON")
    return encoded.decode()


def _stored(time: Time | UnsetType) -> int | None:
    return None if time is UNSET else microseconds(time)
