"""Sections or items that one side put in another order, while the other edited within them."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import pairwise

from agent_memory_fuse.merge.line_diff import common_start
from agent_memory_fuse.merge.outline import Line, LineKind


def adopt_order(side: list[Line], base: list[Line], other: list[Line]) -> None:
    """Reorder `base` and `other` as `side` did, so that a diff sees no move and edits follow.

    This leaves alone siblings among which anything else has come, gone or moved.
    """
    in_side, in_base, in_other = map(_by_name, (side, base, other))
    families = defaultdict[Hashable, list[Hashable]](list)
    for name, line in in_base.items():
        if name in in_side and line.kind in (LineKind.HEADING, LineKind.ITEM):
            families[line.parent, in_side[name].parent].append(name)
    for before in families.values():
        after = sorted(before, key=lambda name: in_side[name].index)
        start, end = common_start(before, after), common_start(before[::-1], after[::-1])
        old, new = (names[start : len(names) - end] for names in (before, after))
        if not old or not all(name in in_other for name in old):
            continue
        texts = (base, in_base), (other, in_other)
        if all(_are_neighbours(text, [lines[name] for name in old]) for text, lines in texts):
            for text, lines in texts:
                _rearrange(text, [lines[name] for name in new])


def _by_name(text: list[Line]) -> dict[Hashable, Line]:
    """The lines that can't be mistaken for another."""
    counts = Counter((line.text, line.block) for line in text)
    return {name: line for line in text if counts[name := (line.text, line.block)] == 1}


def _are_neighbours(text: list[Line], heads: list[Line]) -> bool:
    return all(a.parent is b.parent and _end(text, a) == b.index for a, b in pairwise(heads))


def _end(text: list[Line], head: Line) -> int:
    """The position after all that stands under `head`."""
    return next(at for at in range(head.index + 1, len(text)) if text[at].depth <= head.depth)


def _rearrange(text: list[Line], heads: list[Line]) -> None:
    places = sorted((head.index, head.gap) for head in heads)
    lines = [line for head in heads for line in text[head.index : _end(text, head)]]
    for head, (_, gap) in zip(heads, places, strict=True):
        head.gap = gap  # spacing belongs to the place
    for index, line in enumerate(lines, places[0][0]):
        text[index], line.index = line, index
