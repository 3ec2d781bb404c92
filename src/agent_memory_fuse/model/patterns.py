"""One line of an ignore file, read as git reads it. No I/O.

Libraries for this let a pattern match all that lies below a folder too, which gets the usual list
of what to keep (`*`, `!*/`, `!*.md`) wrong.
"""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

_ANY_DEPTH = "**"


@dataclass(frozen=True, slots=True)
class Pattern:
    globs: Sequence[str]  # one for each name, from the root down
    only_folders: bool
    ignores: bool  # or else it keeps

    @classmethod
    def parse(cls, line: str) -> Self | None:
        """None for a line that matches nothing."""
        line = line.removesuffix("\r").replace("\\ ", "[ ]").rstrip(" ")
        body = line.removeprefix("!").removesuffix("/")
        if line.startswith("#") or not body:
            return None
        globs = list(map(_for_fnmatch, body.removeprefix("/").split("/")))
        if globs[-1] == _ANY_DEPTH:
            globs.append("*")  # what is in a folder, without the folder
        if "/" not in body:
            globs.insert(0, _ANY_DEPTH)
        return cls(globs, only_folders=line.endswith("/"), ignores=not line.startswith("!"))

    def matches(self, names: Sequence[str], *, is_folder: bool) -> bool:
        if self.only_folders and not is_folder:
            return False
        depths = [0]  # how many names the globs so far can have taken
        for part in self.globs:
            if part == _ANY_DEPTH:
                depths = list(range(depths[0], len(names) + 1))
            else:
                depths = [n + 1 for n in depths if n < len(names) and fnmatchcase(names[n], part)]
            if not depths:
                return False
        return depths[-1] == len(names)


def _for_fnmatch(part: str) -> str:
    """Which knows neither the backslash nor `[^`."""
    return re.sub(r"\\(.)|\[\^", lambda found: glob.escape(found[1]) if found[1] else "[!", part)
