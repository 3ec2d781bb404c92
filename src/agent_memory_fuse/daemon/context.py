"""A mount, as its control commands see it."""

from dataclasses import dataclass, field

import trio

from agent_memory_fuse.client.connect import Connection
from agent_memory_fuse.client.keyring import Keyring
from agent_memory_fuse.core.filesystem import Filesystem
from agent_memory_fuse.core.recovery import RecoveryFolder
from agent_memory_fuse.daemon.options import LocalService, MountOptions
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.store import Store


@dataclass(slots=True)
class Shutdown:
    begun: trio.Event = field(default_factory=trio.Event)
    finished: trio.Event = field(default_factory=trio.Event)
    unsaved_files: int = 0


@dataclass(frozen=True, slots=True)
class Mount:
    options: MountOptions
    keyring: Keyring
    connection: Connection
    store: Store  # what the mount shows: with --at, not the connection's own
    fs: Filesystem
    recovery: RecoveryFolder
    shutdown: Shutdown = field(default_factory=Shutdown)

    @property
    def is_local(self) -> bool:
        return isinstance(self.options.connection.service, LocalService)

    def rotate(self, credential: bytes) -> None:
        """Swap the credential, or raise ConfigError and keep the old one."""
        if self.is_local:
            raise ConfigError("a --local mount has no credential to rotate")
        self.keyring.rotate(credential)
