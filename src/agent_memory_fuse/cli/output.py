"""Tables for people, JSON for programs, progress and questions."""

import json
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import click
import msgspec

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.control.protocol import Progress
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.text import printable

_CLEAR_LINE = "\r\x1b[K"
_WIDEST_COLUMN = 256  # a wider cell shifts only the rest of its own row


def say(text: str) -> None:
    """One line on stdout."""
    click.echo(printable(text))


def complain(text: str) -> None:
    """One line on stderr."""
    click.echo(f"{PROGRAM}: {printable(text)}", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """Align the cells. None shows as `-`, and a datetime as RFC 3339."""
    lines = [[_cell(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths = [
        max((width for width in map(_width, column) if width <= _WIDEST_COLUMN), default=0)
        for column in zip(*lines, strict=True)
    ]
    for line in lines:
        cells = (
            cell + " " * (room - _width(cell)) for cell, room in zip(line, widths, strict=True)
        )
        click.echo("  ".join(cells).rstrip(" "))


def print_content(content: bytes) -> None:
    """A file: byte for byte into a pipe, and with its control characters escaped on a terminal."""
    if not sys.stdout.isatty():
        click.echo(content, nl=False)
        return
    lines = content.decode(errors="backslashreplace").replace("\r\n", "\n").split("\n")
    click.echo("\n".join(printable(line.expandtabs()) for line in lines), nl=False)


def format_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


@contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    """Yields a callback that keeps one line up to date, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda progress: None
        return
    room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1

    def show(progress: Progress) -> None:
        count = f"{progress.done}/{progress.total}" if progress.total else progress.done or ""
        text = printable(f"{progress.label} {count}")
        click.echo(_CLEAR_LINE + text[:room], nl=False, err=True)

    try:
        yield show
    finally:
        click.echo(_CLEAR_LINE, nl=False, err=True)


def confirm(question: str, *, yes: bool) -> None:
    """Return only if the user agrees, now or beforehand with --yes."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise ConfigError("there is no terminal to ask on; pass --yes to go ahead")
    if not click.confirm(printable(question), err=True):
        raise click.ClickException("nothing was changed")


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return format_time(value)
    return "-" if value is None else printable(str(value))


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )
