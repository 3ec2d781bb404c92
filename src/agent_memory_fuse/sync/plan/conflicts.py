"""Where the local text goes when both can't have one name."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import count

from agent_memory_fuse.model import paths

_LONGEST_NAME = 255
_COPY = re.compile(r"(.*)\.conflict-([0-9a-f]{8})(?:-\d+)?(\.[^./]*)", re.DOTALL)


def conflict_paths(path: str, digest: str) -> Iterator[str]:
    """To try in turn. They follow from the text, so that saving it twice makes one copy."""
    folder, name = paths.split(path)
    stem, extension = os.path.splitext(name)
    if len(extension.encode()) > _LONGEST_NAME // 2:
        stem, extension = name, ""
    for number in count(1):
        ending = f".conflict-{digest[:8]}{f'-{number}' if number > 1 else ''}{extension or '.md'}"
        start = stem.encode()[: _LONGEST_NAME - len(ending.encode())].decode(errors="ignore")
        yield paths.join(folder, start + ending)


def original_of(copy: str, files: Iterable[str]) -> str | None:
    """Of `files`, the one that `copy` is a conflict copy of."""
    if not (parts := _COPY.fullmatch(copy)):
        return None
    start, digest, extension = parts.groups()
    first = f"{start}.conflict-{digest}{extension}"
    alike = (path for path in files if path.startswith(start))
    return next((path for path in alike if next(conflict_paths(path, digest)) == first), None)
