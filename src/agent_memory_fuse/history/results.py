"""What questions about history are answered with."""

from datetime import datetime
from typing import Self

import msgspec

from agent_memory_fuse.history.timeline import HistoryStep
from agent_memory_fuse.model.items import Version


class Entry(msgspec.Struct, frozen=True):
    """One line of `history`."""

    version: str | None
    item: str
    time: datetime
    author: str | None
    operation: str
    size: int | None = None
    sha256: str | None = None
    path: str | None = None
    renamed_from: str | None = None
    redacted: bool = False

    @classmethod
    def of(cls, step: HistoryStep) -> Self:
        version = step.version
        return cls(
            version=version.id or None,
            item=version.item_id,
            time=version.created_at,
            author=version.author,
            operation="renamed" if step.is_rename else version.operation.value,
            size=None if step.is_deletion else version.size,
            sha256=None if step.is_deletion else version.sha256,
            path=step.path,
            renamed_from=step.previous_path if step.is_rename else None,
            redacted=version.redacted,
        )


class Log(msgspec.Struct, frozen=True):
    versions: list[Entry]
    notes: list[str]


class Text(msgspec.Struct, frozen=True):
    """A file at one version."""

    path: str
    version: str | None  # None for the present
    content: bytes


class Comparison(msgspec.Struct, frozen=True):
    """A side is None if there was no such file."""

    old: Text | None
    new: Text | None
    notes: list[str]


class BlamedLine(msgspec.Struct, frozen=True):
    """What history doesn't tell is None."""

    line: int
    text: str
    author: str | None = None
    time: datetime | None = None
    version: str | None = None

    @classmethod
    def of(cls, line: int, text: str, source: Version | None) -> Self:
        if source is None:
            return cls(line, text)
        return cls(line, text, source.author, source.created_at, source.id or None)


class Blame(msgspec.Struct, frozen=True):
    lines: list[BlamedLine]
    notes: list[str]


class Exposure(msgspec.Struct, frozen=True):
    """A version that is to be redacted, and where its bytes would remain."""

    version: Version
    warnings: list[str]


class Sighting(msgspec.Struct, frozen=True):
    version: Version
    path: str | None  # as shown


class Findings(msgspec.Struct, frozen=True):
    """Where in a scope a secret is."""

    versions: list[Sighting]
    live_files: list[str]
    not_searched: list[str]
