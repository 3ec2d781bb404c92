"""Which recovery copies a later save has made needless. No I/O.

A copy is superseded by a save to its path that holds every line that the copy had added. One that
added none is superseded by a save that lacks every line that it had removed. A lone number is
superseded by any other. The writes of `restore`, `undo` and `recover apply` supersede nothing.
"""

import json
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from agent_memory_fuse.model.data_texts import is_named_json, is_number

_ANY_NUMBER = 0  # in place of a hash


def _lines(text: bytes) -> set[int]:
    """A hash for each line with text, and another for each of its repeats."""
    if is_number(text):  # a counter that is tried again goes on from a higher value
        return {_ANY_NUMBER}
    # In JSON, a line gets a comma when another follows it.
    return _hashes(line.rstrip(b",") for line in text.splitlines() if line.strip())


def _json_entries(path: str, text: bytes) -> set[int]:
    """In place of `_lines`, for JSON that is all one line. Empty for any other text."""

    def entries(value: object, keys: tuple[str, ...]) -> Iterator[Hashable]:
        if isinstance(value, dict) and value:
            for key, inner in value.items():
                yield from entries(inner, (*keys, key))
        else:
            items = value if value and isinstance(value, list) else [value]
            yield from ((keys, repr(item)) for item in items)

    with suppress(ValueError, RecursionError):
        if is_named_json(path) and not is_number(text):
            return _hashes(entries(json.loads(text), ()))
    return set()


def _hashes(parts: Iterable[Hashable]) -> set[int]:
    return {hash((part, n)) for part, count in Counter(parts).items() for n in range(count)}


@dataclass(frozen=True, slots=True)
class Edit:
    """The lines that a save must hold, or else lack."""

    lines: "array[int]"
    adds: bool

    @classmethod
    def between(cls, path: str, base: bytes | None, text: bytes) -> Self:
        """Where the base isn't known, every line counts as added."""
        if b"\n" not in text.strip() and (after := _json_entries(path, text)):
            before = _json_entries(path, base or b"")
        else:
            before, after = _lines(base or b"") - {_ANY_NUMBER}, _lines(text)
        if after < before:
            return cls(array("q", before - after), adds=False)
        # If it only moved lines or changed the blank ones, nothing but the same text will do.
        return cls(array("q", (after - before) or [hash(text)]), adds=True)


def superseded_by(path: str, text: bytes, edits: Mapping[str, Edit]) -> list[str]:
    """`edits` are by the id of their copy."""
    lines = _lines(text) | _json_entries(path, text) | {hash(text)} if edits else set()
    return [
        copy_id
        for copy_id, edit in edits.items()
        if all((line in lines) == edit.adds for line in edit.lines)
    ]
