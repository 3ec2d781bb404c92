"""The three things that a pass compares: the folder, the scope, and what they last agreed on.

Paths are shown paths, as in a mount. No I/O.
"""

from collections.abc import Container
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from agent_memory_fuse.model.items import Item
from agent_memory_fuse.model.paths import folders_above, folders_of


class Direction(StrEnum):
    BOTH = "both"
    PUSH = "push"
    PULL = "pull"


class LocalFile(msgspec.Struct, frozen=True, gc=False):
    sha256: str
    size: int
    is_text: bool
    stamp: str  # while stat gives this, the content is the same. Empty if that isn't certain


class Record(msgspec.Struct, frozen=True, gc=False):
    """The text that both sides of a path build on."""

    item_id: str
    sha256: str  # UNKNOWN_BASE matches neither side
    held: bool = False  # its delete waits for --allow-deletes
    # After a merge or a conflict: the merged version or the copy, which accounts for the text.
    stored_in: str = ""
    stored_as: str = ""

    @property
    def trace(self) -> tuple[str, str]:
        """The item and the hash that show that the scope has held the text."""
        return self.stored_in or self.item_id, self.stored_as or self.sha256


UNKNOWN_BASE = ""


@dataclass(slots=True)
class Scan:
    files: dict[str, LocalFile] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)  # but for those that hold only empty ones
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    # What is there but can't be read as a file, and why. Nothing is known of what lies below.
    obstacles: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Sides:
    local: Scan
    remote: dict[str, Item]
    records: dict[str, Record]

    def imagine_deleted(self, deleted: set[str]) -> None:
        """For a dry run. The stored records stay as they are."""
        local = self.local
        self.records = {path: kept for path, kept in self.records.items() if path not in deleted}
        emptied = folders_of(deleted & local.files.keys())
        for path in deleted:
            if local.files.pop(path, None) is None:  # else the scope may have another file there
                del self.remote[path]
        local.folders -= emptied - folders_of([*local.files, *local.obstacles])


def lies_in(path: str, places: Container[str]) -> bool:
    """Whether `path`, or a folder above it, is one of `places`."""
    return path in places or any(folder in places for folder in folders_above(path))
