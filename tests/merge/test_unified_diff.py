import difflib
import random
import subprocess

import pytest
from rapidfuzz.distance import LCSseq

from agent_memory_fuse.merge.unified_diff import hunks


def text(lines):
    return b"".join(b"%a\n" % line for line in lines)


def patched(old, new, folder):
    (folder / "a").write_bytes(old)
    patch = b"--- a/a\n+++ b/a\n" + b"".join(hunks(old, new))
    apply = ["git", "apply", "--whitespace=nowarn"]
    subprocess.run(apply, input=patch, cwd=folder, check=True, timeout=60)
    return (folder / "a").read_bytes()


def test_the_format_is_difflibs_where_only_one_diff_is_right():
    rng = random.Random(0)
    for _ in range(500):
        lines = range(rng.randint(0, 40))
        old, new = (text(line for line in lines if rng.random() < 0.9) for _ in "ab")
        sides = old.splitlines(keepends=True), new.splitlines(keepends=True)
        expected = list(difflib.diff_bytes(difflib.unified_diff, *sides))[2:]
        assert list(hunks(old, new)) == expected


def test_a_diff_of_repeated_lines_and_odd_line_ends_applies(tmp_path):
    rng = random.Random(0)
    for _ in range(40):
        old, new = (bytes(rng.choices(b"ab\r\n\n\n", k=rng.randint(1, 60))) for _ in "ab")
        assert patched(old, new, tmp_path) == new


@pytest.fixture
def short_library_calls(monkeypatch):
    """The library's time grows with the product of the lengths, and it holds the GIL meanwhile."""
    editops = LCSseq.editops

    def checked(a, b):
        assert len(a) * len(b) < 8100**2
        return editops(a, b)

    monkeypatch.setattr(LCSseq, "editops", checked)


def count_added(old, new):
    return sum(line.startswith(b"+") for line in hunks(old, new))


def test_a_count_with_every_second_line_replaced(short_library_calls):
    old = [number % 120 for number in range(30_000)]
    assert count_added(text(old), text("x" if line % 2 else line for line in old)) == 15_000


def test_a_block_that_moves_in_a_long_file_is_all_that_shows(short_library_calls):
    old = list(range(18_000))
    assert count_added(text(old), text(old[3000:] + old[:3000])) == 3000


def test_a_diff_of_two_long_jumbles_applies(short_library_calls, tmp_path):
    rng = random.Random(0)
    old, new = (text(rng.choices(range(10), k=20_000)) for _ in "ab")
    assert patched(old, new, tmp_path) == new
