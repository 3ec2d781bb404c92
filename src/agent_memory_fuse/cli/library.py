"""`connect`, whose keywords are flags. So profiles and variables mean what they do to a command."""

import errno
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from agent_memory_fuse.api.errors import as_os_errors
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.mounts.mount import mount
from agent_memory_fuse.cli.main import cli
from agent_memory_fuse.cli.options import profiles
from agent_memory_fuse.cli.options.common import state_dir_path
from agent_memory_fuse.cli.options.connection import connection_options
from agent_memory_fuse.cli.options.credential import IN_ANOTHER_PROGRAM
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.errors import ConfigError

if TYPE_CHECKING:
    from agent_memory_fuse.api.store import Store

# The fields of Settings that the API and `mcp` take, each by the flag that `mount` has for it.
_SETTINGS = (
    "read_only",
    "protect",
    "append_only",
    "merge",
    "content_ttl",
    "mutation_timeout",
    "max_files",
    "max_file_size",
    "cache_size",
)


def setting_flags() -> list[click.Parameter]:
    return [parameter for parameter in mount.params if parameter.name in _SETTINGS]


def store_for(target: ConnectionOptions) -> "Store":
    """For a running command that has the `setting_flags`."""
    from agent_memory_fuse.api.store import Store

    ctx = profiles.current()
    if target.credential.stdin:
        raise ConfigError("the credential can't come from stdin here; give its file or a command")
    settings = Settings(**{name: ctx.params[name] for name in _SETTINGS})
    if "at" in ctx.profile:
        settings = replace(settings, read_only=True)
    target = replace(target, session=ctx.params["session"] or "")
    return Store(target, settings, state_dir_path(None))


def connect(*, local: bool = False, profile: str | None = None, **flags: object) -> "Store":
    """Connect to a store on this machine, to that of a profile, or to that which `flags` name.

    A keyword is a flag of `agent-memory-fuse mcp`, such as `endpoint`, `instance`, `store`,
    `credential_file` or `merge`. None counts as not given, and a time may be in seconds.
    """
    flags |= {"local": local or None, "profile": profile}
    if not flags.get("read_only"):  # a program's default must not outrank its operator's setting
        flags.pop("read_only", None)
    words = [word for name, value in flags.items() for word in _as_flags(name, value)]
    with as_os_errors():
        try:
            host = profiles.Context(cli, obj=IN_ANOTHER_PROGRAM)
            with _keywords.make_context("connect", words, parent=host) as ctx:
                store: Store = _keywords.invoke(ctx)
        except click.UsageError as error:
            raise ConfigError(error.format_message()) from None
    if isinstance(scope := flags.get("scope"), str):
        store.scope(scope)  # which refuses the blanks that a flag forgives
    return store


@command(params=setting_flags(), add_help_option=False)
@connection_options
def _keywords(connection: ConnectionOptions, **_: object) -> "Store":
    return store_for(connection)


def _as_flags(name: str, value: Any) -> list[str]:
    if value is None:
        return []
    parameter = next((known for known in _keywords.params if known.name == name), None)
    if parameter is None:
        raise TypeError(f"connect() got an unexpected keyword argument {name!r}")
    if not isinstance(value, str | bytes | os.PathLike):
        if parameter.multiple:
            return [word for one in value for word in _as_flags(name, one)]
        if not isinstance(value, int | float):  # its str() would pass for a setting
            raise TypeError(f"connect() can't take a {type(value).__name__} for {name!r}")
    if parameter.type.name == "duration" and isinstance(value, int | float):
        value = f"{value:f}s"
    text = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)
    if not text.strip():  # such as from a variable that isn't set
        raise OSError(errno.EINVAL, f"{name} is empty")
    return [f"{parameter.opts[0]}={text}"]
