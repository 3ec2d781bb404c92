"""The flags that name a service, a credential, a store and a scope."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click

from agent_memory_fuse.app.runtime.options import ConnectionOptions, LocalService, RemoteService
from agent_memory_fuse.cli.options import profiles, values
from agent_memory_fuse.cli.options.common import (
    MOUNTPOINT,
    PATH_IN_MOUNT,
    Decorator,
    as_flags,
    database_flag,
    database_path,
    flag,
    option_group,
    setting,
    typed,
)
from agent_memory_fuse.cli.options.credential import (
    CREDENTIAL_SOURCES,
    CredentialFlags,
    credential_flags,
)
from agent_memory_fuse.cli.options.profiles import Source, source_of
from agent_memory_fuse.control.mount_table import (
    MountEntry,
    lies_in,
    locate,
    require_mount_at,
    require_utf8,
    resolve,
)
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope

LOCAL_STORE = "agent_files"
_REMOTE_ONLY = ("endpoint", "instance", "region", "allow_insecure_http", *CREDENTIAL_SOURCES)


@dataclass(frozen=True, slots=True)
class _ConnectionFlags:
    """As given, and perhaps incomplete: a command with --mountpoint has no use for them."""

    endpoint: str | None
    instance: str | None
    store: str | None
    scope: Scope | None
    session: str | None
    region: str | None
    protocol: str
    allow_insecure_http: bool
    credential: CredentialFlags
    local: bool
    database: Path | None

    def checked(self, *, needs_store: bool) -> ConnectionOptions:
        is_local = self.local and source_of("local") >= source_of("endpoint")
        service = self._local_service() if is_local else self._remote_service()
        store = self.store or (LOCAL_STORE if is_local else "")
        if needs_store and not store:
            raise ConfigError("give --store, the name of the memory store")
        return ConnectionOptions(
            service=service,
            store=store if needs_store else "",
            scope=self.scope or Scope(),
            session=self.session or f"fuse-{secrets.token_hex(6)}",
            dialect=None if self.protocol == "auto" else Dialect(self.protocol),
            rules=Settings(
                read_only=profiles.forbids_changes(),
                protect=profiles.inherited_patterns("protect"),
                append_only=profiles.inherited_patterns("append-only"),
            ),
        )

    def _local_service(self) -> LocalService:
        if clashing := [name for name in _REMOTE_ONLY if source_of(name) is source_of("local")]:
            raise ConfigError(f"--local can't be combined with {as_flags(clashing)}")
        return LocalService(database_path(self.database))

    def _remote_service(self) -> RemoteService:
        if typed("database"):
            raise ConfigError("--database needs --local")
        if self.endpoint is None:
            raise ConfigError("give --endpoint, or --local for a store on this machine")
        if self.instance is None:
            raise ConfigError("give --instance, the name of the Tablestore instance")
        if (credential := self.credential.chosen()) is None:
            raise ConfigError("give a credential, such as with --credential-file or --credential")
        return RemoteService(
            endpoint=self.endpoint.strip(),
            instance=self.instance,
            region=self.region,
            allow_insecure_http=self.allow_insecure_http,
            credential=credential,
        )


_CONNECTION_FLAGS = (*_ConnectionFlags.__slots__, *CREDENTIAL_SOURCES[1:])
_CHOOSING_A_CONNECTION = (*_CONNECTION_FLAGS, "profile", "config")


def _connection_flags(*, selects_author: bool = False) -> Decorator:
    """A command that `selects_author` has its own --session, and writes under a unique name."""
    session = flag(
        "--session", "The author of changes.  [default: a unique name]", type=values.NAME
    )
    return option_group(
        "flags",
        _ConnectionFlags,
        flag("--endpoint", "Such as https://INSTANCE.REGION.ots.aliyuncs.com.", metavar="URL"),
        flag("--instance", "The Tablestore instance.", type=values.NAME),
        flag(
            "--store", f"The memory store.  [default with --local: {LOCAL_STORE}]", type=values.NAME
        ),
        flag("--scope", "app#tenant#agent#run.  [default: each __default__]", type=values.SCOPE),
        option_group("session", lambda: None) if selects_author else session,
        flag(
            "--region", "Sign with V4 for this region.  [default: the endpoint's]", type=values.NAME
        ),
        flag(
            "--protocol",
            "The service's dialect.",
            type=values.Choice("auto", *map(str, Dialect)),
            default="auto",
        ),
        flag("--allow-insecure-http", "Allow plain HTTP beyond loopback.", is_flag=True),
        credential_flags,
        setting("--local", "Use a store on this machine, with no account.", is_flag=True),
        database_flag,
    )


# Passes `connection: ConnectionOptions`.
connection_options = option_group(
    "connection", lambda flags: flags.checked(needs_store=True), _connection_flags()
)


def mount_or_connection(*, needs_store: bool, selects_author: bool = False) -> Decorator:
    """Passes `target: MountEntry | ConnectionOptions`."""
    return option_group(
        "target",
        lambda mountpoint, flags: _target(mountpoint, flags, needs_store=needs_store),
        _mountpoint_flag,
        _connection_flags(selects_author=selects_author),
    )


_mountpoint_flag = click.option(
    "--mountpoint", type=MOUNTPOINT, help="Use this mount's connection."
)


def _target(
    mountpoint: str | None, flags: _ConnectionFlags, *, needs_store: bool
) -> MountEntry | ConnectionOptions:
    if mountpoint is None:
        if not (flags.local or flags.endpoint or profiles.profile_mountpoint()):
            # A lone --scope, say, may mean another memory than the working folder's.
            if max(map(source_of, _CHOOSING_A_CONNECTION)) is Source.DEFAULT:
                with suppress(ConfigError, OSError):
                    return locate(".")[0]
            raise ConfigError("give --mountpoint, --endpoint or --local")
        return _as_configured(flags, needs_store=needs_store)
    if clashing := typed(*_CONNECTION_FLAGS):
        raise ConfigError(f"--mountpoint can't be combined with {as_flags(clashing)}")
    return require_mount_at(mountpoint)


def path_or_whole_scope(*, selects_author: bool = False) -> Decorator:
    """Takes PATH, or else what `mount_or_connection` does for the root. Passes `place: Place`."""

    def place(path: str | None, mountpoint: str | None, flags: _ConnectionFlags) -> Place:
        if path is None:
            return Place(_target(mountpoint, flags, needs_store=True), paths.ROOT)
        if mountpoint is not None:
            raise ConfigError("give PATH or --mountpoint, not both")
        return _place(path, flags)

    return option_group(
        "place",
        place,
        click.argument("path", type=PATH_IN_MOUNT, required=False),
        _mountpoint_flag,
        _connection_flags(selects_author=selects_author),
    )


def path_in_mount_or_scope() -> Decorator:
    """Takes the argument PATH. Passes `place: Place`."""
    argument = click.argument("path", type=PATH_IN_MOUNT)
    return option_group("place", _place, argument, _connection_flags())


class Place(NamedTuple):
    target: MountEntry | ConnectionOptions
    path: str  # a shown path


def _place(path: str, flags: _ConnectionFlags) -> Place:
    """A typed flag outranks a mount that holds the path, which outranks the environment."""
    home = profiles.profile_mountpoint()
    if not typed(*_CHOOSING_A_CONNECTION):
        try:
            return Place(*locate(path))
        except (ConfigError, OSError) as error:
            if not (flags.local or flags.endpoint or home):
                raise ConfigError(f"{error}; with no mount, give --endpoint or --local") from None
    target = _as_configured(flags, needs_store=True)
    with suppress(FileNotFoundError):  # the working folder is gone
        top = home if home and lies_in(path, home) else None
        if top := top or _synced_folder_of(path, target):
            path = os.path.relpath(resolve(path), resolve(top))
    return Place(target, from_root(path))


def _synced_folder_of(path: str, target: MountEntry | ConnectionOptions) -> str | None:
    """The one that holds `path`, as the shell sees it, and is synced with that scope."""
    from agent_memory_fuse.app.runtime.sync import target_of
    from agent_memory_fuse.sync.state.marker import synced_folder_above

    if not (path and isinstance(target, ConnectionOptions)):
        return None
    folder = synced_folder_above(Path(resolve(path), "-"), target_of(target))
    return str(folder) if folder else None


def _as_configured(flags: _ConnectionFlags, *, needs_store: bool) -> MountEntry | ConnectionOptions:
    """A profile's own connection comes first, since another scope may be at its mountpoint."""
    home = profiles.profile_mountpoint()
    if home and max(map(source_of, _CONNECTION_FLAGS)) <= Source.VARIABLE:
        return require_mount_at(home)
    return flags.checked(needs_store=needs_store)


def from_root(text: str) -> str:
    """The shown path for one that is given from the scope's root, where `.` is that root."""
    names = [name for name in require_utf8(text).split("/") if name not in ("", ".")]
    if not text or ".." in names:
        raise ConfigError(f"{text!r} is not a path inside the scope, such as notes/a.md or /")
    return paths.normalise(paths.ROOT + "/".join(names))
