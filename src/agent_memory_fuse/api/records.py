"""What the API's calls return. Paths start with `/`, the scope's root."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, with its `size` in bytes, or a folder, whose size is 0."""

    path: str
    is_folder: bool
    size: int


@dataclass(frozen=True, slots=True)
class Version:
    """A step in history. `operation` is created, modified, renamed or deleted."""

    id: str | None  # what `show` and `restore` take as --version
    path: str | None
    time: datetime
    author: str | None
    operation: str
    size: int | None
