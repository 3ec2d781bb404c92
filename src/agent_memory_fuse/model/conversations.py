"""Stores, and the conversations from which the service generates memory.

In JSON, every field has the camel-case name that the service uses.
"""

from datetime import datetime
from enum import StrEnum

import msgspec

# What one AddMemories request may hold.
MAX_MESSAGES = 20
MAX_TEXT_BYTES = 32_000
MAX_METADATA_KEYS = 16
MAX_METADATA_KEY_LENGTH = 64
MAX_METADATA_BYTES = 65_536


class StoreInfo(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A store, described by its input and outputs or by the older storage mode.

    A listing may give nothing but the name.
    """

    name: str = msgspec.field(name="memoryStoreName")
    description: str | None = None
    input_type: str | None = None  # file or messages
    output_types: list[str] | None = None  # of file and structured
    storage_mode: str | None = None  # filemem, file+ots or ots


class Message(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    role: str
    content: str
    message_id: str | None = None
    timestamp: datetime | None = None
    metadata: dict[str, str] | None = None


class Receipt(msgspec.Struct, frozen=True, rename="camel"):
    """The service's word that it has accepted part of a conversation."""

    request_id: str
    status: str
    accepted_messages: int | None = None
    # Only a synchronous request reports these.
    memcells_created: int = 0
    units_created: int = 0
    memory_ids: list[str] | None = None


class TaskStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    NEEDS_RECONCILE = "needs_reconcile"


class Task(msgspec.Struct, frozen=True, rename="camel"):
    """The service's work on one accepted request."""

    request_id: str
    status: TaskStatus
    last_error: str | None = None
