"""Which paths --protect and --append-only name. No I/O."""

from collections.abc import Iterable
from functools import lru_cache

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.patterns import Pattern

_MOST_REMEMBERED = 32_768  # every stat asks


class PathRule:
    """One flag's patterns, which are read as the lines of an ignore file."""

    def __init__(self, flag: str, lines: Iterable[str]) -> None:
        self._flag = flag
        parsed = ((line, Pattern.parse(paths.normalise(line))) for line in lines)
        self._patterns = [(line, pattern) for line, pattern in parsed if pattern]
        self._remembered = lru_cache(_MOST_REMEMBERED)(self._naming)

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def naming(self, path: str, *, is_folder: bool = False) -> str | None:
        """The flag and the pattern that name `path`, or a folder above it."""
        return self._remembered(path, is_folder) if self._patterns else None

    def _naming(self, path: str, is_folder: bool) -> str | None:
        names = path.split("/")[1:] if path != paths.ROOT else []
        for depth in range(1, len(names) + 1):
            for line, pattern in reversed(self._patterns):
                if pattern.matches(names[:depth], is_folder=is_folder or depth < len(names)):
                    if pattern.ignores:
                        return f"{self._flag} {line!r}"
                    break
        return None
