"""What the writers did since all sides last agreed, and what may therefore come of it.

Every line is written once. Names and lines that ever met in one operation form a *family*. If each
operation on a family was made by a writer who had the latest of it, there is only one right result.
Otherwise the rules that hold are weaker, but no line may be lost under any of them.
"""

from collections import Counter, defaultdict
from enum import Flag, auto


class Mark(Flag):
    EDITED = auto()
    MOVED = auto()  # a name was made, given up or changed
    CONTESTED = auto()
    COPIED = auto()  # some of its lines were in two files from the start


def lines(content):
    return (content or b"").splitlines()


def is_conflict_copy(name):
    return ".conflict-" in name


class Ledger:
    def __init__(self, agreed):
        self._start = agreed
        self._ideal = dict(agreed)
        self._written = {line for content in agreed.values() for line in lines(content)}
        self._removed = set()
        self._writers = defaultdict(set)  # by name
        self._had = set(agreed.items())
        self._heads = {}
        self._marks = []
        for name, content in agreed.items():
            self._join(name, *lines(content))
        counts = Counter(line for content in agreed.values() for line in lines(content))
        self._marks += [(line, Mark.COPIED) for line, count in counts.items() if count > 1]

    def note(self, writer, before, after):
        """Both map the same names to a content, or to None for no file."""
        old, new = ({line for c in side.values() for line in lines(c)} for side in (before, after))
        self._written |= new - old
        self._removed |= old - new
        self._join(*before, *old, *new)
        for name, content in after.items():
            seen = before[name]
            # Neither a missing file nor a text that comes back shows how much its writer knew.
            is_unsure = (name, content) in self._had or (
                seen is None and self._writers[name] - {writer}
            )
            if seen != self._ideal.get(name) or is_unsure:
                self._marks.append((name, Mark.CONTESTED))
            if None in (seen, content) or len(after) > 1:
                self._marks.append((name, Mark.MOVED))
            self._writers[name].add(writer)
            self._ideal.pop(name, None)
            if content is not None:
                self._marks.append((name, Mark.EDITED))
                self._ideal[name] = content
                self._had.add((name, content))

    def excuse(self, name):
        """Hold its family only to the rules that always apply."""
        self._marks.append((name, ~Mark(0)))

    def check(self, files):
        present = {line for content in files.values() for line in lines(content)}
        assert self._written - self._removed - present == set(), "lost"
        assert present - self._written == set(), "back from before the sides last agreed"
        for name, content in files.items():
            assert len(lines(content)) == len(set(lines(content))), f"doubled within {name}"
            self._join(name, *lines(content))
        marks = defaultdict(lambda: Mark(0))
        for member, mark in self._marks:
            marks[self._head(member)] |= mark
        for head in {self._head(name) for name in (*files, *self._ideal)}:
            family, ideal = (
                {name: content for name, content in side.items() if self._head(name) == head}
                for side in (files, self._ideal)
            )
            if Mark.CONTESTED | Mark.EDITED not in marks[head]:
                assert family == ideal, f"nobody else touched these: {family}, not {ideal}"
            elif not marks[head] & (Mark.MOVED | Mark.COPIED):
                self._check_rival_edits(family)

    def _check_rival_edits(self, family):
        """One file, with a copy for each text that didn't merge."""
        new = family.keys() - self._start.keys()
        assert len(family) == len(new) + 1 and all(map(is_conflict_copy, new)), family
        assert len(set(family.values())) == len(family), f"a text is there twice: {family}"
        if not new:
            assert self._removed.isdisjoint(lines(*family.values())), f"a line is back: {family}"

    def _head(self, member):
        while (head := self._heads.get(member, member)) != member:
            member = head
        return member

    def _join(self, first, *others):
        for member in others:
            self._heads[self._head(member)] = self._head(first)
