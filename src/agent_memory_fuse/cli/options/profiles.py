"""Settings, which are the parameters that a profile can give, and which source outranks which."""

import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from enum import IntEnum
from functools import cached_property
from typing import Any, cast

import click
from click.core import ParameterSource

from agent_memory_fuse.cli.options.values import parse_pattern
from agent_memory_fuse.model.errors import ConfigError


class Source(IntEnum):
    """Each outranks those before it."""

    DEFAULT = 0
    VARIABLE = 1
    TOP_OF_FILE = 2
    PROFILE = 3
    FLAG = 4


class Context(click.Context):
    def __init__(self, *args: Any, only_profile: str | None = None, **kwargs: Any) -> None:
        """`only_profile` picks one where several are given."""
        super().__init__(*args, **kwargs)
        self.only_profile = only_profile
        self.profile_names: list[str] = []
        self.config: str | None = None

    @property
    def profile_name(self) -> str | None:
        return self.only_profile or next(iter(self.profile_names), None)

    @cached_property
    def profile(self) -> ChainMap[str, Any]:
        """Its keys, over those at the top of the file. No file is read unless one was asked for."""
        if self.resilient_parsing or (self.profile_name is None and self.config is None):
            return ChainMap()
        from agent_memory_fuse.cli.options import config_file

        return config_file.load(self.config, self.profile_name, self._settings)

    def _settings(self) -> Iterator[tuple[str, click.Parameter]]:
        """This command's, then every other's, since one profile serves them all."""
        for command in (self.command, self.find_root().command):
            yield from _settings_of(command, self)


def _settings_of(command: click.Command, ctx: Context) -> Iterator[tuple[str, click.Parameter]]:
    yield from ((found.key, found) for found in command.params if isinstance(found, Setting))
    if isinstance(command, click.Group):
        for name in command.list_commands(ctx):
            yield from _settings_of(cast(click.Command, command.get_command(ctx, name)), ctx)


class Setting(click.Parameter):
    """A command that has one of these takes --profile and --config."""

    @property
    def key(self) -> str:
        """An argument is the mountpoint, whatever the command calls it."""
        return "mountpoint" if isinstance(self, click.Argument) else self.opts[0].removeprefix("--")

    def consume_value(self, ctx: Any, opts: Mapping[str, Any]) -> tuple[Any, ParameterSource]:
        value, source = super().consume_value(ctx, opts)
        if source is ParameterSource.COMMANDLINE or self.key not in ctx.profile:
            return value, source
        return ctx.profile[self.key], ParameterSource.DEFAULT_MAP

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Trimmed, since an environment file saved with CRLF leaves a CR on every value."""
        return (super().resolve_envvar_value(ctx) or "").strip() or None


class SettingOption(Setting, click.Option):
    pass


class MountpointArgument(Setting, click.Argument):
    pass


class PatternsOption(SettingOption):
    def consume_value(self, ctx: Any, opts: Mapping[str, Any]) -> tuple[Any, ParameterSource]:
        """Its sources add up, so that no flag drops a rule that a profile has set."""
        value, source = click.Option.consume_value(self, ctx, opts)
        given = value if source is ParameterSource.COMMANDLINE else ()
        if ctx.resilient_parsing:
            return given, source
        patterns = (*inherited_patterns(self.key), *given)
        # A shell completes a path from the machine's root, which would name nothing in the scope.
        top = os.path.abspath(str(opts.get("mountpoint") or opts.get("folder")))
        for pattern in patterns:
            if (inner := pattern.removeprefix(top + "/")) != pattern:
                raise ConfigError(f"a pattern starts at the scope's root, so give /{inner}")
        return patterns, source


def variable_for(key: str) -> str:
    return "AGENT_MEMORY_" + key.removeprefix("--").replace("-", "_").upper()


def _keep_names(ctx: Any, option: click.Parameter, names: tuple[str, ...]) -> None:
    ctx.profile_names = list(dict.fromkeys(_filled(name, option) for name in names))


def _keep_file(ctx: Any, option: click.Parameter, file: str | None) -> None:
    if (file or "").strip() or source_of("config") is Source.FLAG:
        ctx.config = _filled(file or "", option)


def _filled(text: str, option: click.Parameter) -> str:
    if not text.strip():  # such as from a variable that isn't set
        raise ConfigError(f"{option.opts[0]} is empty")
    return text.strip()


def _read_first(name: str, help: str, **attributes: Any) -> click.Option:
    attributes |= {"envvar": variable_for(name), "is_eager": True, "expose_value": False}
    return click.Option([name], help=help, **attributes)


PROFILE_OPTIONS = (
    _read_first(
        "--profile",
        "Take the flags that aren't given from this profile.",
        metavar="NAME",
        multiple=True,
        callback=_keep_names,
    ),
    _read_first(
        "--config",
        "The settings file.  [default with --profile: config.toml in the XDG config folder]",
        metavar="FILE",
        callback=_keep_file,
    ),
)


def current() -> Context:
    return cast(Context, click.get_current_context())


def source_of(name: str) -> Source:
    """Where the parameter got its value."""
    match current().get_parameter_source(name):
        case ParameterSource.COMMANDLINE:
            return Source.FLAG
        case ParameterSource.DEFAULT_MAP:
            is_own = name.replace("_", "-") in current().profile.maps[0]
            return Source.PROFILE if is_own else Source.TOP_OF_FILE
        case ParameterSource.ENVIRONMENT:
            return Source.VARIABLE
    return Source.DEFAULT


def profile_mountpoint() -> str | None:
    return current().profile.get("mountpoint")


def inherited_patterns(key: str) -> tuple[str, ...]:
    """From the variable, where blanks or commas part them, and then from the settings file."""
    texts = re.findall(r"(?:\\.|[^\s,])+", os.environ.get(variable_for(key), ""))
    for table in reversed(current().profile.maps):
        texts += table.get(key, [])
    return tuple(map(parse_pattern, texts))


def forbids_changes() -> bool:
    """For a command with no --read-only: whether a mount with its settings would be read-only."""
    ctx, variable = current(), variable_for("read-only")
    if "read_only" in ctx.params:
        return False
    value = ctx.profile.get("read-only", os.environ.get(variable, ""))
    try:
        return "at" in ctx.profile or click.BOOL.convert(value.strip() or False, None, ctx)
    except click.BadParameter as error:
        raise ConfigError(f"{variable}: {error}") from None
