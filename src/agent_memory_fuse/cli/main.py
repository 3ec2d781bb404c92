"""The entry point: finds the command, and turns whatever it raises into an exit code."""

import importlib
import signal
import sys
from typing import Any, NoReturn

import click

from agent_memory_fuse import PROGRAM, __version__
from agent_memory_fuse.app.reporting.failures import classify, describe
from agent_memory_fuse.cli.command import Group
from agent_memory_fuse.cli.output import complain
from agent_memory_fuse.model.errors import FailureClass, first_error

# Each command's module in `commands`. Its function has the command's name.
_MODULES = {
    "mount": "mounts.mount",
    "run": "mounts.run",
    "sync": "sync",
    "mcp": "mcp",
    "search": "search",
    "umount": "mounts.umount",
    "status": "mounts.status",
    "doctor": "mounts.doctor",
    "rotate-credential": "mounts.rotate",
    "recover": "recover",
    "history": "history.log",
    "show": "history.log",
    "diff": "history.log",
    "blame": "history.log",
    "watch": "history.watch",
    "restore": "history.revert",
    "undo": "history.revert",
    "redact": "history.revert",
    "remember": "remember",
    "task": "remember",
    "store": "store",
    "scope": "scope",
    "serve": "serve",
    "completion": "about",
    "version": "about",
}


class _LazyGroup(Group):
    """Imports only the command that is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__package__}.commands.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(
    PROGRAM,
    cls=_LazyGroup,
    examples=["mount --local ~/memory"],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def cli() -> None:
    """Mount Tablestore agent file memory as a Linux directory."""


def main() -> NoReturn:
    # httpx would import its own command line, and with that rich and pygments where installed.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        code = _dispatch(sys.argv[1:])
    except click.ClickException as error:
        error.show()
        # Supervisors take click's 2 to mean "try again".
        is_usage = isinstance(error, click.UsageError)
        code = FailureClass.CONFIG.exit_code if is_usage else error.exit_code
    except click.Abort:
        code = 128 + signal.SIGINT
    except (Exception, BaseExceptionGroup) as raised:
        code = _report(first_error(raised))
    sys.exit(code)


def _dispatch(words: list[str]) -> Any:
    match words:  # mount(8) always says rw or ro
        case [source, mountpoint, "-o", options] if {"rw", "ro"} & set(options.split(",")):
            from agent_memory_fuse.cli.commands.mounts import fstab

            return fstab.main(source, mountpoint, options)
    return cli.main(prog_name=PROGRAM, standalone_mode=False)


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    complain(describe(error))
    return classify(error).exit_code
