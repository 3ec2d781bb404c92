"""Which recovery copies a later save has made needless. No I/O.

A copy is superseded by a save to its path that holds every line that the copy had added. One that
added none is superseded by a save that lacks every line that it had removed.

Each copy waits under one line that stands in its way, and is looked at again only when that line
has come or gone. So what a save costs depends on its own length, and not on how many copies wait.
"""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self


def _lines(text: bytes) -> set[int]:
    """A hash for each line with text, and another for each of its repeats."""
    counts = Counter(filter(bytes.strip, text.splitlines()))
    return {hash((line, n)) for line, count in counts.items() for n in range(count)}


@dataclass(frozen=True, slots=True)
class Edit:
    """The lines that a save must hold, or else lack."""

    lines: "array[int]"
    adds: bool

    @classmethod
    def between(cls, base: bytes | None, text: bytes) -> Self:
        """Where the base isn't known, every line counts as added."""
        before, after = _lines(base or b""), _lines(text)
        if after < before:
            return cls(array("q", before - after), adds=False)
        # If it only moved lines or changed the blank ones, nothing but the same text will do.
        return cls(array("q", (after - before) or [hash(text)]), adds=True)


@dataclass(slots=True)
class _Waiting:
    """One path's copies, by the line that each waits for."""

    to_come: dict[int, list[str]] = field(default_factory=dict)
    to_go: dict[int, list[str]] = field(default_factory=dict)

    def add(self, copy_id: str, edit: Edit, line: int) -> None:
        (self.to_come if edit.adds else self.to_go).setdefault(line, []).append(copy_id)

    def take_woken_by(self, lines: set[int]) -> Iterator[str]:
        woken = [self.to_come.pop(line) for line in lines if line in self.to_come]
        woken += [self.to_go.pop(line) for line in self.to_go.keys() - lines]
        return (copy_id for ids in woken for copy_id in ids)


class Superseding:
    def __init__(self) -> None:
        self._edits: dict[str, Edit] = {}
        self._by_path: dict[str, _Waiting] = {}

    def watch(self, copy_id: str, path: str, edit: Edit) -> None:
        self._edits[copy_id] = edit
        self._by_path.setdefault(path, _Waiting()).add(copy_id, edit, edit.lines[0])

    def forget(self, copy_id: str) -> None:
        self._edits.pop(copy_id, None)

    def superseded_by(self, path: str, text: bytes) -> list[str]:
        """The ids of those copies, which are watched no more."""
        waiting = self._by_path.get(path)
        if waiting is None:
            return []
        lines, superseded = _lines(text) | {hash(text)}, []
        for copy_id in waiting.take_woken_by(lines):
            if (edit := self._edits.get(copy_id)) is None:
                continue
            obstacle = next((line for line in edit.lines if (line in lines) != edit.adds), None)
            if obstacle is None:
                superseded.append(copy_id)
                self.forget(copy_id)
            else:
                waiting.add(copy_id, edit, obstacle)
        if not (waiting.to_come or waiting.to_go):
            del self._by_path[path]
        return superseded
