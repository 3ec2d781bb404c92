"""`search`."""

import click

from agent_memory_fuse.app.ops.search import Search
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.calls import sender_to
from agent_memory_fuse.cli.options.common import json_option
from agent_memory_fuse.cli.options.connection import Place, path_or_whole_scope
from agent_memory_fuse.cli.output import complain, print_json, say
from agent_memory_fuse.control.mount_table import require_utf8
from agent_memory_fuse.search.hits import DEFAULT_LIMIT


@command("search 'what does Ada drink?' ~/memory", "search --local --limit 3 --json tea")
@click.argument("query")
@click.option(
    "--limit",
    type=click.IntRange(1, 2**31),
    default=DEFAULT_LIMIT,
    show_default=True,
    metavar="N",
    help="Only the best N files.",
)
@json_option
@path_or_whole_scope()
def search(query: str, place: Place, limit: int, as_json: bool) -> None:
    """Rank files for a question in plain words, and show each one's best passage."""
    hits = sender_to(place.target)(Search(require_utf8(query), place.path, limit))
    if as_json:
        print_json(hits)
        return
    for hit in hits:
        say(f"{hit.path}:{hit.line}")
        for line in hit.text.splitlines():
            say(f"    {line.expandtabs()}".rstrip())
    if not hits:
        complain("no file has any of these words")
