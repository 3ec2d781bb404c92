"""What the command line tells the program. Times are seconds."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_memory_fuse.app.reporting.logs import LogOptions
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.ages import When
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope

if TYPE_CHECKING:
    from agent_memory_fuse.sync.plan.steps import Wishes


@dataclass(frozen=True, slots=True, kw_only=True)
class CredentialOptions:
    """Where the credential comes from. One source is set."""

    value: bytes | None = field(default=None, repr=False)
    file: Path | None = None
    command: str | None = field(default=None, repr=False)
    stdin: bool = False
    stdin_timeout: float = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoteService:
    endpoint: str
    instance: str
    region: str | None
    allow_insecure_http: bool
    credential: CredentialOptions


@dataclass(frozen=True, slots=True)
class LocalService:
    database: Path
    credential: CredentialOptions = CredentialOptions(value=b"the-local-service-takes-any-key")


@dataclass(frozen=True, slots=True, kw_only=True)
class ConnectionOptions:
    service: RemoteService | LocalService
    store: str  # empty for a command that needs none
    scope: Scope
    session: str
    dialect: Dialect | None  # None: tell from the first reply
    rules: Settings = field(default_factory=Settings)  # for a command that has no flags for them

    @property
    def is_local(self) -> bool:
        return isinstance(self.service, LocalService)

    @property
    def credential(self) -> CredentialOptions:
        return self.service.credential

    @property
    def files(self) -> dict[str, Path]:
        """What it reads on this machine, by flag."""
        if isinstance(self.service, LocalService):
            return {"--database": self.service.database}
        return {"--credential-file": file} if (file := self.credential.file) else {}


def own_places(connection: ConnectionOptions, state_dir: Path) -> list[tuple[str, Path]]:
    """With their flags: what no synced folder, and no other profile's folder, may hold."""
    in_state = (state_dir, state_dir / "recovery", state_dir / "sync")
    return [*(("--state-dir", place) for place in in_state), *connection.files.items()]


@dataclass(frozen=True, slots=True, kw_only=True)
class MountOptions:
    connection: ConnectionOptions
    settings: Settings  # `read_only` is set by --read-only and --at, never by the service
    at: When | None
    allow_other: bool
    history_files: bool
    state_dir: Path
    shutdown_timeout: float
    log: LogOptions

    def __post_init__(self) -> None:
        if self.at:  # the past can't be changed
            object.__setattr__(self, "settings", replace(self.settings, read_only=True))


@dataclass(frozen=True, slots=True, kw_only=True)
class SyncOptions:
    connection: ConnectionOptions
    settings: Settings
    state_dir: Path
    shutdown_timeout: float
    folder: Path
    wishes: "Wishes"
    interval: float
    settings_file: Path  # which may hold a credential
