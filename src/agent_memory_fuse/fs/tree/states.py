"""The states that a file can be in, and what the kernel remembers of an inode."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NewType

from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.model import names

Inode = NewType("Inode", int)
HandleId = NewType("HandleId", int)


class FileState(Enum):
    REGULAR = auto()  # is stored at close
    TEMPORARY = auto()  # lives in this mount alone, and is stored only if it stays
    SCRATCH = auto()  # a lock or swap file: lives in this mount alone, however long it stays
    UNLINKED = auto()  # has no name, and is never stored again

    @staticmethod
    def of_side_file(path: str) -> "FileState":
        return FileState.SCRATCH if names.is_lock_or_swap(path) else FileState.TEMPORARY

    @property
    def is_side_file(self) -> bool:
        return self in (FileState.TEMPORARY, FileState.SCRATCH)


@dataclass(slots=True, eq=False)
class KernelCache:
    """What the kernel was last told of an inode. Times are on the mount's clock."""

    confirmed_at: float = NEVER  # when the service had last been asked
    name_until: float = NEVER  # until then, a call can reach it by name with no lookup
    stat_until: float = NEVER  # until then, a program may have been shown its attributes
    name_is_cached: bool = False
    was_outdated: bool = False
    size: int = 0  # which pads a shorter read with NULs
