"""`history`, `show`, `diff` and `blame`: looking at the past."""

import click

from agent_memory_fuse.app.ops.history import Compare, Point, ReadBlame, ReadLog, ReadVersion
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.calls import (
    call_with_progress,
    point_options,
    print_notes,
    required,
    sender_to,
)
from agent_memory_fuse.cli.commands.history.authors import author_meant
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import json_option
from agent_memory_fuse.cli.options.connection import (
    Place,
    path_in_mount_or_scope,
    path_or_whole_scope,
)
from agent_memory_fuse.cli.output import print_content, print_json, print_table, say
from agent_memory_fuse.history.results import Entry, Text
from agent_memory_fuse.history.timeline import format_time
from agent_memory_fuse.merge.unified_diff import hunks
from agent_memory_fuse.model.ages import When
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.text import printable


@command(
    "history ~/memory/notes.md",
    "history ~/memory --session run-42 --since 2h",
    "history --local notes.md",
)
@click.option(
    "--session", "author", type=values.AUTHOR, metavar="ID", help="Only this author's changes."
)
@click.option("--since", type=values.TIME, help="Only changes from this time on.")
@click.option("--limit", type=click.IntRange(1, 2**31), metavar="N", help="Only the newest N.")
@json_option
@path_or_whole_scope(selects_author=True)
def history(
    place: Place, author: str | None, since: When | None, limit: int | None, as_json: bool
) -> None:
    """List a file's versions, or the activity in a folder or the whole scope, newest first."""
    send = sender_to(place.target)
    author = author and author_meant(send, author)
    log = call_with_progress(send, ReadLog(place.path, author, since, limit))
    if as_json:
        print_json(log.versions)
    elif log.versions:
        header = ["VERSION", "TIME", "AUTHOR", "OPERATION", "SIZE", "PATH"]
        print_table(header, map(cells_of, log.versions))
    else:
        say("no versions")
    print_notes(log.notes)


@command("show ~/memory/notes.md --at 2h")
@point_options
@path_in_mount_or_scope()
def show(place: Place, point: Point | None) -> None:
    """Print a file as it was."""
    request = ReadVersion(place.path, required(point))
    print_content(call_with_progress(sender_to(place.target), request).content)


@command("diff ~/memory/notes.md", "diff ~/memory/notes.md --at 2026-01-02 --to-time 2h")
@point_options
@click.option(
    "--to-version", type=values.NAME, metavar="ID", help="Compare with this, not with now."
)
@click.option("--to-time", type=values.TIME, help="Compare with the file at this time.")
@path_in_mount_or_scope()
def diff(place: Place, point: Point | None, to_version: str | None, to_time: When | None) -> None:
    """Show what has changed since a version, by default the previous one."""
    if to_version and to_time:
        raise ConfigError("give --to-version or --to-time, not both")
    request = Compare(place.path, point, Point.of(to_version, to_time))
    comparison = call_with_progress(sender_to(place.target), request)
    old, new = comparison.old, comparison.new
    contents = (side.content if side else b"" for side in (old, new))
    if changes := b"".join(hunks(*contents)):
        print_content(b"--- %b\n+++ %b\n%b" % (_label("a", old), _label("b", new), changes))
    print_notes(comparison.notes)


@command("blame ~/memory/notes.md", "blame --local notes.md --json")
@json_option
@path_in_mount_or_scope()
def blame(place: Place, as_json: bool) -> None:
    """Show who wrote each line of a file, and when."""
    found = call_with_progress(sender_to(place.target), ReadBlame(place.path))
    if as_json:
        print_json(found.lines)
    elif found.lines:
        rows = (
            [
                x.version,
                x.time and format_time(x.time),
                x.author or "unknown",
                x.line,
                x.text.expandtabs(),
            ]
            for x in found.lines
        )
        print_table(["VERSION", "TIME", "AUTHOR", "LINE", "TEXT"], rows)
    print_notes(found.notes)


def cells_of(entry: Entry) -> list[object]:
    size = "redacted" if entry.redacted else entry.size
    path = f"{entry.renamed_from} -> {entry.path}" if entry.renamed_from else entry.path
    return [entry.version, format_time(entry.time), entry.author, entry.operation, size, path]


def _label(side: str, text: Text | None) -> bytes:
    if text is None:
        return b"/dev/null"
    return f"{side}{printable(text.path)}\t{printable(text.version or 'now')}".encode()
