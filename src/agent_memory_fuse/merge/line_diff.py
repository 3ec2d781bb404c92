"""Which lines two texts have in common, in bounded time. Merging and `diff` build on it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from math import isqrt

Pair = tuple[int, int]

# rapidfuzz holds the GIL, for a time that grows with the product of the two lengths. At this
# product one call takes some 20 ms, so other threads get their turn.
_LARGEST_PRODUCT = 8000 * 8000


class TooTangled(Exception):
    """Thousands of repeated or reordered lines differ, and no line marks a place to divide them."""


def common_lines(
    old: Sequence[Hashable], new: Sequence[Hashable], *, approximate: bool = False
) -> list[Pair]:
    """Rising positions in `old` and `new` of the lines that stay.

    Raises TooTangled, unless an `approximate` answer will do, which may miss some lines.
    """
    # Lines that only one text has can't match, and without them little is usually left to do.
    numbers = {line: number for number, line in enumerate(dict.fromkeys(old))}
    in_new = set(new)
    old_at = [i for i, line in enumerate(old) if line in in_new]
    new_at = [j for j, line in enumerate(new) if line in numbers]
    a, b = [numbers[old[i]] for i in old_at], [numbers[new[j]] for j in new_at]
    anchors = unique_in_order(a, b) if len(a) * len(b) > _LARGEST_PRODUCT else []
    pairs = list(anchors)
    for in_a, in_b in stretches_between(anchors, len(a), len(b)):
        found = _match(a[in_a], b[in_b], approximate)
        pairs += ((in_a.start + i, in_b.start + j) for i, j in found)
    return [(old_at[i], new_at[j]) for i, j in sorted(pairs)]


def stretches_between(
    pairs: Sequence[Pair], old_length: int, new_length: int
) -> Iterator[tuple[slice, slice]]:
    """What `pairs` leaves unmatched: each stretch of the old text, with what replaces it."""
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *pairs, (old_length, new_length)]):
        if next_i > i + 1 or next_j > j + 1:
            yield slice(i + 1, next_i), slice(j + 1, next_j)


def common_start(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def common_ends(a: Sequence[Hashable], b: Sequence[Hashable]) -> tuple[int, int]:
    """How many lines they share at the start, and of the rest at the end."""
    start = common_start(a, b)
    return start, common_start(a[start:][::-1], b[start:][::-1])


def _match(a: list[int], b: list[int], approximate: bool) -> Iterator[Pair]:
    start, end = common_ends(a, b)
    yield from ((i, i) for i in range(start))
    rows, columns = len(a) - start - end, len(b) - start - end
    if rows and columns:
        from rapidfuzz.distance import LCSseq  # slow to load, and most processes never need it

        pieces = isqrt((rows * columns - 1) // _LARGEST_PRODUCT) + 1
        if pieces > 1 and not approximate:
            raise TooTangled
        cuts = [
            (start + rows * cut // pieces, start + columns * cut // pieces)
            for cut in range(pieces + 1)
        ]
        for (i, j), (next_i, next_j) in pairwise(cuts):
            for block in LCSseq.editops(a[i:next_i], b[j:next_j]).as_matching_blocks():
                yield from ((i + block.a + k, j + block.b + k) for k in range(block.size))
    yield from ((len(a) - k, len(b) - k) for k in range(end, 0, -1))


def unique_in_order(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """The longest series of lines that each text has once, and both have in the same order."""
    counts = Counter(a), Counter(b)
    in_b = {line: j for j, line in enumerate(b)}
    in_a: dict[int, int] = {}
    ends: list[int] = []  # for each length, the earliest place in `b` where such a series ends
    before: dict[int, int] = {}
    for i, line in enumerate(a):
        if counts[0][line] == counts[1][line] == 1:
            j = in_b[line]
            length = bisect_left(ends, j)
            ends[length : length + 1] = [j]
            in_a[j], before[j] = i, ends[length - 1] if length else -1
    series, j = [], ends[-1] if ends else -1
    while j >= 0:
        series.append((in_a[j], j))
        j = before[j]
    return series[::-1]
