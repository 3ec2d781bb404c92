"""A text's lines, as `blame` and `undo` follow them from one version to the next."""

import io
import re
from codecs import BOM_UTF8
from collections import Counter
from itertools import takewhile

from agent_memory_fuse.merge.line_diff import (
    Pair,
    common_lines,
    common_start,
    stretches_between,
    unique_in_order,
)


def split(text: bytes) -> list[bytes]:
    """With their line ends."""
    return io.BytesIO(text).readlines()


def bare(line: bytes) -> bytes:
    """A line end, the lack of one and a BOM are no part of a line."""
    return line.removeprefix(BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")


def words(line: bytes) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", line.decode(errors="replace")))


def kept(old: list[bytes], new: list[bytes]) -> list[Pair]:
    """A line that repeats, such as "Status: done", goes with its entry's line that doesn't."""
    a, b = list(map(bare, old)), list(map(bare, new))
    anchors = [(i, j) for i, j in unique_in_order(a, b) if a[i].strip()]
    counts = Counter(a)
    last = set(takewhile(lambda text: counts[text] > 1, reversed(a)))

    def ends_entry(text: bytes) -> bool:
        """A heading or a separator begins one, unless the last entry ends with it."""
        return text in last or (bool(words(text)) and not text.startswith(b"#"))

    pairs = list(anchors)
    for was, now in stretches_between(anchors, len(a), len(b)):
        first = a[was] if was.stop == len(a) else list(takewhile(ends_entry, a[was]))
        same = common_start(first, b[now])
        backwards = common_lines(a[was][same:][::-1], b[now][same:][::-1], approximate=True)
        pairs += ((was.start + n, now.start + n) for n in range(same))
        pairs += ((was.stop - 1 - i, now.stop - 1 - j) for i, j in backwards)
    return sorted(pairs)


def moved(old: list[bytes], new: list[bytes], pairs: list[Pair]) -> dict[int, int]:
    """Where each moved line was in `old`. Among new lines, one that repeats is new too."""
    a, b = list(map(bare, old)), list(map(bare, new))
    counts, stayed = Counter(a), {i for i, _ in pairs}
    left: dict[bytes, dict[int, None]] = {text: {} for text in b}
    for i in reversed(range(len(a))):
        if i not in stayed and a[i] in left:
            left[a[i]][i] = None
    found: dict[int, int] = {}
    for _, now in stretches_between(pairs, len(a), len(b)):
        is_all_old = all(text in counts for text in b[now])
        for j, text in enumerate(b[now], now.start):
            if (below := found.get(j - 1, len(a)) + 1) in left[text]:
                found[j] = below
                del left[text][below]
            elif left[text] and (is_all_old or counts[text] == 1):
                found[j] = left[text].popitem()[0]
    return found


def origins(old: list[bytes], new: list[bytes]) -> dict[int, int]:
    """For each line of `new` that has stayed or only moved, its place in `old`."""
    pairs = kept(old, new)
    return {j: i for i, j in pairs} | moved(old, new, pairs)
