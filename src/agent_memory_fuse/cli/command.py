"""What every command has in common: examples in its help, profiles, and Go's way with flags."""

import sys
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, cast

import click
from click.core import ParameterSource

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.cli.options.profiles import PROFILE_OPTIONS, Context, Setting


class Command(click.Command):
    # Refused below instead, as click would quote them, and one may be half of a mistyped secret.
    allow_extra_args = True
    context_class = Context

    def __init__(self, *args: Any, examples: Sequence[str], **kwargs: Any) -> None:
        """An example is what follows the program's name, unless it holds that name itself."""
        super().__init__(*args, **kwargs)
        self.examples = [text if PROGRAM in text else f"{PROGRAM} {text}" for text in examples]
        if any(isinstance(parameter, Setting) for parameter in self.params):
            self.params += PROFILE_OPTIONS

    def get_short_help_str(self, limit: int = 45) -> str:
        """The whole first sentence, which the list of commands wraps."""
        return super().get_short_help_str(sys.maxsize)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples" if len(self.examples) > 1 else "Example"):
            for line in "\n".join(self.examples).splitlines():
                formatter.write(f"  {line}\n")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args, remainder, switches = self._translate_go_flags(ctx, args)
        extra = self.parse_words(ctx, args, remainder)
        if extra and not ctx.resilient_parsing and not isinstance(self, click.Group):
            ctx.fail(f"Got {len(extra)} more argument(s) than expected. Is a quote missing?")
        for name, value in switches.items():
            ctx.params[name] = value
            ctx.set_parameter_source(name, ParameterSource.COMMANDLINE)
        return extra

    def parse_words(self, ctx: click.Context, own: list[str], remainder: list[str]) -> list[str]:
        """`remainder` begins with `--`, or with the name of a subcommand."""
        return super().parse_args(ctx, [*own, *remainder])

    def invoke(self, ctx: click.Context) -> Any:
        if len(cast(Context, ctx).profile_names) > 1:
            ctx.fail("Only `run` takes more than one --profile.")
        return super().invoke(ctx)

    def _translate_go_flags(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[list[str], list[str], dict[str, bool]]:
        """Give `-endpoint` its second dash, and set apart the likes of `--read-only=false`.

        Scripts for the vendor's tool use both.
        """
        options = {
            flag: option
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for flag in (*option.opts, *option.secondary_opts)
        }
        words = iter(args)
        rest: list[str] = []
        switches: dict[str, bool] = {}
        for word in words:
            if word == "--" or not (word.startswith("-") or ctx.allow_interspersed_args):
                return rest, [word, *words], switches  # the remainder is another command's
            flag, equals, value = word.partition("=")
            if flag.startswith("-") and f"-{flag}" in options:
                flag = f"-{flag}"
            option = options.get(flag)
            if option and option.is_bool_flag and option.expose_value and option.name and value:
                is_on = click.BOOL.convert(value, option, ctx)
                switches[option.name] = is_on == (flag in option.opts)
                continue
            rest.append(flag + equals + value)
            if option and not (option.is_flag or option.count or equals):
                rest += islice(words, option.nargs)
        return rest, [], switches


class Group(Command, click.Group):
    command_class = Command


def command(*examples: str, **attributes: Any) -> Callable[[Callable[..., Any]], Command]:
    return click.command(cls=Command, examples=examples, **attributes)


def group(*examples: str) -> Callable[[Callable[..., Any]], Group]:
    """Add to it with `@the_group.command("name", examples=[...])`."""
    return click.group(cls=Group, examples=examples)
