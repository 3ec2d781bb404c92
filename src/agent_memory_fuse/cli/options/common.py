"""Flags that several commands share. A group reaches its command as one argument."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.profiles import (
    MountpointArgument,
    SettingOption,
    Source,
    source_of,
    variable_for,
)

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def flag(name: str, help: str, **attributes: Any) -> Decorator:
    """An option that a profile or its AGENT_MEMORY_* variable can set too."""
    return setting(name, help, envvar=variable_for(name), **attributes)


def setting(name: str, help: str, **attributes: Any) -> Decorator:
    """An option that a profile can set too."""
    attributes.setdefault("cls", SettingOption)
    return click.option(name, help=help, show_default=True, **attributes)


def option_group(name: str, build: Callable[..., object], *options: Decorator) -> Decorator:
    """Add `options`, and pass the command `name=build(...)` in place of the ones `build` names."""
    wanted = list(inspect.signature(build).parameters)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def gather(**arguments: Any) -> Any:
            built = build(**{key: arguments.pop(key) for key in wanted})
            return function(**arguments, **{name: built})

        decorated: Callable[..., Any] = gather
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def typed(*names: str) -> list[str]:
    """Those of the parameters that were on the command line."""
    return [name for name in names if source_of(name) is Source.FLAG]


def as_flags(names: list[str]) -> str:
    return " and ".join("--" + name.replace("_", "-") for name in names)


# Paths are left unchecked, since even a stat can hang on a mount that is stuck.
class _UncheckedPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self.coerce_path_result(value)


MOUNTPOINT = _UncheckedPath(file_okay=False)
PATH_IN_MOUNT = _UncheckedPath()
FILE = _UncheckedPath(dir_okay=False, path_type=Path)


def mountpoint_argument(name: str = "mountpoint", **attributes: Any) -> Decorator:
    """A folder that a profile's `mountpoint` stands in for."""
    return click.argument(name, cls=MountpointArgument, type=MOUNTPOINT, **attributes)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")

# Passes `log: LogOptions`.
log_options = option_group(
    "log",
    logs.LogOptions,
    flag(
        "--log-level",
        "The least severe messages to log.",
        type=values.Choice("debug", "info", "warning", "error"),
        default="info",
    ),
    flag(
        "--log-format",
        "Lines of text, a JSON object a line, or the vendor tool's lines, which name no file.",
        type=values.Choice(*logs.FORMATS),
        default="text",
    ),
)


def database_path(database: Path | None) -> Path:
    from platformdirs import user_data_path

    return (database or user_data_path(PROGRAM) / "memory.db").expanduser().absolute()


database_flag = flag(
    "--database", "The local service's SQLite file.  [default: in the XDG data folder]", type=FILE
)


def state_dir_path(state_dir: Path | None) -> Path:
    from platformdirs import user_state_path

    return (state_dir or user_state_path(PROGRAM)).expanduser().absolute()


# Passes `state_dir: Path`.
state_dir_option = option_group(
    "state_dir",
    state_dir_path,
    flag(
        "--state-dir",
        "Where recovery copies are kept.  [default: the XDG state folder]",
        type=_UncheckedPath(file_okay=False, path_type=Path),
    ),
)
