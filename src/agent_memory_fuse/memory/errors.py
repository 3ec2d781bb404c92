"""The kinds of "no" that this program says by itself, and the record of a failure."""

import msgspec

from agent_memory_fuse.model.errors import Reason, StoreError


class FinalConflict(StoreError):
    """A conflict with another writer that trying again on the newest version must not get past."""


class NameRefused(StoreError):
    """A new file's path. With `hides_files`, a file and a folder of files would share a name."""

    def __init__(self, reason: Reason, message: str, *, hides_files: bool = False) -> None:
        super().__init__(reason, message)
        self.hides_files = hides_files


class LastError(msgspec.Struct, frozen=True):
    time: str  # RFC 3339
    operation: str
    reason: str
    message: str
