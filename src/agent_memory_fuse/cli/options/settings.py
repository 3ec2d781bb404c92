"""Settings, which are the parameters that a profile can give, and where a value came from."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, cast

import click
from click.core import ParameterSource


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


class MountpointArgument(Setting, click.Argument):
    """Whatever the command calls it."""

    key = "mountpoint"
