"""Which recovery copies a later save has made needless. No I/O.

A copy is superseded by a save to its path that holds every line that the copy had added. One that
added none is superseded by a save that lacks every line that it had removed. A lone number is
superseded by any other. The writes of `restore`, `undo` and `recover apply` supersede nothing.
"""

import re
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from agent_memory_fuse.model.data_texts import is_named_json, is_number

_ANY_NUMBER = 0  # in place of a hash
_JSON_ENTRY = re.compile(rb"[^][{},\r\n]+")


def _lines(path: str, text: bytes) -> set[int]:
    """A hash for each line with text, and another for each of its repeats."""
    if is_number(text):  # a counter that is tried again goes on from a higher value
        return {_ANY_NUMBER}
    # JSON may be all one line, and an entry gets a comma when another follows it.
    lines = _JSON_ENTRY.findall(text) if is_named_json(path) else text.splitlines()
    counts = Counter(filter(bytes.strip, lines))
    return {hash((line, n)) for line, count in counts.items() for n in range(count)}


@dataclass(frozen=True, slots=True)
class Edit:
    """The lines that a save must hold, or else lack."""

    lines: "array[int]"
    adds: bool

    @classmethod
    def between(cls, path: str, base: bytes | None, text: bytes) -> Self:
        """Where the base isn't known, every line counts as added."""
        before, after = _lines(path, base or b"") - {_ANY_NUMBER}, _lines(path, text)
        if after < before:
            return cls(array("q", before - after), adds=False)
        # If it only moved lines or changed the blank ones, nothing but the same text will do.
        return cls(array("q", (after - before) or [hash(text)]), adds=True)


def superseded_by(path: str, text: bytes, edits: Mapping[str, Edit]) -> list[str]:
    """`edits` are by the id of their copy."""
    lines = _lines(path, text) | {hash(text)} if edits else set()
    return [
        copy_id
        for copy_id, edit in edits.items()
        if all((line in lines) == edit.adds for line in edit.lines)
    ]
