"""Settings, which are the parameters that a profile can give, and where a value came from."""

import os
import re
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, cast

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


class Given(NamedTuple):
    value: str
    source: Source


class Setting(click.Parameter):
    """A command that has one of these takes --profile and --config."""

    @property
    def key(self) -> str:
        return self.opts[0].removeprefix("--")

    def consume_value(
        self, ctx: click.Context, opts: Mapping[str, Any]
    ) -> tuple[Any, ParameterSource]:
        value, source = super().consume_value(ctx, opts)
        if source is ParameterSource.COMMANDLINE or ctx.resilient_parsing:
            return value, source
        given = cast(Any, ctx).profile.get(self.key)
        return (given.value, ParameterSource.DEFAULT_MAP) if given else (value, source)

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Trimmed, since an environment file saved with CRLF leaves a CR on every value."""
        return (super().resolve_envvar_value(ctx) or "").strip() or None


class SettingOption(Setting, click.Option):
    pass


class PatternsOption(SettingOption):
    """Its sources add up, so that no flag drops a rule that a profile has set."""

    def consume_value(
        self, ctx: click.Context, opts: Mapping[str, Any]
    ) -> tuple[Any, ParameterSource]:
        value, source = click.Option.consume_value(self, ctx, opts)
        typed = value if source is ParameterSource.COMMANDLINE else ()
        if ctx.resilient_parsing:
            return typed, source
        patterns = (*inherited_patterns(ctx, self.key), *typed)
        # A shell completes a path from the machine's root, which would name nothing in the scope.
        top = os.path.abspath(str(opts.get("mountpoint") or opts.get("folder")))
        for pattern in patterns:
            if (inner := pattern.removeprefix(top + "/")) != pattern:
                raise ConfigError(f"a pattern starts at the scope's root, so give /{inner}")
        return patterns, source


def inherited_patterns(ctx: click.Context, key: str) -> tuple[str, ...]:
    """From the variable, where blanks or commas part them, and then from the settings file."""
    variable = os.environ.get(variable_for(key), "")
    given = cast(Any, ctx).profile.get(key)
    texts = re.findall(r"(?:\\.|[^\s,])+", variable) + (given.value.split("\n") if given else [])
    return tuple(map(parse_pattern, texts))


def variable_for(key: str) -> str:
    return "AGENT_MEMORY_" + key.removeprefix("--").replace("-", "_").upper()


class MountpointArgument(Setting, click.Argument):
    """Whatever the command calls it."""

    key = "mountpoint"
