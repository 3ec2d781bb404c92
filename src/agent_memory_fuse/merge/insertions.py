"""Two insertions at one place."""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from agent_memory_fuse.merge.line_diff import common_lines, common_start
from agent_memory_fuse.merge.merged import Conflict, Merged
from agent_memory_fuse.merge.outline import Line, LineKind, separates

# A line with all that stands under it: a section, an item with its sub-items, a code block.
Branch = list[Line]

_NEED_CONTEXT = LineKind.TEXT, LineKind.TABLE, LineKind.FENCE, LineKind.RULE


class Insertions:
    def __init__(self, base: list[Line]) -> None:
        self._known_headings = {line.text for line in base if line.kind is LineKind.HEADING}
        self._known = {line.text for line in base}

    def interleave(
        self, ours: list[Line], theirs: list[Line], gap_after_ours: bytes, gap_after_theirs: bytes
    ) -> Iterator[Merged]:
        """Theirs goes first, unless ours belongs more closely to the text above."""
        ours_first = _distance(ours[0], gap_after_ours) < _distance(theirs[0], gap_after_theirs)
        return self._siblings(ours, theirs, ours_first)

    def _siblings(self, ours: list[Line], theirs: list[Line], ours_first: bool) -> Iterator[Merged]:
        our, their = _branches(ours), _branches(theirs)
        i = j = 0
        for next_i, next_j in _shared(our, their, self._known):
            if self._are_one(our[next_i], their[next_j]):
                yield from _in_order(our[i:next_i], their[j:next_j], ours_first)
                yield Merged(None, our[next_i][0], their[next_j][0])
                yield from self._siblings(our[next_i][1:], their[next_j][1:], ours_first=False)
                i, j = next_i + 1, next_j + 1
        yield from _in_order(our[i:], their[j:], ours_first)

    def _are_one(self, ours: Branch, theirs: Branch) -> bool:
        """Whether two branches that begin alike are one, and not two records of the same form."""
        if ours[0].kind is not LineKind.HEADING:
            return True
        if _one_contains_other([line.key for line in ours], [line.key for line in theirs]):
            return True
        # Two writers who each begin the same list, or fill in the same template.
        (our_items, our_prose), (their_items, their_prose) = map(_items_and_prose, (ours, theirs))
        start = common_start(our_items, their_items)
        return (
            ours[0].text not in self._known_headings
            and our_prose == their_prose
            and set(our_items[start:]).isdisjoint(their_items[start:])
        )


def _distance(first: Line, gap_after: bytes) -> tuple[bool, bool, bool]:
    return first.continues is None, bool(first.gap), bool(first.gap) and not gap_after


def _branches(lines: list[Line]) -> list[Branch]:
    branches: list[Branch] = []
    for line in lines:
        if branches and line.parent and line.parent.index >= branches[-1][0].index:
            branches[-1].append(line)
        else:
            branches.append([line])
    return branches


def _shared(ours: list[Branch], theirs: list[Branch], known: set[bytes]) -> list[tuple[int, int]]:
    """The positions of the branches that both sides begin with the same line."""
    if not ours or not theirs:
        return []
    our_keys, their_keys = _keys(ours), _keys(theirs)
    if not _one_contains_other(our_keys, their_keys):
        our_keys = list(zip(our_keys, _entries(ours, known), strict=True))
        their_keys = list(zip(their_keys, _entries(theirs, known), strict=True))
    pairs = common_lines(our_keys, their_keys)
    if pairs and len(pairs) < min(len(ours), len(theirs)):
        for shared, (i, j) in enumerate(pairs):
            kind = ours[i][0].kind
            # After lines that differ, an "ok" may be said of each of them.
            if kind is LineKind.CODE or (kind in _NEED_CONTEXT and min(i, j) > shared):
                raise Conflict("two pieces of code or prose have lines in common")
        our_rest = set(our_keys) - {our_keys[i] for i, _ in pairs}
        if not our_rest.isdisjoint(their_keys):
            raise Conflict("both add the same lines in another order")
    return pairs


def _keys(branches: list[Branch]) -> list[Hashable]:
    """A line that only makes sense with its neighbours is the same only where they are."""
    keys: list[Hashable] = []
    paragraph = None
    for line, *_ in branches:
        if line.kind is not LineKind.TEXT:
            paragraph = None
        elif line.gap:
            paragraph = line.text
        whole = line.block if line.kind is not LineKind.CODE else 0
        keys.append((line.text, paragraph, whole))
    return keys


def _entries(branches: list[Branch], known: set[bytes]) -> list[int | None]:
    """For each branch, a hash of its entry, if it is in one.

    A separator belongs to the entry that it introduces or, where entries end in one, that it ends.
    """
    heads = [branch[0] for branch in branches]
    step = -1 if separates(heads[-1], known) and not separates(heads[0], known) else 1
    entries: list[list[bytes]] = [[]]
    for line in heads[::step]:
        if separates(line, known):
            entries.append([])
        entries[-1].append(line.text)
    hashes: list[int | None] = [None] * len(entries[0])
    for entry in entries[1:]:
        hashes += [hash(tuple(entry))] * len(entry)
    return hashes[::step]


def _in_order(ours: list[Branch], theirs: list[Branch], ours_first: bool) -> Iterator[Merged]:
    """Order the branches so that none comes to stand under one of the other side's."""
    our = [[Merged(ours=line) for line in run] for run in _runs(ours)]
    their = [[Merged(theirs=line) for line in run] for run in _runs(theirs)]
    sides = (our, their) if ours_first else (their, our)
    for run in heapq.merge(*sides, key=lambda run: _rank(run[0].line)):
        yield from run


def _runs(branches: list[Branch]) -> Iterator[list[Line]]:
    for _, run in groupby(branches, key=lambda branch: _rank(branch[0])):
        yield [line for branch in run for line in branch]


def _rank(line: Line) -> tuple[bool, bool, int, int]:
    return (
        line.kind is not LineKind.FRONT_MATTER,
        line.kind is LineKind.HEADING,
        -line.level,
        -line.depth,
    )


def _items_and_prose(section: Branch) -> tuple[list[Hashable], list[bytes]]:
    items, prose = [], []
    for line in section:
        if line.kind is LineKind.ITEM or line.indent:
            items.append(line.key)
        elif line.kind is not LineKind.HEADING:
            prose.append(line.text)
    return items, prose


def _one_contains_other(a: Sequence[Hashable], b: Sequence[Hashable]) -> bool:
    shorter, longer = sorted((a, b), key=len)
    rest = iter(longer)
    return all(line in rest for line in shorter)
