"""A text without one writer's changes, and with everyone else's.

It follows each line through the versions. A line that the writer removed keeps its place, unseen.
"""

from codecs import BOM_UTF8
from collections import Counter
from copy import copy
from dataclasses import dataclass, replace

from agent_memory_fuse.merge.line_diff import common_lines, common_start, stretches_between
from agent_memory_fuse.merge.lines import Entries, Key, bare, split, words
from agent_memory_fuse.merge.outline import parse

_UNCLEAR = "it is unclear to which entry a line belongs"


class Doubt(Exception):
    """The message says why, and holds no content."""


@dataclass(slots=True, eq=False)
class _Line:
    raw: bytes
    key: Key
    since: int = 0  # the version that added or hid it
    is_added: bool = False  # by the writer
    is_hidden: bool = False  # the writer removed it
    is_suspect: bool = False  # someone else may have made it from one that the writer added


class TakeBack:
    """Begin with the text before the writer's first change, and `follow` the later ones."""

    def __init__(self, start: bytes) -> None:
        self._bom = BOM_UTF8 if start.startswith(BOM_UTF8) else b""
        self._entries, self._newest = Entries(), list[bytes]()
        self._edits: list[tuple[slice, list[bytes], bool]] = []
        self.follow(start, by_writer=False)

    def follow(self, text: bytes, by_writer: bool) -> None:
        """It is only noted, since a later version may show which lines the entries share."""
        old, new = self._newest, split(text.removeprefix(BOM_UTF8))
        head = common_start(old, new)
        tail = common_start(old[head:][::-1], new[head:][::-1])
        self._edits.append((slice(head, len(old) - tail), new[head : len(new) - tail], by_writer))
        self._entries.learn(new)
        self._newest = new

    def result(self) -> bytes:
        """Raises Doubt, also if it depends on whether entries share a line that none repeats."""
        text = self._replayed(self._entries)
        if more := self._entries.perhaps_shared():
            other = copy(self._entries)
            other.shared = other.shared | more
            if self._replayed(other) != text:
                raise Doubt(_UNCLEAR)
        return self._bom + text

    def _replayed(self, entries: Entries) -> bytes:
        (_, lines, _), *edits = self._edits
        replay, lines = _Replay(lines, entries), list(lines)
        for span, replacement, by_writer in edits:
            lines[span] = replacement
            replay.follow(list(lines), by_writer)
        return replay.result()


