"""`version` and `completion`."""

import click
from click import shell_completion

from agent_memory_fuse import PROGRAM, __version__
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options import values

_SHELLS = {
    "bash": shell_completion.BashComplete,
    "zsh": shell_completion.ZshComplete,
    "fish": shell_completion.FishComplete,
}


@command("version")
def version() -> None:
    """Print the version."""
    click.echo(f"{PROGRAM} {__version__}")


@command(f'eval "$({PROGRAM} completion bash)"')
@click.argument("shell", type=values.Choice(*_SHELLS))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that sets up tab completion."""
    root = context.find_root().command
    click.echo(_SHELLS[shell](root, {}, PROGRAM, "_AGENT_MEMORY_FUSE_COMPLETE").source())
