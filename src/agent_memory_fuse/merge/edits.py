"""What one side did to the base."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from agent_memory_fuse.merge.line_diff import Pair, common_lines, stretches_between
from agent_memory_fuse.merge.outline import Line, LineKind


class Change(NamedTuple):
    """`lines` take the place of the base's lines from `start` up to `stop`."""

    start: int
    stop: int
    lines: list[Line]


class Edit:
    def __init__(self, base: list[Line], side: list[Line], pairs: Sequence[Pair]) -> None:
        self.side = side
        self.kept = {base[i]: side[j] for i, j in pairs}
        self.stretches = [
            Change(old.start, old.stop, side[new])
            for old, new in stretches_between(pairs, len(base), len(side))
        ]
        self.removed = [line for line in base if line not in self.kept]
        self.added = [line for change in self.stretches for line in change.lines]
        self.reworded = self._extended_items(base) | self._reworded_parents(base)
        self.changes = [part for whole in self.stretches for part in self._parts(base, whole)]
        self.swaps = self._swaps(base, side)

    def new_parent(self, line: Line) -> Line | None:
        """What has become of the parent of a line of the base."""
        return line.parent and (self.kept.get(line.parent) or self.reworded.get(line.parent))

    def gap_after(self, line: Line) -> bytes:
        return self.side[line.index + 1].gap

    def _parts(self, base: list[Line], whole: Change) -> Iterator[Change]:
        """Changes that only happen to touch, such as a ticked item and a new one below it."""
        start, stop, lines = whole
        taken = 0
        for old in base[start:stop]:
            new = self.reworded.get(old)
            if new and (at := new.index - lines[0].index) >= taken:
                yield from _split_at_heading(base, Change(start, old.index, lines[taken:at]))
                yield Change(old.index, old.index + 1, [new])
                start, taken = old.index + 1, at + 1
        yield from _split_at_heading(base, Change(start, stop, lines[taken:]))

    def _swaps(self, base: list[Line], side: list[Line]) -> list[tuple[int, int]]:
        """Ranges of the base where siblings trade places, so that either may be what moved."""
        change_of = {line: change for change in self.stretches for line in change.lines}
        arrivals = {(line.parent, line.text): line for line in self.added}
        new_parents = {line.text: line.parent for line in self.added if line.parent in change_of}
        moved = {}
        for old in self.removed:
            if new := arrivals.get((self.new_parent(old), old.text)):
                moved[old] = new
            elif old.parent and old.parent not in self.kept and old.text in new_parents:
                moved.setdefault(old.parent, new_parents[old.text])  # moved, and reworded too
        if not moved:
            return []
        moved_under = Counter(line.parent for line in moved)
        stayed = self.kept | self.reworded
        old_rank, new_rank = _ranks(base, set(stayed)), _ranks(side, set(stayed.values()))
        swaps = []
        for old, new in moved.items():
            change = change_of[new]
            if 0 < abs(old_rank[old] - new_rank[new]) <= moved_under[old.parent]:
                swaps.append((min(old.index, change.start), max(old.index + 1, change.stop)))
        return swaps

    def _extended_items(self, base: list[Line]) -> dict[Line, Line]:
        """An item that keeps all its words, as when it is ticked off, is still that item."""
        return {
            old: new
            for start, stop, lines in self.stretches
            for step in (-1, 1)  # lines may have come or gone above it, or below it
            for old, new in zip(base[start:stop][::step], lines[::step], strict=False)
            if old.kind is new.kind is LineKind.ITEM and _words(old) and _words(old) <= _words(new)
        }

    def _reworded_parents(self, base: list[Line]) -> dict[Line, Line]:
        """The new wording of headings and items, told from a replacement by what is below them."""
        children = defaultdict[Line, list[Line]](list)
        for line in base:
            if line.parent and line.parent not in self.kept:
                children[line.parent].append(line)
        if not children:
            return {}
        texts = {line.text for line in base}
        change_of = {line: change for change in self.stretches for line in change.lines}
        reworded = {}
        for old, below in children.items():
            stayed = [line for line in below if line in self.kept]
            if 2 * len(stayed) <= len(below):  # a commonplace line such as "- done" proves nothing
                continue
            new = self.kept[stayed[0]].parent
            if new is None or new not in change_of or new.text in texts:
                continue
            start, stop, lines = change_of[new]
            # With new lines of its own in between, it may be a new heading that took these over.
            if (
                start <= old.index < stop
                and lines[-1].index - new.index < stop - old.index
                and (new.kind, new.level, new.indent) == (old.kind, old.level, old.indent)
            ):
                reworded[old] = new
        return reworded


def _split_at_heading(base: list[Line], change: Change) -> Iterator[Change]:
    """Sections replace only sections."""
    start, stop, lines = change
    if start == stop:
        parts = [change]
    else:
        old_at, new_at = start + _first_heading(base[start:stop]), _first_heading(lines)
        parts = [Change(start, old_at, lines[:new_at]), Change(old_at, stop, lines[new_at:])]
    return (part for part in parts if part.lines or part.start < part.stop)


def _first_heading(lines: list[Line]) -> int:
    return next((at for at, line in enumerate(lines) if line.kind is LineKind.HEADING), len(lines))


def _ranks(lines: list[Line], kept: set[Line]) -> dict[Line, int]:
    """For each line, how many of the siblings before it are in `kept`."""
    counts, ranks = Counter[Line | None](), {}
    for line in lines:
        ranks[line] = counts[line.parent]
        counts[line.parent] += line in kept
    return ranks


def _words(line: Line) -> set[bytes]:
    return set(re.findall(rb"[\w\x80-\xff]+", line.text))


def readings(base: list[Line], side: list[Line]) -> list[Edit]:
    """The edit with repeated lines matched as early as can be, and, if that differs, as late."""
    ways = []
    for placed in _extremes([line.key for line in base], [line.key for line in side]):
        ways.append([list(placed), list(placed)])
        # A line whose parent has changed is still that line.
        for old, new in stretches_between(placed, len(base), len(side)):
            if old.start < old.stop and new.start < new.stop:
                found = _extremes([a.text for a in base[old]], [b.text for b in side[new]])
                for pairs, more in zip(ways[-1], (found[0], found[-1]), strict=True):
                    pairs.extend((old.start + i, new.start + j) for i, j in more)
    earliest, latest = sorted(ways[0][0]), sorted(ways[-1][-1])
    return [Edit(base, side, pairs) for pairs in _distinct(earliest, latest)]


def _extremes(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[list[Pair]]:
    common = [old[i] for i, _ in common_lines(old, new)]
    earliest = zip(_earliest(common, old), _earliest(common, new), strict=True)
    latest = zip(_latest(common, old), _latest(common, new), strict=True)
    return _distinct(list(earliest), list(latest))


def _distinct(earliest: list[Pair], latest: list[Pair]) -> list[list[Pair]]:
    return [earliest] if earliest == latest else [earliest, latest]


def _earliest(wanted: Sequence[Hashable], lines: Sequence[Hashable]) -> list[int]:
    position = -1
    return [position := lines.index(line, position + 1) for line in wanted]


def _latest(wanted: Sequence[Hashable], lines: Sequence[Hashable]) -> list[int]:
    return [len(lines) - 1 - position for position in _earliest(wanted[::-1], lines[::-1])][::-1]
