"""The control commands about history, conversations and stores. Paths are shown paths.

A plan is applied, and a conversation sent, one call at a time, so that the command knows what was
done however it ends.
"""

from datetime import datetime
from typing import Self

import msgspec

from agent_memory_fuse.daemon.control import Request
from agent_memory_fuse.history.plans import Action, Plan
from agent_memory_fuse.history.results import Comparison, Exposure, Log, Text
from agent_memory_fuse.history.splitting import Part
from agent_memory_fuse.model.conversations import Receipt, StoreInfo, Task
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Item, Version


class Point(msgspec.Struct, frozen=True):
    """A point in a file's past: a version's id or a time."""

    version: str | None
    at: datetime | None

    @classmethod
    def of(cls, version: str | None, at: datetime | None) -> Self | None:
        if version and at:
            raise ConfigError("give --version or --at, not both")
        return cls(version, at) if version or at else None

    @property
    def which(self) -> str | datetime:
        return self.at or self.version or ""


class ReadLog(Request[Log], frozen=True):
    path: str
    session: str | None
    since: datetime | None
    limit: int | None


class ReadVersion(Request[Text], frozen=True):
    path: str
    point: Point


class Compare(Request[Comparison], frozen=True):
    path: str
    point: Point | None


class PlanRestore(Request[tuple[Plan, bool]], frozen=True):
    """The reply also says whether `path` is a folder."""

    path: str
    point: Point
    dry_run: bool


class PlanUndo(Request[Plan], frozen=True):
    session: str
    dry_run: bool


class Perform(Request[Item | None], frozen=True):
    action: Action


class PlanRedaction(Request[Exposure], frozen=True):
    path: str
    version: str


class Redact(Request[None], frozen=True):
    version: Version


class Relist(Request[None], frozen=True):
    """Have the mount show what the service has generated."""


# The rest need only a connection.


class AddMemories(Request[Receipt], frozen=True):
    part: Part
    metadata: dict[str, str]
    sync: bool
    reference_time: datetime | None


class GetTask(Request[Task | None], frozen=True):
    request_id: str
    timeout: float = 30


class CreateStore(Request[None], frozen=True):
    store: StoreInfo


class GetStore(Request[StoreInfo], frozen=True):
    name: str


class ListStores(Request[list[StoreInfo]], frozen=True):
    pass
