"""`watch`: each change, as it happens."""

import json
import time
from collections.abc import Iterator

import click
import msgspec

from agent_memory_fuse.app.ops.context import Sender
from agent_memory_fuse.app.ops.history import ReadNews
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.calls import print_notes, sender_to
from agent_memory_fuse.cli.commands.history.log import cells_of
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import json_option
from agent_memory_fuse.cli.options.connection import Place, path_or_whole_scope
from agent_memory_fuse.cli.output import complain, print_table
from agent_memory_fuse.control.client import Unreachable
from agent_memory_fuse.history.results import Entry
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import FailureClass, Reason, StoreError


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
    for change in follow(sender_to(place.target), place.path, interval):
        if as_json:
            click.echo(json.dumps(msgspec.to_builtins(change)))
        else:
            print_table(None, [cells_of(change)])


def follow(send: Sender, top: str, interval: float) -> Iterator[Entry]:
    """Ends only by raising: if the first look fails, the mount has gone, or waiting can't help."""
    news = send(ReadNews(None))
    print_notes(news.notes)
    complain(f"watching for changes in {top}")
    failing: Reason | None = None
    while True:
        time.sleep(interval)
        try:
            news = send(ReadNews(news.bookmark))
        except StoreError as error:
            if isinstance(error, Unreachable) or error.reason.failure_class is FailureClass.CONFIG:
                raise
            if error.reason is not failing:
                complain(f"can't look for now, and will catch up: {error}")
            failing = error.reason
            continue
        if failing:
            complain("watching again")
        failing = None
        for change in news.changes:
            places = (change.path or top, change.renamed_from)
            if any(place and paths.is_within(place, top) for place in places):
                yield change
