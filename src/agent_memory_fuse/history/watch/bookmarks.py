"""How far `watch` has come. The command holds it, so a look that fails changes nothing.

Floats are times on the event loop of the process that answers.
"""

from datetime import datetime

import msgspec

from agent_memory_fuse.history.results import Entry


class ScopeBookmark(msgspec.Struct, frozen=True, tag=True):
    """A place in the history of a whole scope.

    A time alone would lose a version that shares it or shows late, so the newest are named.
    """

    floor: datetime | None  # whatever is older has been told
    told: dict[str, datetime]  # by version id, from `floor` on
    news_at: float
    swept_at: float  # when history was last read all the way down to `floor`


class FileMark(msgspec.Struct, frozen=True, array_like=True):
    """The last that was told of one file."""

    path: str | None
    sha256: str | None
    seq: int | None
    behind_since: float | None = None  # it has changed, and history doesn't show that yet


class FilesBookmark(msgspec.Struct, frozen=True, tag=True):
    """For a service that has history only by file, or none."""

    marks: dict[str, FileMark]  # by item id


Bookmark = ScopeBookmark | FilesBookmark


class News(msgspec.Struct, frozen=True):
    changes: list[Entry]  # oldest first
    bookmark: Bookmark
    notes: list[str]