class _Replay:
    """One reading of the versions."""

    def __init__(self, start: list[bytes], entries: Entries) -> None:
        self._entries, self._shown, self._keys = entries, start, entries.keys(start)
        self._lines = list(map(_Line, start, self._keys))
        self._version, self._longest_run = 0, entries.longest_run(start)
        self._dropped: set[bytes] = set()  # the writer's, which a restore may bring back

    def follow(self, new: list[bytes], by_writer: bool) -> None:
        old, self._shown = self._shown, new
        old_keys, self._keys = self._keys, self._entries.keys(new)
        self._version += 1
        self._longest_run = max(self._longest_run, self._entries.longest_run(new))
        if b"".join(new) == self._wanted():  # as after an undo
            self._lines = [replace(x, is_hidden=False) for x in self._lines if not x.is_added]
            return
        lines = self._lines
        places = [-1, *(n for n, line in enumerate(lines) if not line.is_hidden), len(lines)]
        pairs, moved = self._entries.compare(old_keys, self._keys, as_wholes=True)
        for i, j in pairs:
            line = lines[places[i + 1]]
            line.key = self._keys[j]
            if old[i] != new[j] and not by_writer:
                line.raw = new[j]
        spans = [
            (slice(places[was.start] + 1, places[was.stop + 1]), range(now.start, now.stop))
            for was, now in stretches_between(pairs, len(old), len(new))
        ]
        changes = [(lines[span], added) for span, added in spans]
        if by_writer:
            results = [self._by_writer(was, added) for was, added in changes]
        else:
            moves = {j: lines[places[i + 1]] for j, i in moved.items()}
            results = self._by_others(changes, moves)
        for (span, _), result in reversed(list(zip(spans, results, strict=True))):
            lines[span] = result
        if not by_writer:
            self._accept_returns([{self._keys[j] for j in added} for _, added in changes])

    def result(self) -> bytes:
        """Raises Doubt."""
        shown = [line for line in self._lines if not line.is_hidden]
        wanted = [line for line in self._lines if not line.is_added]
        text = self._wanted()
        now, then = _ancestors(shown, b"".join(self._shown)), _ancestors(wanted, text)
        numbers = {line: number for number, line in enumerate(shown, 1)}
        counts = Counter(line.key for line in wanted)
        for line in wanted:
            which = f"line {numbers[line]}" if line in numbers else "an earlier line"
            if line.is_suspect:
                raise Doubt(f"{which} may be a rewording of one of the session's")
            is_own = words(line.raw) and bare(line.raw) not in self._entries.shared
            if line.is_hidden and is_own and counts[line.key] > 1:
                raise Doubt("a line that the session removed would stand twice")
            differing = now[line] ^ then[line] if line in now and line in then else set()
            causes = {up for up in differing if up.is_added or up.is_hidden}
            if differing - causes and any(up.since < line.since for up in causes):
                raise Doubt(f"{which} would come to stand under something else")
        if self._entries.longest_run(split(text)) > self._longest_run:  # one has lost its entry
            raise Doubt(_UNCLEAR)
        return text

    def _wanted(self) -> bytes:
        raws = [line.raw for line in self._lines if not line.is_added]
        newline = (
            b"\r\n" if any(raw.endswith(b"\r\n") for raw in raws[:1] + self._shown[:1]) else b"\n"
        )
        ended = [raw if raw.endswith(b"\n") else raw + newline for raw in raws[:-1]]
        return b"".join(ended + raws[-1:])

    def _new(self, place: int, **marks: bool) -> _Line:
        return _Line(self._shown[place], self._keys[place], self._version, **marks)

    def _by_writer(self, old: list[_Line], added: range) -> list[_Line]:
        hidden = [
            line if line.is_hidden else replace(line, since=self._version, is_hidden=True)
            for line in old
            if not line.is_added
        ]
        return [self._new(j, is_added=True) for j in added] + hidden

    def _by_others(
        self, changes: list[tuple[list[_Line], range]], moves: dict[int, _Line]
    ) -> list[list[_Line]]:
        gone = [line for old, _ in changes for line in old if not line.is_hidden]
        self._accept_moves({line.key: line for line in gone})
        left = set(gone) - set(moves.values())
        dropped = {x for x in left if (x.is_added or x.is_suspect) and words(x.raw)}
        self._dropped |= {bare(x.raw) for x in dropped if x.is_added} - set(map(bare, self._shown))
        theirs = {bare(x.raw) for x in self._lines if not (x.is_added or x.is_suspect)}
        dropped_words = {word for line in dropped for word in words(line.raw)}

        def line_for(place: int, replaces_dropped: bool) -> _Line:
            said = words(raw := self._shown[place])
            if place in moves:
                return replace(moves[place], raw=raw)
            if not said:
                return self._new(place)
            echoes = 2 * sum(word in dropped_words for word in said) > len(said)
            echoes = (echoes or bare(raw) in self._dropped) and bare(raw) not in theirs
            return self._new(place, is_suspect=replaces_dropped or echoes)

        results = []
        for old, added in changes:
            hidden = [line for line in old if line.is_hidden and not line.is_added]
            replaces_dropped = not dropped.isdisjoint(old)
            results.append(_joined(hidden, [line_for(j, replaces_dropped) for j in added]))
        return results

    def _accept_moves(self, gone: dict[Key, _Line]) -> None:
        """A line that the writer only moved stays where someone else then takes it, or away."""
        counts = Counter(line.key for line in self._lines) if gone else Counter()
        for line in self._lines:
            twin = gone.get(line.key) if line.is_hidden and not line.is_added else None
            if twin and twin.is_added and words(line.key[1]) and counts[line.key] == 2:
                line.is_added, twin.is_added = True, False

    def _accept_returns(self, passages: list[set[Key]]) -> None:
        """A passage that the writer removed stays where someone else has put it back."""
        hidden = {line.key for line in self._lines if line.is_hidden}
        back = {key for keys in passages if keys <= hidden for key in keys}
        owners = {text for text, owner in back if text == owner and words(text)}
        back = {key for key in back if key[1] in owners}
        self._lines = [x for x in self._lines if not (x.is_hidden and x.key in back)]


def _joined(hidden: list[_Line], added: list[_Line]) -> list[_Line]:
    """New lines go after the hidden ones. One that someone has put back is there only once."""
    counts = Counter(line.key for line in hidden)
    distinct = [x.key if counts[x.key] == 1 and words(x.key[1]) else None for x in hidden]
    pairs = common_lines(distinct, [x.key for x in added], approximate=True)
    if len(pairs) < min(sum(map(bool, distinct)), sum(bool(words(x.key[1])) for x in added)):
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
