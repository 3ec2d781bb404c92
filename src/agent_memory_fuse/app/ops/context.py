"""What an operation has to work with. Commands import it, so it imports nothing heavy."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from agent_memory_fuse.app.runtime.options import ConnectionOptions, LocalService
from agent_memory_fuse.control.protocol import Progress, Request
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.model.store import Store
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery

if TYPE_CHECKING:
    from agent_memory_fuse.client.connect import Connection
    from agent_memory_fuse.memory.memory import Memory

ReplyT = TypeVar("ReplyT")
OnProgress = Callable[[Progress], None]


def unwatched(progress: Progress) -> None:
    pass


class Sender(Protocol):
    """A command's way to have an operation answered: by a mount, or in its own process."""

    def __call__(self, request: Request[ReplyT], on_progress: OnProgress = ..., /) -> ReplyT: ...


@dataclass(frozen=True)
class OpenScope:
    target: ConnectionOptions
    connection: "Connection"
    store: Store  # the present, also where `memory` shows the past
    memory: "Memory"
    copies: ScopeRecovery

    @property
    def recovery(self) -> RecoveryFolder:
        return self.copies.folder

    @property
    def origin(self) -> Origin:
        return self.copies.origin


def origin_of(target: ConnectionOptions) -> Origin:
    service = target.service
    if isinstance(service, LocalService):
        place, instance = os.path.realpath(service.database), ""
    else:
        place, instance = service.endpoint, service.instance
    text = os.fsencode(place).decode(errors="backslashreplace")
    return Origin.of(text, instance, target.store, str(target.scope))
