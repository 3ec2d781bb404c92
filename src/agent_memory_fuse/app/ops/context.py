"""What an operation has to work with. Commands import it, so it imports nothing heavy."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from agent_memory_fuse.app.runtime.options import ConnectionOptions, LocalService
from agent_memory_fuse.control.protocol import Progress, Request
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.store import Store
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery
from agent_memory_fuse.recovery.record import Origin

if TYPE_CHECKING:
    from agent_memory_fuse.client.connect import Connection
    from agent_memory_fuse.memory.memory import Memory

ReplyT = TypeVar("ReplyT")
OnProgress = Callable[[Progress], None]

_DEFAULT_PORT = re.compile(r"(https://[^/]+):443|(http://[^/]+):80")


def unwatched(progress: Progress) -> None:
    pass


class Sender(Protocol):
    """A command's way to have an operation answered: by a mount, or in its own process."""

    def __call__(self, request: Request[ReplyT], on_progress: OnProgress = ..., /) -> ReplyT: ...


@dataclass(frozen=True, kw_only=True)
class Connected:
    target: ConnectionOptions
    connection: "Connection"
    read_only_flag: str | None = None  # the flag that forbids every change

    def require_writable(self) -> None:
        if flag := self.read_only_flag:
            raise StoreError(Reason.READ_ONLY_STORE, f"the mount is read-only, because of {flag}")
        if self.target.read_only:
            raise StoreError(Reason.READ_ONLY_STORE, "the profile is read-only")


@dataclass(frozen=True, kw_only=True)
class OpenScope(Connected):
    store: Store  # the present, also where `memory` shows the past
    memory: "Memory"
    copies: ScopeRecovery

    @property
    def recovery(self) -> RecoveryFolder:
        return self.copies.folder

    @property
    def origin(self) -> Origin:
        return self.copies.origin

    def require_writable_files(self) -> None:
        self.require_writable()
        if self.memory.limits.read_only:
            raise StoreError(Reason.READ_ONLY_STORE, "the service generates these files: read-only")


def origin_of(target: ConnectionOptions) -> Origin:
    """The same however the service is spelt. It stands in recovery copies, so it never changes."""
    service = target.service
    if isinstance(service, LocalService):
        name = os.path.realpath(service.database)
    else:
        endpoint = service.endpoint.lower().rstrip("/")
        if usual := _DEFAULT_PORT.fullmatch(endpoint):
            endpoint = usual[1] or usual[2]
        name = f"{service.instance.lower()} at {endpoint}"
    text = os.fsencode(name).decode(errors="backslashreplace")
    return Origin(text, target.store, str(target.scope))
