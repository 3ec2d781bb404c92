"""Where the local text goes when both can't have one name."""

import os
from collections.abc import Iterator
from itertools import count

from agent_memory_fuse.model import paths

_LONGEST_NAME = 255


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
