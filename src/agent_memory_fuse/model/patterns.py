"""One line of an ignore file, read as git reads it. No I/O.

Libraries for this let a pattern match all that lies below a folder too, which gets the usual list
of what to keep (`*`, `!*/`, `!*.md`) wrong. Unlike in git, `?` is a character, and not a byte.
"""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

_ANY_DEPTH = None
_NOTHING = "(?!)"
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": re.escape(string.punctuation),
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
# In brackets: a class, or a character that may begin a range.
_MEMBER = re.compile(r"\[:([^\]]*):\]|(\\.|[^\\])(?:-(\\.|[^\\\]]))?", re.DOTALL)
_TOKEN = re.compile(
    rf"\[[!^]?+(?>{_MEMBER.pattern})(?:(?!\])(?:{_MEMBER.pattern}))*+\]|\[.*|\\.|.", re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Pattern:
    globs: Sequence[re.Pattern[str] | None]  # one for each name, from the root down
    only_folders: bool
    ignores: bool  # or else it keeps
    spells_name: bool  # its last part has no wildcard

    @classmethod
    def parse(cls, line: str) -> Self | None:
        """None for a blank line or a comment."""
        whole = line.removesuffix("\r")
        line = whole.rstrip(" ")
        if (len(line) - len(line.rstrip("\\"))) % 2:
            line = whole[: len(line) + 1]  # that blank is escaped
        body = line.removeprefix("!").removesuffix("/")
        if line.startswith("#") or not body:
            return None
        parts: list[list[str]] = [[]]
        for token in _TOKEN.finditer(body.removeprefix("/")):
            if token[0] in ("/", "\\/"):
                parts.append([])
            else:
                parts[-1].append(token[0])
        globs = [_ANY_DEPTH if len(p) > 1 and set(p) == {"*"} else _compile(p) for p in parts]
        if globs[-1] is _ANY_DEPTH:
            globs.append(_compile(["*"]))  # what is in a folder, without the folder
        if "/" not in body:
            globs.insert(0, _ANY_DEPTH)
        return cls(
            globs,
            only_folders=line.endswith("/"),
            ignores=not line.startswith("!"),
            spells_name=not any(token[0] in "*?[" for token in parts[-1]),
        )

    def matches(self, names: Sequence[str], *, is_folder: bool) -> bool:
        last = self.globs[-1]
        if (self.only_folders and not is_folder) or not (names and last and last.match(names[-1])):
            return False
        depths = [0]  # how many names the globs so far can have taken
        for part in self.globs:
            if part is None:
                depths = list(range(depths[0], len(names) + 1))
            else:
                depths = [n + 1 for n in depths if n < len(names) and part.match(names[n])]
            if not depths:
                return False
        return depths[-1] == len(names)


def _compile(tokens: list[str]) -> re.Pattern[str]:
    """What lies between two stars takes its first match for good, so no name takes long."""
    runs = [""]
    for token in tokens:
        if token == "*":
            runs.append("")
        else:
            runs[-1] += _one_character(token)
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    end = f".*{runs[-1]}" if len(runs) > 1 else ""
    return re.compile(rf"{runs[0]}{middle}{end}\Z", re.DOTALL)


def _one_character(token: str) -> str:
    if not token.startswith("["):
        return {"?": ".", "\\": _NOTHING}.get(token) or re.escape(token[-1])
    start = 2 if token[1:2] in ("!", "^") else 1
    members, at = "", start
    while (at == start or token[at:] != "]") and (member := _MEMBER.match(token, at)):
        name, low, high = member.groups()
        if name is not None and name not in _CLASSES:
            return _NOTHING
        members += _CLASSES[name] if name else re.escape(low[-1])
        if high and high[-1] > low[-1]:
            members += "-" + re.escape(high[-1])
        at = member.end()
    is_closed = members and token[at:] == "]"
    return f"[{'^' * (start - 1)}{members}]" if is_closed else _NOTHING
