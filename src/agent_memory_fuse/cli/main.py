"""The entry point: finds the command, and turns whatever it raises into an exit code."""

import atexit
import gc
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

# By job: each command's module in `commands`. Its function has the command's name.
_JOBS = {
    "Use a memory": {
        "mount": "mounts.mount",
        "run": "mounts.run",
        "sync": "sync",
        "mcp": "mcp",
        "search": "search",
    },
    "Look after a mount": {
        "umount": "mounts.umount",
        "status": "mounts.status",
        "doctor": "mounts.doctor",
        "rotate-credential": "mounts.rotate",
    },
    "See what changed": {
        "history": "history.log",
        "show": "history.log",
        "diff": "history.log",
        "blame": "history.log",
        "watch": "history.watch",
    },
    "Put things right": {
        "recover": "recover",
        "restore": "history.revert",
        "undo": "history.revert",
        "redact": "history.revert",
    },
    "Work with stores": {
        "store": "store",
        "scope": "scope",
        "remember": "remember",
        "task": "remember",
        "serve": "serve",
    },
    "About this program": {"completion": "about", "version": "about"},
}
_MODULES = {name: module for job in _JOBS.values() for name, module in job.items()}


class _LazyGroup(Group):
    """Imports only the command that is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for job, names in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(n.ljust(width), _load(n).get_short_help_str()) for n in names])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None


def _load(name: str) -> click.Command:
    module = importlib.import_module(f"{__package__}.commands.{_MODULES[name]}")
    command: click.Command = getattr(module, name.replace("-", "_"))
    return command


@click.group(
    PROGRAM,
    cls=_LazyGroup,
    examples=["mount --local ~/memory"],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def cli() -> None:
    """Shared memory for AI agents, as files: by mount, synced folder or tool call.

    It is kept in Alibaba Cloud Tablestore or, with --local, on this machine.
    """


def main() -> NoReturn:
    atexit.register(gc.freeze)  # or Python would take every module apart, only to exit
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

            return fstab.main(cli, source, mountpoint, options)
    return cli.main(prog_name=PROGRAM, standalone_mode=False)


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    complain(describe(error))
    return classify(error).exit_code
