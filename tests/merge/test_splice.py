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
        ("a|", "m|a", "a|t|", "m|a|t|"),
        ("a|", "m|a", "a|tea|", "m|a|tea|"),
        ("a|", "m|a|", "a|t", "m|a|t"),
        ("|", "m|", "t|", "t|m|"),
        ("", "# N|", "# N|t|", "# N|t|"),
        ("a|", "", "a|t|", "t|"),
        ("", "2|", "1|", None),
        ("5|", "6|", "6|", None),
        ("a|b|", "", "a|t|b|", None),
        ("a|b|", "b|", "A|b|", None),
    ],
)
def test_splicing(base, ours, theirs, both):
    texts = [text.replace("|", "\n").encode() for text in (base, ours, theirs)]
    assert splice("/a.md", *texts) == (both and both.replace("|", "\n").encode())


@pytest.mark.parametrize(
    ("path", "base", "ours", "theirs", "both"),
    [
        ("/a.yaml", "a|b|c|", "#a|b|c|", "a|b|C|t|", "#a|b|C|t|"),
        ("/a.yaml", "a||", "a|m|", "a|t|", "a|t|m|"),
        ("/a.yaml", "a|z|", "a|m|z|", "a|t|z|", "a|t|m|z|"),
        ("/a.json", "[|1,|2|]|", "[|3,|2|]|", "[|1,|4|]|", "[|3,|4|]|"),
        ("/.notes", "a|", "m|a|", "t|a|", "t|m|a|"),
        ("/A.JSONL", "", "[1]|", "[2]|", "[2]|[1]|"),
        ("/a.json", "", "[1]|", "[2]|", None),
        ("/.state", "", "[|1|]", "[|2|]", None),
        ("/.state", "[|1,|2|]|", "[|3,|2|]|", "[|1,|4|]|", "[|3,|4|]|"),
        ("/a.json", "[|]|", "[|1|]|", "[|2|]|", None),
        ("/a.json", "[|1|]|", "[|]|", "[|2,|1|]|", None),
    ],
)
def test_data_splices_too_but_json_must_parse(path, base, ours, theirs, both):
    texts = [text.replace("|", "\n").encode() for text in (base, ours, theirs)]
    assert splice(path, *texts) == (both and both.replace("|", "\n").encode())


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
        both = splice("/a.md", *map(b"".join, (base, ours, theirs)))
        assert both is not None or not only_adds
        if both is not None:
            spliced += 1
            left, right = Counter(both.splitlines(True) + base), Counter(ours + theirs)
            assert set((left - right) + (right - left)) <= (set() if only_adds else {b"\n"})
    assert spliced > 1500
