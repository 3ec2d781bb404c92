"""What holds for every merge, on seeded random edits."""

import random

from agent_memory_fuse.merge import three_way as merging
from agent_memory_fuse.merge.three_way import merge
from benchmarks.merging import git_merge, notes, verdict

AWKWARD = [
    *("", "", " ", "\r", "a", "b", "label:", "- a", "- b", "  - a", "  more", "\t- z"),
    *("# A", "## B", "```", "- ```", "---", "===", "\ufeffa", "|a|", "|-|"),
]


def jumbles(count):
    """Three texts at a time, of lines that repeat and that open and close structures at random."""
    rng = random.Random(0)

    def edited(lines):
        lines = list(lines)
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.choice([0, 0, 1, 2])] = rng.choices(AWKWARD, k=rng.randint(0, 3))
        return lines

    for _ in range(count):
        base = rng.choices(AWKWARD, k=rng.randint(0, 7))
        versions = base, edited(base), edited(base)
        yield [("\n".join(lines) + rng.choice(["", "\n"])).encode() for lines in versions]


def plain_notes(count):
    """Pairs of edits in which lines are distinct and none moves."""
    for three in map(notes, range(count)):
        texts = {(node.id, node.text) for note in three for node in note.nodes}
        moves = any("move_" in name for note in three for name in note.edits)
        if len({text for _, text in texts}) == len(texts) and not moves:
            yield three


def lines_in(text):
    lines = text.decode().replace("\ufeff", "").split("\n")
    return {line.rstrip("\r") for line in lines if line.strip()}


def test_an_unchanged_side_gives_the_other_and_equal_sides_give_that_text():
    for base, side, _ in jumbles(200):
        assert merge(base, base, side) == merge(base, side, base) == merge(base, side, side) == side


def test_no_line_comes_from_nowhere_or_comes_back_and_none_that_was_added_is_lost():
    merges = 0
    for texts in jumbles(3000):
        if (merged := merge(*texts)) is not None:
            base, ours, theirs = map(lines_in, texts)
            assert (ours | theirs) - base <= lines_in(merged) <= ours | theirs, texts
            merges += 1
    assert merges > 1000


def test_each_distinct_line_is_there_once_under_its_heading_unless_removed():
    verdicts = [
        verdict(merge(*(note.text() for note in three)), *three) for three in plain_notes(2000)
    ]
    assert "merged wrongly" not in verdicts
    assert verdicts.count("merged") > 0.8 * len(verdicts) > 300


def test_where_git_merges_rightly_and_we_merge_too_we_agree():
    compared = 0
    for three in plain_notes(400):
        texts = [note.text() for note in three]
        ours, gits = merge(*texts), git_merge(*texts)
        if ours is not None and verdict(gits, *three) == "merged":
            assert ours == gits
            compared += 1
    assert compared > 50


def test_the_judge_notices_a_lost_doubled_or_misplaced_line():
    three = next(
        three for three in plain_notes(2000) if three[1].edits == three[2].edits == ["add_item"]
    )
    *lines, last = merge(*(note.text() for note in three)).splitlines(keepends=True)
    assert verdict(b"".join([*lines, last]), *three) == "merged"
    for wrong in lines, [*lines, last, last], [last, *lines]:
        assert verdict(b"".join(wrong), *three) == "merged wrongly"


def test_thousands_of_jumbled_equal_lines_are_a_conflict():
    rng = random.Random(0)
    base, ours = (b"".join(rng.choices([b"a\n", b"b\n"], k=20_000)) for _ in "ab")
    assert merge(base, ours, b"first\n" + base) is None


def test_past_its_bounds_only_an_unchanged_side_merges():
    for base in b"x" * merging.MAX_SIZE + b"\n", b"x" + b"\n" * merging.MAX_LINES:
        assert merge(base, base + b"o\n", base + b"t\n") is None
        assert merge(base, base + b"o\n", base) == base + b"o\n"


def test_nesting_of_any_depth_merges():
    nested = b"".join(b"\t" * depth + b"- x\n" for depth in range(1200))
    assert merge(b"", nested + b"- o\n", nested + b"- t\n") == nested + b"- t\n- o\n"
