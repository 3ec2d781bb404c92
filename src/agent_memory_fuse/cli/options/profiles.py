"""The profile of the command that is running, and which source of a setting outranks which."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import click
from click.core import ParameterSource

from agent_memory_fuse.cli.options.settings import (
    Given,
    Setting,
    Source,
    inherited_patterns,
    variable_for,
)
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.errors import ConfigError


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
    def profile(self) -> dict[str, Given]:
        """By key. Empty, with no file read, unless a profile or a file was asked for."""
        if self.profile_name is None and self.config is None:
            return {}
        from agent_memory_fuse.cli.options import config_file

        return config_file.load(self.config, self.profile_name, self._settings)

    def _settings(self) -> Iterator[Setting]:
        """This command's, then every other's, since one profile serves them all."""
        for command in (self.command, self.find_root().command):
            yield from _settings_of(command, self)


def _settings_of(command: click.Command, ctx: click.Context) -> Iterator[Setting]:
    yield from (parameter for parameter in command.params if isinstance(parameter, Setting))
    if isinstance(command, click.Group):
        for name in command.list_commands(ctx):
            yield from _settings_of(cast(click.Command, command.get_command(ctx, name)), ctx)


def profile_options() -> list[click.Option]:
    def keep_names(ctx: click.Context, option: click.Parameter, names: tuple[str, ...]) -> None:
        ctx = cast(Context, ctx)
        ctx.profile_names = list(dict.fromkeys(_filled(name, option) for name in names))

    def keep_file(ctx: click.Context, option: click.Parameter, file: str | None) -> None:
        is_unset = not (file or "").strip() and source_of("config") is not Source.FLAG
        cast(Context, ctx).config = None if is_unset else _filled(file or "", option)

    def option(name: str, help: str, **attributes: Any) -> click.Option:
        variable = variable_for(name)
        return click.Option(
            [f"--{name}"],
            help=help,
            envvar=variable,
            is_eager=True,
            expose_value=False,
            **attributes,
        )

    return [
        option(
            "profile",
            "Take the flags that aren't given from this profile.",
            metavar="NAME",
            multiple=True,
            callback=keep_names,
        ),
        option(
            "config",
            "The settings file.  [default with --profile: config.toml in the XDG config folder]",
            metavar="FILE",
            callback=keep_file,
        ),
    ]


def _filled(text: str, option: click.Parameter) -> str:
    if not text.strip():  # such as from a variable that isn't set
        raise ConfigError(f"{option.opts[0]} is empty")
    return text.strip()


def current() -> Context:
    return cast(Context, click.get_current_context())


def source_of(name: str) -> Source:
    """Where the parameter got its value."""
    match current().get_parameter_source(name):
        case ParameterSource.COMMANDLINE:
            return Source.FLAG
        case ParameterSource.DEFAULT_MAP:
            [key] = {s.key for s in _settings_of(current().command, current()) if s.name == name}
            return current().profile[key].source
        case ParameterSource.ENVIRONMENT:
            return Source.VARIABLE
    return Source.DEFAULT


def strongest(*names: str) -> list[str]:
    """Of parameters that exclude each other, those that no other outranks."""
    best = max(map(source_of, names), default=None)
    return [name for name in names if source_of(name) is best]


def profile_mountpoint() -> str | None:
    given = current().profile.get("mountpoint")
    return given.value if given else None


def forbids_changes() -> bool:
    """For a command with no --read-only: whether a mount with its settings would be read-only."""
    ctx = current()
    if "read_only" in ctx.params:
        return False
    given = ctx.profile.get("read-only")
    variable = variable_for("read-only")
    value = given.value if given else os.environ.get(variable, "")
    try:
        return "at" in ctx.profile or click.BOOL.convert(value.strip() or False, None, ctx)
    except click.BadParameter as error:
        raise ConfigError(f"{variable}: {error}") from None


def inherited_rules() -> Settings:
    """What a mount with this command's profile and variables would refuse."""
    return Settings(
        read_only=forbids_changes(),
        protect=inherited_patterns(current(), "protect"),
        append_only=inherited_patterns(current(), "append-only"),
    )
