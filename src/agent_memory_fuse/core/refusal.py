"""The two kinds of "no" that the core says by itself."""

import os

from agent_memory_fuse.model.errors import StoreError


class Refusal(Exception):
    """An ordinary answer, such as ENOENT, and no failure to log."""

    def __init__(self, errno: int) -> None:
        super().__init__(os.strerror(errno))
        self.errno = errno


class FinalConflict(StoreError):
    """A conflict with another writer that trying again on the newest version must not get past."""
