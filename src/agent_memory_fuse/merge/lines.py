"""A text's lines, as `blame` and `undo` follow them from one version to the next."""

import io
import re
from codecs import BOM_UTF8
from collections import Counter, defaultdict
from itertools import groupby, pairwise, takewhile, zip_longest

from agent_memory_fuse.merge.line_diff import Pair, common_lines, stretches_between

Key = tuple[bytes, bytes]  # a line, and the line of its entry that no other entry has
_LONGEST_ENDING = 8  # shared lines at a file's end that tell how its entries end


def split(text: bytes) -> list[bytes]:
    """With their line ends."""
    return io.BytesIO(text).readlines()


def bare(line: bytes) -> bytes:
    """A line end, the lack of one and a BOM are no part of a line."""
    return line.removeprefix(BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")


def words(line: bytes) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", line.decode(errors="replace")))


class Entries:
    """The shape of a file's entries, from the versions that it has been shown.

    A line that they share, such as "Status: done" or "---", goes with a line that they don't.
    """

    def __init__(self) -> None:
        self.shared = {b""}
        self._neighbours: set[tuple[bytes, bytes]] = set()
        self._endings: set[tuple[bytes, ...]] = set()

    def learn(self, lines: list[bytes]) -> None:
        texts = list(map(bare, lines))
        self.shared |= {text for text, count in Counter(texts).items() if count > 1}
        self._neighbours.update(pairwise([b"", *filter(None, texts), b""]))
        self._endings.add(tuple(texts[:-_LONGEST_ENDING:-1]))

    def perhaps_shared(self) -> set[bytes]:
        """Like a rare status: it had several lines on one side, and none was seen without it."""
        found = set[bytes]()
        for pairs in self._neighbours, {(below, above) for above, below in self._neighbours}:
            choices = Counter(text for text, _ in pairs)
            free = {other for text, other in pairs if not text or choices[text] > 1}
            seen = Counter(other for _, other in pairs if other not in free)
            found |= {text for text, count in seen.items() if count > 1}
            found |= {other for text, other in pairs if text in found and other in seen}
        return found - self.shared

    def longest_run(self, lines: list[bytes]) -> int:
        """Of shared lines in a row. The start of the text counts as one, and blank ones don't."""
        texts = [b"", *filter(None, map(bare, lines))]
        return max(
            len([*run]) for shared, run in groupby(texts, self.shared.__contains__) if shared
        )

    def keys(self, lines: list[bytes]) -> list[Key]:
        last = {x for ending in self._endings for x in takewhile(self.shared.__contains__, ending)}
        ends_in_words = any(map(words, last))

        def ends_entry(text: bytes) -> bool:
            return text in last or (ends_in_words and bool(words(text)) and text[:1] != b"#")

        texts, owners, above = list(map(bare, lines)), list[bytes](), b""
        for at, text in enumerate(texts):
            if text not in self.shared:
                if above:
                    owners += [above for _ in takewhile(ends_entry, texts[len(owners) : at])]
                owners += [above := text] * (at + 1 - len(owners))
        return list(zip_longest(texts, owners, fillvalue=above))

    def compare(
        self, old: list[Key], new: list[Key], *, as_wholes: bool = False
    ) -> tuple[list[Pair], dict[int, int]]:
        """The lines that stayed, and where each moved one was in `old`.

        With `as_wholes`, an entry that replaces another keeps none of its lines.
        """
        a, b, shared = [text for text, _ in old], [text for text, _ in new], self.shared
        pairs = common_lines(old, new, approximate=True)
        for was, now in list(stretches_between(pairs, len(a), len(b))):
            is_replaced = not (shared.issuperset(a[was]) or shared.issuperset(b[now]))
            if not (as_wholes and is_replaced and any(shared.intersection(a[was]))):
                found = common_lines(a[was], b[now], approximate=True)
                pairs += ((was.start + i, now.start + j) for i, j in found)
        pairs.sort()
        gaps = list(stretches_between(pairs, len(a), len(b)))
        left = defaultdict[Key, list[int]](list)
        for i in reversed([i for was, _ in gaps for i in range(was.start, was.stop)]):
            left[old[i]].append(i)
        added = (j for _, now in gaps for j in range(now.start, now.stop))
        return pairs, {j: left[new[j]].pop() for j in added if left[new[j]]}


def origins(old: list[bytes], new: list[bytes]) -> dict[int, int]:
    """For each line of `new` that has stayed or only moved, its place in `old`."""
    entries = Entries()
    entries.learn(old)
    entries.learn(new)
    pairs, moves = entries.compare(entries.keys(old), entries.keys(new))
    return {j: i for i, j in pairs} | moves
