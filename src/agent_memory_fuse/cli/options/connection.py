"""The flags that name a service, a credential, a store and a scope."""

import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.app.runtime.options import (
    ConnectionOptions,
    CredentialOptions,
    LocalService,
    RemoteService,
)
from agent_memory_fuse.cli.options import profiles, values
from agent_memory_fuse.cli.options.common import (
    FILE,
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
from agent_memory_fuse.cli.options.profiles import source_of, strongest
from agent_memory_fuse.cli.options.settings import Source, variable_for
from agent_memory_fuse.control.mount_table import (
    MountEntry,
    locate,
    require_mount_at,
    require_utf8,
    resolve,
)
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope

LOCAL_STORE = "agent_files"
IN_ANOTHER_PROGRAM = object()  # a context's `obj` where the title and environment aren't ours
_CREDENTIAL_SOURCES = ("credential", "credential_file", "credential_command", "credential_stdin")
_REMOTE_ONLY = ("endpoint", "instance", "region", "allow_insecure_http", *_CREDENTIAL_SOURCES)

stdin_timeout_option = flag(
    "--credential-stdin-timeout",
    "How long to wait for the credential on stdin.",
    type=values.TIMEOUT,
    default="30s",
)


def _credential(
    credential: str | None,
    credential_file: Path | None,
    credential_command: str | None,
    credential_stdin: bool,
    credential_stdin_timeout: float,
) -> CredentialOptions:
    sources = (credential, credential_file, credential_command, credential_stdin or None)
    given = [n for n, value in zip(_CREDENTIAL_SOURCES, sources, strict=True) if value is not None]
    chosen = strongest(*given)
    if len(chosen) > 1:
        raise ConfigError(f"give the credential one way only, not by {as_flags(chosen)}")
    values.refuse_secret(credential_file)
    values.refuse_secret(credential_command)
    return CredentialOptions(
        value=os.fsencode(credential or "") if "credential" in chosen else None,
        file=credential_file if "credential_file" in chosen else None,
        command=credential_command if "credential_command" in chosen else None,
        stdin="credential_stdin" in chosen,
        stdin_timeout=credential_stdin_timeout,
    )


def _credential_on_demand(
    credential: str | None,
    credential_file: Path | None,
    credential_command: str | None,
    credential_stdin: bool,
    credential_stdin_timeout: float,
) -> Callable[[], CredentialOptions]:
    """A command that goes through a mount doesn't mind what the environment says of these."""
    is_exposed = credential is not None or variable_for("credential") in os.environ
    if is_exposed and profiles.current().obj is not IN_ANOTHER_PROGRAM:
        _hide_secret()
    sources = (credential, credential_file, credential_command, credential_stdin)
    return partial(_credential, *sources, credential_stdin_timeout)


def _hide_secret() -> None:
    """Take the credential out of the process list, and out of what children inherit."""
    from setproctitle import setproctitle

    words, spellings = [PROGRAM], ("--credential", "-credential")
    for word in sys.argv[1:]:
        name, equals, _ = word.partition("=")
        if words[-1] in spellings:
            words.append("***")
        else:
            words.append(f"{name}=***" if equals and name in spellings else word)
    # This also wipes /proc/self/environ, but only as far as no variable has been removed yet.
    setproctitle(os.fsencode(" ".join(words)).decode(errors="replace"))
    os.environ.pop(variable_for("credential"), None)


_credential_flags = option_group(
    "credential",
    _credential_on_demand,
    flag("--credential", "apikey:KEY, aksk:ID:SECRET, sts:ID:SECRET:TOKEN, or JSON."),
    flag("--credential-file", "A file with the credential, read again as needed.", type=FILE),
    flag("--credential-command", "A program that prints the credential, run again as needed."),
    flag("--credential-stdin", "Read the credential from stdin.", is_flag=True),
    stdin_timeout_option,
)

# Passes `credential: CredentialOptions`.
credential_options = option_group("credential", lambda credential: credential(), _credential_flags)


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
    credential: Callable[[], CredentialOptions]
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
            rules=profiles.inherited_rules(),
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
        if not (credential := self.credential()).given:
            raise ConfigError(
                "give one of --credential, --credential-file, --credential-command and "
                "--credential-stdin"
            )
        return RemoteService(
            endpoint=self.endpoint.strip(),
            instance=self.instance,
            region=self.region,
            allow_insecure_http=self.allow_insecure_http,
            credential=credential,
        )


_CONNECTION_FLAGS = (*_ConnectionFlags.__slots__, *_CREDENTIAL_SOURCES[1:])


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
        _credential_flags,
        setting("--local", "Use a store on this machine, with no account.", is_flag=True),
        database_flag,
    )


def _connection(flags: _ConnectionFlags) -> ConnectionOptions:
    return flags.checked(needs_store=True)


# Passes `connection: ConnectionOptions`.
connection_options = option_group("connection", _connection, _connection_flags())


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
            with suppress(ConfigError, OSError):
                return locate(".")[0]
            raise ConfigError("give --mountpoint, --endpoint or --local")
        return _as_configured(flags, needs_store=needs_store)
    if clashing := _typed_flags():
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
    return option_group(
        "place",
        _place,
        click.argument("path", type=PATH_IN_MOUNT),
        _connection_flags(),
    )


class Place(NamedTuple):
    target: MountEntry | ConnectionOptions
    path: str  # a shown path


def _place(path: str, flags: _ConnectionFlags) -> Place:
    """A typed flag outranks a mount that holds the path, which outranks the environment."""
    home = profiles.profile_mountpoint()
    if not (_typed_flags() or typed("profile", "config")):
        try:
            return Place(*locate(path))
        except (ConfigError, OSError) as error:
            if not (flags.local or flags.endpoint or home):
                raise ConfigError(f"{error}; with no mount, give --endpoint or --local") from None
    target = _as_configured(flags, needs_store=True)
    with suppress(FileNotFoundError):  # the working folder is gone
        top = home if home and paths.is_within(resolve(path), resolve(home)) else None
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


def _typed_flags() -> list[str]:
    return typed(*_CONNECTION_FLAGS)
