"""Results as a model reads them: plain text of a bounded length."""

from collections.abc import Sequence

from agent_memory_fuse.api.records import Entry
from agent_memory_fuse.model.text import printable

_LONGEST_RESULT = 20_000


def bounded(parts: Sequence[str], if_none: str, hint: str) -> str:
    room = _LONGEST_RESULT
    for shown, part in enumerate(parts):
        if (room := room - len(part) - 1) < 0:
            return "\n".join([*parts[:shown], f"({len(parts) - shown} more not shown; {hint})"])
    return "\n".join(parts) or if_none


def listing(entries: Sequence[Entry], root: str = "") -> str:
    lines = [
        root + printable(entry.path) + ("/" if entry.is_folder else f"\t{entry.size} bytes")
        for entry in entries
    ]
    return bounded(lines, "The memory is empty.", "look at one folder at a time")


def failure(error: OSError, root: str = "") -> str:
    place = f"{root}{printable(error.filename[:1024])}: " if error.filename else ""
    return f"{place}{error.strerror}"
