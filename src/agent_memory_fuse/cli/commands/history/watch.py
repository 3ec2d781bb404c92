"""`watch`: each change, as it happens."""

import json

import click
import msgspec

from agent_memory_fuse.app.ops.history_watch import follow
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.calls import sender_to
from agent_memory_fuse.cli.commands.history.log import cells_of
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import json_option
from agent_memory_fuse.cli.options.connection import Place, path_or_whole_scope
from agent_memory_fuse.cli.output import complain, print_table


@command("watch ~/memory", "watch --local --json --interval 10s")
@click.option(
    "--interval",
    type=values.TIMEOUT,
    default="2s",
    show_default=True,
    help="The pause between two looks.",
)
@json_option
@path_or_whole_scope(selects_author=True)
def watch(place: Place, interval: float, as_json: bool) -> None:
    """Print each change to the scope, or within PATH, from now on, until interrupted."""
    for change in follow(sender_to(place.target), place.path, interval, complain):
        if as_json:
            click.echo(json.dumps(msgspec.to_builtins(change)))
        else:
            print_table(None, [cells_of(change)])
