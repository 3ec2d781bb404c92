"""What an operation has to work with. Commands import it, so it imports nothing heavy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_memory_fuse.app.options import ConnectionOptions
from agent_memory_fuse.memory.recovery import RecoveryFolder
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.store import Store

if TYPE_CHECKING:
    from agent_memory_fuse.client.connect import Connection
    from agent_memory_fuse.memory.memory import Memory


@dataclass(frozen=True, kw_only=True)
class Connected:
    target: ConnectionOptions
    connection: "Connection"
    read_only_flag: str | None = None  # the flag that forbids every change

    def require_writable(self) -> None:
        if flag := self.read_only_flag:
            raise StoreError(Reason.READ_ONLY_STORE, f"the mount is read-only, because of {flag}")


@dataclass(frozen=True, kw_only=True)
class OpenScope(Connected):
    store: Store  # the present, also where `memory` shows the past
    memory: "Memory"
    recovery: RecoveryFolder

    def require_writable_files(self) -> None:
        self.require_writable()
        if self.memory.limits.read_only:
            raise StoreError(Reason.READ_ONLY_STORE, "the service generates these files: read-only")
