import random
from collections import Counter

import pytest

from agent_memory_fuse.merge.splice import splice


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "both"),
    [
        ("a|", "a|x|", "a|x|", "a|x|x|"),
        ("--|a|", "m|--|--|a|", "t|--|--|a|", "t|--|m|--|--|a|"),
        ("a|b|c|", "a|c|", "a|b|C|", "a|C|"),
        ("a\r|", "a\r|m\r|", "t\r|a\r|", "t\r|a\r|m\r|"),
        ("a", "a|m|", "a|t", "a|t|m|"),
        ("|", "m|", "t|", "t|m|"),
        ("", "# N|", "# N|t|", "# N|t|"),
        ("a|", "", "a|t|", "t|"),
        ("5|", "6|", "6|", None),
        ("a|b|", "", "a|t|b|", None),
        ("a|b|", "b|", "A|b|", None),
    ],
)
def test_splicing(base, ours, theirs, both):
    texts = [text.replace("|", "\n").encode() for text in (base, ours, theirs)]
    assert splice(*texts, anywhere=True) == (both and both.replace("|", "\n").encode())


def test_each_line_comes_and_goes_as_often_as_the_two_edits_say():
    chance, lines, spliced = random.Random(1), [b"a\n", b"b\n", b"c\n", b"\n", b"--\n"], 0

    def edit(text, *, only_adds):
        text = list(text)
        for _ in range(chance.randint(1, 2)):
            at = chance.randint(0, len(text))
            stop = at if only_adds else at + chance.randint(0, 2)
            text[at:stop] = chance.choices(lines, k=chance.randint(0, 2))
        return text

    for _ in range(2000):
        base, only_adds = [b"a\n", *chance.choices(lines, k=6)], chance.random() < 0.5
        ours, theirs = edit(base, only_adds=only_adds), edit(base, only_adds=only_adds)
        both = splice(*map(b"".join, (base, ours, theirs)), anywhere=True)
        assert both is not None or not only_adds
        if both is not None:
            spliced += 1
            assert Counter(both.splitlines(True) + base) == Counter(ours + theirs)
    assert spliced > 1500
