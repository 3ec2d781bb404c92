"""Taking back one writer's changes. `/` ends a line, and `!` marks a version by someone else."""

import random
from codecs import BOM_UTF8

import pytest

from agent_memory_fuse.merge.lines import origins
from agent_memory_fuse.merge.take_back import Doubt, TakeBack
from tests.merge import logs

# The versions in order, and then the result.
TAKEN_BACK = {
    "in turns": "a/b/ a/P/ !a/P/jazz/ a/P/jazz/M/ !a/P/jazz/M/chess/ a/b/jazz/chess/",
    "a file that it made": " #/P/ !#/P/jazz/ jazz/",
    "among its lines": "a/ a/P/Q/ !a/P/jazz/Q/ a/jazz/",
    "before its line": "a/b/ a/P/ !a/jazz/P/ a/jazz/b/",
    "a wiped log": "#/a//b/ P/ !P//c/ #/a//b//c/",
    "entries with separators": "a/§/b/ P/ !P/§/c/ a/§/b/§/c/",
    "another's line that it removed": "a/ a/P/ !a/P/jazz/ a/P/ a/jazz/",
    "no last line end": "a a/P !a/P/jazz a/jazz",
    "its line, moved by another": "a/b/ a/b/P/ !P/a/b/c/ a/b/c/",
    "its line, removed by another": "a/b/ a/P/ !a/ !c/a/ c/a/b/",
    "a line that another put back": "a/b/c/d/ a/P/ !a/P/c/ a/b/c/d/",
    "a line that it moved": "a/b/c/ b/c/a/ !b/c/a/d/ a/b/c/d/",
    "a line that it moved, removed by another": "a/b/c/ b/c/a/ !b/c/ b/c/",
    "the same line from another": "a/ a/ok/ !a/ok/b/ok/ a/b/ok/",
    "a reworded heading": "#_A/a/ #_P/a/ !#_P/a/b/ #_A/a/b/",
    "a heading under the title": "#_A/a/ #_A/a/##_P/ !#_A/a/##_P/b/ #_A/a/b/",
    "a heading above an earlier line": "#_A/ #_A/P/ !#_A/P/b/ #_A/#_P/b/ #_A/b/",
    "a new entry like a removed one": "a/ok/b/ok/ a/ok/ !a/ok/c/ok/ a/ok/b/ok/c/ok/",
    "a log that another rotated": "a/ok/ a/ok/P/ok/ !P/ok/c/ok/ c/ok/",
    "a log that it rotated": "a/ok/b/ok/ b/ok/P/ok/ !b/ok/ a/ok/b/ok/",
    "an entry before its own": "§/a/ §/a/§/P/ !§/a/§/b/§/P/ §/a/§/b/",
    "a line that another put back elsewhere": "a/b/c/ b/c/ !b/c/a/ b/c/a/",
    "an entry that another put back elsewhere": "a/ok/b/ok/ b/ok/ !b/ok/a/ok/ b/ok/a/ok/",
    "an entry that it replaced": "a/ok/b/ok/ P/ok/b/ok/ !b/ok/c/ok/ a/ok/b/ok/c/ok/",
    "beside a replaced entry": "-/a/-/b/-/c/ -/a/-/c/ !-/d/-/c/ -/b/-/d/-/c/",
    "either of two equal lines moved": "a/x/b/c/ x/a/x/b/c/ !a/b/c/x/ a/b/c/x/",
}
IN_DOUBT = {
    "its line, reworded": "a/ a/P/ !a/Q/",
    "and reworded again": "a/ a/P/ !a/Q/ !a/R/",
    "its line, moved and reworded": "a/b/ a/b/send_keys/ !DONE_send_keys/a/b/",
    "its line, wiped and restored": "a/ a/P/ ! !b/ !a/P/b/",
    "an append that ran on": "a/ a/P !a/Pjazz/",
    "under its heading": "#_Do/a/ #_Do/a/#_Never/ !#_Do/a/#_Never/b/",
    "after a section that it removed": "#_Do/a/#_Never/b/ #_Do/a/ !#_Do/a/c/",
}


