"""The three things that a pass compares: the folder, the scope, and what they last agreed on.

Paths are shown paths, as in a mount. No I/O.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Self

import msgspec

from agent_memory_fuse.merge.similarity import Features
from agent_memory_fuse.model.items import Item, sha256
from agent_memory_fuse.model.paths import folders_above, folders_of


class LocalFile(msgspec.Struct, frozen=True, gc=False):
    sha256: str
    size: int
    is_text: bool
    stamp: str  # while stat gives this, the content is the same. Empty if that isn't certain


class Record(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The text that both sides of a path build on."""

    item_id: str
    sha256: str  # UNKNOWN_BASE matches neither side
    held: bool = False  # its delete waits for --allow-deletes
    # After a merge or a conflict: the merged version or the copy, which accounts for the text.
    stored_in: str = ""
    stored_as: str = ""
    # Of the version that holds it, as far as the service said.
    seq: int | None = None
    updated_ns: int | None = None
    doubted: bool = False  # the scope has gone back in time since
    # What the file held before the pulls since its last edit, oldest first.
    earlier: tuple[str, ...] = ()

    @classmethod
    def of(cls, item: Item, earlier: tuple[str, ...] = ()) -> Self:
        return cls(item.id, item.sha256, seq=item.seq, updated_ns=item.updated_ns, earlier=earlier)

    def describes(self, item: Item) -> bool:
        """With nothing to add or to clear. A listing may leave out the number and the time."""
        is_marked = self.held or self.doubted or self.stored_in
        is_dated = item.seq in (None, self.seq) and item.updated_ns in (None, self.updated_ns)
        return (self.item_id, self.sha256) == (item.id, item.sha256) and is_dated and not is_marked

    @property
    def trace(self) -> tuple[str, str]:
        """The item and the hash that show that the scope has held the text."""
        return self.stored_in or self.item_id, self.stored_as or self.sha256


UNKNOWN_BASE, EMPTY = "", sha256(b"")
NO_BASE = Record("", UNKNOWN_BASE)  # as in a first sync, both sides' texts are then kept


@dataclass(slots=True)
class Scan:
    files: dict[str, LocalFile] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)  # but for those that hold only empty ones
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    # What is there but can't be read as a file, and why. Nothing is known of what lies below.
    obstacles: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Sides:
    records: dict[str, Record]
    # Of the text with this hash, which is on record or in the file at this path. None if unknown.
    features: Callable[[str, str], Features | None]
    is_first: bool
    local: Scan = field(default_factory=Scan)
    remote: dict[str, Item] = field(default_factory=dict)
    ignored_remote: dict[str, Item] = field(default_factory=dict)

    @property
    def listed(self) -> dict[str, Item]:
        return self.remote | self.ignored_remote

    def imagine_deleted(self, deleted: set[str]) -> None:
        """For a dry run."""
        local = self.local
        emptied = folders_of(deleted & local.files.keys())
        for path in deleted:
            del self.records[path]
            if local.files.pop(path, None) is None:  # else the scope may have another file there
                del self.remote[path]
        local.folders -= emptied - folders_of([*local.files, *local.obstacles])


def lies_in(path: str, places: Container[str]) -> bool:
    """Whether `path`, or a folder above it, is one of `places`."""
    return path in places or any(folder in places for folder in folders_above(path))
