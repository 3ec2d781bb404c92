"""What texts have in common: enough for a rename, or to show that a writer saw a change. No I/O.

Headings and front matter count for nothing, since unrelated notes share them.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

Features = frozenset[int]

_FRAME = re.compile(r"\A---\s*?\n.*?\n---|^#+ [^\n]*", re.DOTALL | re.MULTILINE)
# Scripts that put no blanks between words count by the character.
_WORD = re.compile(r"[^\W\u2e80-\ud7ff]+|\w")
_LONG_WORD = re.compile(r"[\w-]{12,}", re.ASCII)
_KEPT_IN_A_REWORDING = 0.75
# Beyond so many pairs of lines, none is looked for.
_MOST_COMPARISONS = 250_000


def features(text: bytes) -> Features:
    """Its words, alone and in pairs. There are none in a text that says nothing."""
    found: set[int] = set()
    for words in map(_words, _body(text)):
        found.update(map(hash, words), map(hash, pairwise(["", *words])))
    return frozenset(found)


def likeness(a: Features, b: Features) -> float:
    return len(a & b) / max(len(a), len(b), 1)


def last_seen(texts: Sequence[bytes], edit: bytes) -> int:
    """Which of a file's successive `texts` the `edit` builds on: the first, if nothing tells."""
    base, lines = len(texts) - 1, _lines(edit)
    for at in range(base, 0, -1):
        before, after = _lines(texts[at - 1]), _lines(texts[at])
        earlier = Counter[str]()
        for text in texts[:at]:
            earlier |= _lines(text)
        if brought := after - earlier:
            telling = {line for line in _body(texts[at]) if line in brought and _words(line)}
            if _takes_up(telling or set(brought), set(lines - earlier), set(earlier)):
                break
        elif before != after and all(
            lines[line] == after[line] for line in (before - after) + (after - before)
        ):
            continue  # which doesn't show that its writer saw the texts before
        base = at - 1
    return base


def brings_back(before: bytes, after: bytes, edit: bytes) -> bool:
    """Whether `edit` has a line, or a word as long as a key, that `after` took out of `before`."""
    old, new, edited = (
        {*_lines(text), *_LONG_WORD.findall(_decoded(text))} for text in (before, after, edit)
    )
    return not edited.isdisjoint(old - new)


def _takes_up(brought: set[str], written: set[str], earlier: set[str]) -> bool:
    """Whether one of the `written` lines keeps or rewords one that was `brought`."""
    if brought & written:
        return True
    if len(brought) * len(written) > _MOST_COMPARISONS:
        return False
    known = {word for line in earlier for word in _words(line)}
    wordings = [set(_words(line)) for line in written]
    for words in (set(_words(line)) for line in brought):
        if (new := words - known) and any(_keeps(words, w) and _keeps(new, w) for w in wordings):
            return True
    return False


def _keeps(words: set[str], wording: set[str]) -> bool:
    return len(words & wording) >= _KEPT_IN_A_REWORDING * len(words)


def _decoded(text: bytes) -> str:
    return text.decode("utf-8-sig", errors="replace")


def _lines(text: bytes) -> Counter[str]:
    return Counter(filter(None, map(str.rstrip, _decoded(text).split("\n"))))


def _body(text: bytes) -> list[str]:
    return [line.rstrip() for line in _FRAME.sub("", _decoded(text)).split("\n")]


def _words(line: str) -> list[str]:
    return _WORD.findall(line.casefold())
