"""A mount, as its control commands see it."""

from dataclasses import dataclass, field
from datetime import datetime

import trio

from agent_memory_fuse.app.ops.context import OpenScope
from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.fs.filesystem import Filesystem
from agent_memory_fuse.model.errors import ConfigError


@dataclass(slots=True)
class Shutdown:
    begun: trio.Event = field(default_factory=trio.Event)
    finished: trio.Event = field(default_factory=trio.Event)
    unsaved_files: int = 0


@dataclass(frozen=True, kw_only=True)
class Mount(OpenScope):
    at: datetime | None  # on the service's clock
    fs: Filesystem
    shutdown: Shutdown = field(default_factory=Shutdown)

    @property
    def keyring(self) -> Keyring:
        return self.connection.channel.keyring

    def rotate(self, credential: bytes) -> None:
        """Swap the credential, or raise ConfigError and keep the old one."""
        if self.target.is_local:
            raise ConfigError("a --local mount has no credential to rotate")
        self.keyring.rotate(credential)
