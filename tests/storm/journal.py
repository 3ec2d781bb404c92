"""What the agents and the checker both know: lines, kinds of operation, and records."""

import hashlib
import json
import sys
import zlib
from typing import NamedTuple

WHOLE_TEXTS = {"overwrite", "save", "create"}
APPENDS = {"append", "log"}
EDITS = {"edit", "edit-save"}  # in place, and through a temporary file
RENAMES = {"rename", "replace"}  # to a free name, and onto another file
READS = {"read", "stat-read"}
WRITES = WHOLE_TEXTS | APPENDS | EDITS
CHANGES = WRITES | RENAMES | {"unlink", "move", "close"}

# Folders of files that are only appended to or merged, so that no reader may see half a save
NEVER_PARTLY_SHOWN = ("logs/", "notes/")

RACES = {"ESTALE", "EEXIST", "ENOENT"}
CUT = {"ENOTCONN", "ECONNABORTED"}
PASSING_FAULTS = {"EAGAIN", "EIO"}
DISAGREED = "stat and open disagree"
GARBLED = "a line is broken or doubled"
HALF = "half"  # in place of the token of a line that the kernel has passed on in part
TAKE_OUT = "-"  # before the token of a line that an edit removes


class Entry(NamedTuple):
    """One operation. `detail` is a line's token, a new name, or what was read, as digests."""

    mount: str
    kind: str
    path: str
    detail: str
    began: float
    ended: float
    error: str | None = None


class Event(NamedTuple):
    """An outage, or a mount's time from a signal until it had ended."""

    kind: str  # "outage", "SIGKILL" or "SIGTERM"
    mount: str | None
    began: float
    ended: float


class Version(NamedTuple):
    """`path` has no leading slash. `content` is None for a deletion."""

    item: str
    path: str
    content: str | None
    author: str
    time: float


def line_of(token):
    """A token that ends in `+` has a long line."""
    padding = zlib.crc32(token.encode()) % (1000 if token.endswith("+") else 20)
    return f"- {token} {'é' * padding}\n"


def tokens_in(text):
    """None stands for a line that nobody can have written."""
    for line in text.splitlines(keepends=True):
        token = line[2:].partition(" ")[0]
        yield token if line == line_of(token) else None


def has_sound_lines(text):
    """Its last line may be on its way."""
    tokens = list(tokens_in(text[: text.rfind("\n") + 1]))
    return None not in tokens and len(set(tokens)) == len(tokens)


def peeled(text, mount):
    """Its digest. Then for each last line that `mount` wrote, its token and the rest's digest."""
    words, lines = [digest(text)], text.splitlines(keepends=True)
    while lines:
        [token] = tokens_in(lines.pop())
        if token and not token.startswith(f"{mount}-"):
            break
        words += [token or HALF, digest("".join(lines))]
    return " ".join(words)


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def load(path, kind):
    """The records in a file of JSON lines. A million entries share their repeated words."""
    with path.open() as lines:
        for line in lines:
            fields = json.loads(line)
            if kind is Entry:
                fields[:3] = map(sys.intern, fields[:3])
            yield kind(*fields)