@pytest.fixture(params=["LF", "CRLF", "BOM"])
def encode(request):
    newline = b"\r\n" if request.param == "CRLF" else b"\n"
    start = BOM_UTF8 if request.param == "BOM" else b""
    return lambda text: start + text.replace("_", " ").encode().replace(b"/", newline)


def follow(versions, encode):
    text = TakeBack(encode(versions[0]))
    for version in versions[1:]:
        text.follow(encode(version.lstrip("!")), not version.startswith("!"))
    return text


@pytest.mark.parametrize("name", TAKEN_BACK)
def test_only_the_writers_changes_go_and_only_once(name, encode):
    *versions, result = TAKEN_BACK[name].split(" ")
    text = follow(versions, encode)
    assert text.result() == encode(result)
    text.follow(encode(result), by_writer=False)
    text.follow(encode("new/" + result), by_writer=False)
    assert text.result() == encode("new/" + result)


@pytest.mark.parametrize("name", IN_DOUBT)
def test_doubt(name, encode):
    with pytest.raises(Doubt, match=r"^line \d "):
        follow(IN_DOUBT[name].split(" "), encode).result()


def test_a_doubt_ends_when_its_line_is_removed(encode):
    assert follow(["a/b/", "a/P/", "!a/Q/", "!a/"], encode).result() == encode("a/b/")


@pytest.mark.parametrize("seed", range(3))
def test_distinct_lines_stay_exactly_if_others_wrote_and_kept_them(seed):
    rng = random.Random(seed)
    for _ in range(200):
        lines = [b"s%d\n" % number for number in range(rng.randint(0, 5))]
        text, wanted, versions = TakeBack(b"".join(lines)), set(lines), [list(lines)]
        for number in range(8):
            by_writer, at = rng.random() < 0.5, rng.randint(0, len(lines))
            if rng.random() < 0.6:
                lines.insert(at, line := b"n%d\n" % number)
                wanted |= set() if by_writer else {line}
            else:
                wanted -= set() if by_writer else set(lines[at : at + 2])
                del lines[at : at + 2]
            text.follow(b"".join(lines), by_writer)
            versions.append(list(lines))
        result = text.result().splitlines(keepends=True)
        assert sorted(result) == sorted(wanted), versions
        for version in versions:
            assert [x for x in result if x in version] == [x for x in version if x in result]


@pytest.mark.parametrize(
    "text",
    [
        "a/b/c/ b/c/ !b/c/a/d/",
        "a/ok/b/no/ b/no/P/ok/ !b/no/",
        "a/no/b/ok/ P/no/b/ok/ !P/no/a/no/b/ok/",
    ],
)
def test_a_line_that_may_belong_elsewhere_is_in_doubt(text, encode):
    with pytest.raises(Doubt, match=r"twice|which entry"):
        follow(text.split(" "), encode).result()


@pytest.mark.parametrize("form", logs.FORMS)
def test_logs_whose_entries_share_lines(form):
    assert logs.verdicts(form, "appends", 50) == {"right": 50}
    found = logs.verdicts(form, "moves", 200)
    assert found["wrong"] == 0
    assert found["right"] > 150


@pytest.mark.parametrize("form", ["{}/ok", "## {}/ok/", "---/{}", "/## Entry/{}/ok"])
@pytest.mark.parametrize("later", ["bcd", "cab", "acb", "dabc", "ac"])
def test_a_line_that_repeats_stays_with_its_entry(form, later):
    def lines(names):
        return [(name, line.encode()) for name in names for line in form.format(name).split("/")]

    old, new = lines("abc"), lines(later)
    found = origins([text for _, text in old], [text for _, text in new])
    assert {j: old[i] for j, i in found.items()} == {j: x for j, x in enumerate(new) if x in old}
