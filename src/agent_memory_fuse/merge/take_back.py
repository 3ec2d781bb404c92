"""A text without one writer's changes, and with everyone else's.

It follows each line through the versions. A line that the writer removed keeps its place, unseen.
"""

from codecs import BOM_UTF8
from collections import Counter
from dataclasses import dataclass, replace

from agent_memory_fuse.merge.line_diff import common_lines, stretches_between
from agent_memory_fuse.merge.lines import bare, kept, moved, split, words
from agent_memory_fuse.merge.outline import parse


class Doubt(Exception):
    """The message says why, and holds no content."""


@dataclass(slots=True, eq=False)
class _Line:
    raw: bytes
    since: int = 0  # the version that added or hid it
    is_added: bool = False  # by the writer
    is_hidden: bool = False  # the writer removed it
    is_suspect: bool = False  # someone else may have made it from one that the writer added


class TakeBack:
    """Begin with the text before the writer's first change, and `follow` the later ones."""

    def __init__(self, start: bytes) -> None:
        self._bom = BOM_UTF8 if start.startswith(BOM_UTF8) else b""
        self._shown = split(start.removeprefix(BOM_UTF8))
        self._lines = [_Line(raw) for raw in self._shown]
        self._version = 0
        self._dropped: set[bytes] = set()  # the writer's, which a restore may bring back

    def follow(self, text: bytes, by_writer: bool) -> None:
        text = text.removeprefix(BOM_UTF8)
        old, self._shown = self._shown, split(text)
        self._version += 1
        if text == self._wanted():  # as after an undo
            self._lines = [replace(x, is_hidden=False) for x in self._lines if not x.is_added]
            return
        lines, new = self._lines, self._shown
        places = [-1, *(n for n, line in enumerate(lines) if not line.is_hidden), len(lines)]
        pairs = kept(old, new)
        spans = [
            (slice(places[was.start] + 1, places[was.stop + 1]), range(now.start, now.stop))
            for was, now in stretches_between(pairs, len(old), len(new))
        ]
        changes = [(lines[span], added) for span, added in spans]
        if by_writer:
            results = [self._by_writer(was, [new[j] for j in added]) for was, added in changes]
        else:
            for i, j in pairs:
                if old[i] != new[j]:
                    lines[places[i + 1]].raw = new[j]
            moves = {j: lines[places[i + 1]] for j, i in moved(old, new, pairs).items()}
            results = self._by_others(changes, moves)
        for (span, _), result in reversed(list(zip(spans, results, strict=True))):
            lines[span] = result

    def result(self) -> bytes:
        """Raises Doubt."""
        shown = [line for line in self._lines if not line.is_hidden]
        wanted = [line for line in self._lines if not line.is_added]
        text = self._wanted()
        now, then = _ancestors(shown, b"".join(self._shown)), _ancestors(wanted, text)
        numbers = {line: number for number, line in enumerate(shown, 1)}
        for line in wanted:
            which = f"line {numbers[line]}" if line in numbers else "an earlier line"
            if line.is_suspect:
                raise Doubt(f"{which} may be a rewording of one of the session's")
            differing = now[line] ^ then[line] if line in now and line in then else set()
            causes = {up for up in differing if up.is_added or up.is_hidden}
            if differing - causes and any(up.since < line.since for up in causes):
                raise Doubt(f"{which} would come to stand under something else")
        return self._bom + text

    def _wanted(self) -> bytes:
        raws = [line.raw for line in self._lines if not line.is_added]
        newline = (
            b"\r\n" if any(raw.endswith(b"\r\n") for raw in raws[:1] + self._shown[:1]) else b"\n"
        )
        ended = [raw if raw.endswith(b"\n") else raw + newline for raw in raws[:-1]]
        return b"".join(ended + raws[-1:])

    def _by_writer(self, old: list[_Line], added: list[bytes]) -> list[_Line]:
        hidden = [
            line if line.is_hidden else replace(line, since=self._version, is_hidden=True)
            for line in old
            if not line.is_added
        ]
        return [_Line(raw, self._version, is_added=True) for raw in added] + hidden

    def _by_others(
        self, changes: list[tuple[list[_Line], range]], moves: dict[int, _Line]
    ) -> list[list[_Line]]:
        gone = [line for old, _ in changes for line in old if not line.is_hidden]
        self._accept_moves({bare(line.raw): line for line in gone})
        left = set(gone) - set(moves.values())
        dropped = {x for x in left if (x.is_added or x.is_suspect) and words(x.raw)}
        self._dropped |= {bare(x.raw) for x in dropped if x.is_added} - set(map(bare, self._shown))
        theirs = {bare(line.raw) for line in left if not line.is_added}
        dropped_words = {word for line in dropped for word in words(line.raw)}

        def line_for(place: int, replaces_dropped: bool) -> _Line:
            if not (said := words(raw := self._shown[place])):
                return _Line(raw, self._version)
            if place in moves and bare(raw) not in theirs:  # or it may be that one that moved
                return replace(moves[place], raw=raw)
            echoes = 2 * sum(word in dropped_words for word in said) > len(said)
            echoes = echoes or bare(raw) in self._dropped
            return _Line(raw, self._version, is_suspect=replaces_dropped or echoes)

        results = []
        for old, added in changes:
            hidden = [line for line in old if line.is_hidden and not line.is_added]
            replaces_dropped = not dropped.isdisjoint(old)
            results.append(_joined(hidden, [line_for(j, replaces_dropped) for j in added]))
        return results

    def _accept_moves(self, gone: dict[bytes, _Line]) -> None:
        """A line that the writer only moved stays where someone else then takes it, or away."""
        counts = Counter(bare(line.raw) for line in self._lines) if gone else Counter()
        for line in self._lines:
            twin = gone.get(bare(line.raw)) if line.is_hidden and not line.is_added else None
            if twin and twin.is_added and words(line.raw) and counts[bare(line.raw)] == 2:
                line.is_added, twin.is_added = True, False


def _joined(hidden: list[_Line], added: list[_Line]) -> list[_Line]:
    """New lines go after the hidden ones. One that someone has put back is there only once."""
    counts = Counter(bare(line.raw) for line in hidden)
    distinct = [text if counts[text := bare(x.raw)] == 1 and words(text) else None for x in hidden]
    pairs = common_lines(distinct, [bare(x.raw) for x in added], approximate=True)
    if len(pairs) < min(sum(map(bool, distinct)), sum(bool(words(x.raw)) for x in added)):
        pairs = []  # A new entry that has some lines in common with an old one.
    lines: list[_Line] = []
    i = j = 0
    for back, again in pairs:
        lines += *hidden[i:back], *added[j:again], replace(hidden[back], is_hidden=False)
        i, j = back + 1, again + 1
    return lines + hidden[i:] + added[j:]


def _ancestors(lines: list[_Line], text: bytes) -> dict[_Line, set[_Line]]:
    """The headings and items that each stands under. `text` is all of `lines`."""
    written = [line for line in lines if bare(line.raw).strip()]
    found: dict[_Line, set[_Line]] = {}
    for line, parsed in zip(written, parse(text), strict=False):
        parent = parsed.parent and written[parsed.parent.index]
        found[line] = {parent, *found[parent]} if parent else set()
    return found
