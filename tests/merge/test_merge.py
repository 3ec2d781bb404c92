"""The rules of docs/merging.md, by example. In a text here, `/` ends a line."""

from codecs import BOM_UTF8

import pytest

from agent_memory_fuse.merge.three_way import can_merge, merge

# base, ours, theirs, result
MERGES = {
    "different lines": ("a/b/c/", "A/b/c/", "a/b/C/", "A/b/C/"),
    "adjacent lines": ("a/b/", "A/b/", "a/B/", "A/B/"),
    "adjacent paragraphs": ("a//b/", "A//b/", "a//B/", "A//B/"),
    "adjacent deletions": ("a/b/c/", "b/c/", "a/c/", "c/"),
    "the same change": ("a/b/c/", "A/b/C/", "A/b/c/", "A/b/C/"),
    "the same deletion": ("a/b/c/", "b/C/", "b/c/", "b/C/"),
    "insertions at one place": ("a/z/", "a/o/z/", "a/t/z/", "a/t/o/z/"),
    "insertions at the end": ("- a/", "- a/- o/", "- a/- t/", "- a/- t/- o/"),
    "into an empty file": ("", "- o/", "- t/", "- t/- o/"),
    "shared lines once": ("", "- o/- s/", "- t/- s/- u/", "- t/- o/- s/- u/"),
    "a log that begins alike": ("a/", "a/s/o/", "a/s/t/", "a/s/t/o/"),
    "records that end alike": ("a/", "a//o/ok/", "a//t/ok/", "a//t/ok//o/ok/"),
    "rows of a table": ("|h|/|-|/", "|h|/|-|/|o|/", "|h|/|-|/|t|/", "|h|/|-|/|t|/|o|/"),
    "both begin one table": ("", "|h|/|-|/|o|/", "|h|/|-|/|t|/", "|h|/|-|/|t|/|o|/"),
    "tables, each whole": ("a/", "a//|o|/|-|/", "a//|t|/|-|/", "a//|t|/|-|//|o|/|-|/"),
    "one insertion holds the other": ("a/", "a/x/y/z/", "a/y/", "a/x/y/z/"),
    "sections, each whole": ("a/", "a//# O/x/", "a//# T/x/", "a//# T/x//# O/x/"),
    "leading parts before sections": ("a/", "a/o//# O/", "a/t//# T/", "a/t/o//# T//# O/"),
    "one section holds the other": ("", "# N/x/y/", "# N/x/", "# N/x/y/"),
    "both begin one list": ("", "# N//- o/", "# N//- t/", "# N//- t/- o/"),
    "two records": ("", "# R/- o/- ok/", "# R/- t/- ok/", "# R/- t/- ok/# R/- o/- ok/"),
    "no last line end": ("a", "a/o", "a/t", "a/t/o"),
    "a last line end from one side": ("a", "a/o/", "a/t", "a/t/o/"),
    "no last line end, and that line changed": ("a", "a/o", "A", "A/o"),
    "before a replaced range": ("a/b/", "a/o/b/", "a/B/", "a/o/B/"),
    "after a replaced range": ("a/b/", "a/o/b/", "A/b/", "A/o/b/"),
    "before a deleted range": ("a/b/c/", "a/o/b/c/", "a/c/", "a/o/c/"),
    "after a deleted range": ("a/b/c/", "a/b/o/c/", "a/c/", "a/o/c/"),
    "after a deleted last line": ("a/b/c/", "a/", "a/b/c/t/", "a/t/"),
    "after a deleted first item": ("h//- a/- b/", "h//- o/- a/- b/", "h//- b/", "h//- o/- b/"),
    "paragraphs at one place": ("a//z/", "a//o//z/", "a//t//z/", "a//t//o//z/"),
    "paragraphs at the end": ("a/", "a//o/", "a//t/", "a//t//o/"),
    "a run that one side touches": ("x/x/m/a/", "x/m/a/", "x/x/m/A/", "x/m/A/"),
    "an item and a section": (
        "## A/- a/",
        "## A/- a/- a2/",
        "## A/- a//## B/- b/",
        "## A/- a/- a2//## B/- b/",
    ),
    "one line under two headings": (
        "## Al/- a/",
        "## Al/- a/- done/",
        "## Al/- a//## Bo/- done/",
        "## Al/- a/- done//## Bo/- done/",
    ),
    "a subsection and a section": ("## A/", "## A/### O/", "## A/## T/", "## A/### O/## T/"),
    "a reworded heading": ("# A/- a/", "# A/- a/- o/", "# B/- a/", "# B/- a/- o/"),
    "before a deleted section": ("# A/a//# B/b/", "# A/a/o//# B/b/", "# A/a/", "# A/a/o/"),
    "an underlined heading": ("- a/", "- a//- o/", "- a//B/===/", "- a//- o//B/===/"),
    "a label": ("Do:/- a/", "Do:/- a/- o/", "Do:/- a//No:/- t/", "Do:/- a/- o//No:/- t/"),
    "the top of a list": ("# A//- a/", "# A//- o/- a/", "# A//- t/- a/", "# A//- t/- o/- a/"),
    "under a ticked item": ("- [ ] a/", "- [ ] a/  - o/", "- [x] a/", "- [x] a/  - o/"),
    "a sub-item and an item": ("- a/", "- a/  - o/", "- a/- t/", "- a/  - o/- t/"),
    "a continuation and an item": ("- a/", "- a/  more/", "- a/- t/", "- a/  more/- t/"),
    "an unindented continuation": ("- a/", "- a/more/", "- a/- t/", "- a/more/- t/"),
    "equal sub-items": (
        "- a/  - ok/",
        "- a/  - ok/- o/  - ok/",
        "- a/  - ok/- t/  - ok/",
        "- a/  - ok/- t/  - ok/- o/  - ok/",
    ),
    "code blocks, each whole": (
        "```/a/```/",
        "```/a/```/```/# c/o/```/",
        "```/a/```/```/# c/t/```/",
        "```/a/```/```/# c/t/```/```/# c/o/```/",
    ),
    "a comment in code is no heading": (
        "```/# a/x/```/- a/",
        "```/# a/x/```/- a/- o/",
        "```/x/```/- a/",
        "```/x/```/- a/- o/",
    ),
    "entries after rules": ("a/", "a//***/o/", "a//***/t/", "a//***/t//***/o/"),
    "fields of front matter": (
        "---/tags:/- a/---/",
        "---/tags:/- a/- o/---/",
        "---/tags:/- a/also:/- t/---/",
        "---/tags:/- a/- o/also:/- t/---/",
    ),
    "two front matters": ("", "---/o: 1/---/", "---/t: 1/---/", "---/t: 1/o: 1/---/"),
    "front matter stays first": ("- a/", "---/k: v/---/- a/", "- t/- a/", "---/k: v/---/- t/- a/"),
    "beside a line that moves far": ("a/b/c/d/", "a/o/b/c/d/", "b/c/d/a/", "o/b/c/d/a/"),
    "right after a reworded heading": ("# A/a/", "# A/o/a/", "# B/a/", "# B/o/a/"),
    "before a reworded heading": (
        "# A/# B/b/",
        "# A/o/# C/b/",
        "# A/# T/# B/b/",
        "# A/o/# T/# C/b/",
    ),
    "a changed line, then a new section": ("# A/a/", "# A/a/o/", "# A/A/# B/", "# A/A/o/# B/"),
    "both tick an item and add one": (
        "- [ ] a/",
        "- [x] a/- [ ] o/",
        "- [x] a/- [ ] t/",
        "- [x] a/- [ ] t/- [ ] o/",
    ),
    "between ticked items": (
        "- [ ] a/- [ ] b/",
        "- [ ] a/- o/- [ ] b/",
        "- [x] a/- [x] b/",
        "- [x] a/- o/- [x] b/",
    ),
    "a line deleted, and its heading": ("# A/a/# B/b/c/", "# A/a/b/c/", "# A/a/# B/b/", "# A/a/b/"),
    "within sections that trade places": (
        "# A/a//# B/b",
        "# A/a/o//# B/B",
        "# B/b//# A/a",
        "# B/B//# A/a/o/",
    ),
    "under items that are sorted": (
        "- c/- a/- b/",
        "- c/  - o/- a/- b/",
        "- a/- b/- c/",
        "- a/- b/- c/  - o/",
    ),
    "a move and a change elsewhere": ("a/b/c/d/", "b/c/a/d/", "a/b/c/D/", "b/c/a/D/"),
}

CONFLICTS = {
    "one line, two ways": ("port 8080/", "port 9080/", "port 8081/"),
    "overlapping ranges": ("a/b/c/", "X/c/", "a/Y/"),
    "overlapping deletions": ("a/b/c/d/", "c/d/", "a/d/"),
    "between deleted items": ("- a/- b/- c/", "- a/- o/- b/- c/", "- c/"),
    "both delete some of the same items": ("- a/- b/- c/- d/", "- c/- d/", "- a/- d/"),
    "an item deleted, and its section": ("# A/# B/- b/- c/", "# A/# B/- c/", "# A/"),
    "changed and deleted": ("a/b/", "a/B/", "a/"),
    "inside a deleted range": ("a/b/c/", "a/o/b/c/", "c/"),
    "inside a replaced range": ("a/b/c/", "a/o/b/c/", "X/c/"),
    "into a deleted section": (
        "## Do/- a//## Never/- b/",
        "## Do/- a//## Never/- b/- push to main/",
        "## Do/- a/",
    ),
    "under a removed heading": ("# A/a/# B/b/c/", "# A/a/# B/b/c/o/", "# A/a/b/c/"),
    "below a removed heading": ("# A/# B/## C/c/", "# A/# B/## C/c/o/", "# A/## C/c/"),
    "under an added heading": ("# A/a/b/", "# A/a/b/o/", "# A/a/# B/b/"),
    "right after a replaced heading": ("# Do/a/", "# Do/o/a/", "# Never/b/"),
    "the same line at an edge": ("- a/", "- a/- new/", "- A/- new/"),
    "the same line in two places": ("- a/", "- a/- new/", "- new/- a/"),
    "the same lines in another order": ("a/", "a/x/y/", "a/y/x/"),
    "both shorten a run": ("x/x/x/m/a/", "x/x/m/a/", "x/x/m/A/"),
    "both lengthen a run": ("x/m/a/", "x/x/m/a/", "x/x/m/A/"),
    "into a run that the other shortens": ("x/x/", "x/o/x/", "x/"),
    "moved and deleted": ("a/b/c/", "b/c/a/", "b/c/"),
    "moved and changed": ("a/b/c/", "b/c/a/", "A/b/c/"),
    "removed, and put under a new heading": ("# A/a/b/c/", "# A/a/# B/b/c/", "# A/a/b/"),
    "a section deleted, and its lines rescued": ("# A/a/# B/b/c/", "# A/a/b/c/", "# A/a/"),
    "moved, and left without its heading": ("# A/a/z/# B/b/c/", "# A/a/z/b/c/", "c/# A/a/z/# B/b/"),
    "moved and reworded, and deleted": ("- a/- b/- c/", "- b/- c/- A/", "- b/- c/"),
    "moved to another section and ticked, and deleted": (
        "# Todo/- [ ] a/- [ ] b/# Done/",
        "# Todo/- [ ] b/# Done/- [x] a/",
        "# Todo/- [ ] b/# Done/",
    ),
    "reworded as its heading goes, and deleted": ("# A/a/# B/b/", "# A/a/B/", "# A/a/"),
    "between sections, as the shorter moves and is reworded": (
        "# A/a/b/c/# D/d/",
        "# A/a/b/c/# O/o/# D/d/",
        "# E/d/# A/a/b/c/",
    ),
    "between sections, as the longer moves and is reworded": (
        "# A/a/b/c/# D/d/",
        "# A/a/b/c/# O/o/# D/d/",
        "# D/d/# E/a/b/c/",
    ),
    "a paragraph continued, and swapped": ("a//b/", "a//b/o/", "b//a/"),
    "reordered in two ways": ("- a/- b/- c/", "- b/- a/- c/", "- a/- c/- b/"),
    "ticked, and deleted": ("- [ ] a/- [ ] b/", "- [x] a/- [x] b/", "- [ ] a/"),
    "between lines that are swapped": ("1/2/3/", "1/2/o/3/", "1/3/2/"),
    "a section that only looks reworded": ("# A/a/ok/", "# A/a/ok/o/", "# B/b/ok/"),
    "a new section that takes lines over": ("# A/a/b/", "# A/a/b/o/", "# B/t/a/b/"),
    "moved to where the other adds its like": ("x/a/b/c/", "x/a/b/c/x/", "a/b/c/x/"),
    "the same, under a reworded heading": ("# A/x/a/b/c/", "# B/a/b/c/x/", "# A/x/a/b/c/t/x/"),
    "the same, from another section": ("# A/x/# B/b/", "# A/# B/b/x/", "# A/x/# B/b/t/x/"),
    "moved to two places": ("a/b/c/d/e/", "b/c/a/d/e/", "b/c/d/e/a/"),
    "a sub-item of a deleted item": ("- a/- b/", "- a/- b/  - o/", "- a/"),
    "a sub-item of a replaced item": ("- Al/", "- Al/  - o/", "- Bo/"),
    "into what became code": ("a/b/", "a/o/b/", "```/a/b/```/"),
    "after a fence left open": ("a/b/", "a/b/o/", "```/a/b/"),
    "a row of a deleted table": ("a//|h|/|-|/|r|/", "a//|h|/|-|/|r|/|o|/", "a/"),
    "a row, and a column": ("|h|/|-|/|r|/", "|h|/|-|/|r|/|o|/", "|h|i|/|-|-|/|r|s|/"),
    "like tables about two things": ("", "O//|h|/|-|/|o|/", "T//|h|/|-|/|t|/"),
    "entries of a log that end alike": ("a/", "a/o/ok/", "a/t/ok/"),
    "records that differ in the middle": ("a/", "a//Entry/o/ok/", "a//Entry/t/ok/"),
    "entries beside a separator": ("a/§/", "a/§/o/§/", "a/§/t/§/"),
    "entries that begin alike": ("a/", "a/§/Monday/o/", "a/§/Monday/t/"),
    "a first separator that is an underline too": ("a/", "a/---/o/", "a/---/t/"),
    "two pieces of code": ("```/a/```/", "```/a/o/end/```/", "```/a/t/end/```/"),
    "one field, two values": ("---/a: 1/---/", "---/a: 1/b: 2/---/", "---/a: 1/b: 3/---/"),
}


@pytest.fixture(params=["LF", "CRLF", "BOM"])
def encode(request):
    newline = b"\r\n" if request.param == "CRLF" else b"\n"
    start = BOM_UTF8 if request.param == "BOM" else b""
    return lambda text: start + text.encode().replace(b"/", newline)


@pytest.mark.parametrize("name", MERGES)
def test_merges(name, encode):
    base, ours, theirs, result = map(encode, MERGES[name])
    assert merge(base, ours, theirs) == result
    assert merge(base, theirs, ours) is not None


@pytest.mark.parametrize("name", CONFLICTS)
def test_conflicts(name, encode):
    base, ours, theirs = map(encode, CONFLICTS[name])
    assert merge(base, ours, theirs) is None
    assert merge(base, theirs, ours) is None


SEPARATORS = ["§", "%%", "***", "* * *", "···", "———", "🔹", "<hr>", "<!-- entry -->", "== next =="]


@pytest.mark.parametrize("separator", [*SEPARATORS, "---", "===", "NEXT", "[entry]"])
@pytest.mark.parametrize(
    "texts",
    [
        ("z/a/§/b/", "z/a/§/b/§/o/", "z/a/§/b/§/t/", "z/a/§/b/§/t/§/o/"),
        ("z/a/§/b", "z/a/§/b/§/o", "z/a/§/b/§/t", "z/a/§/b/§/t/§/o"),
        ("z/a/§/b/", "z/o/p/§/a/§/b/", "z/t/u/§/a/§/b/", "z/t/u/§/o/p/§/a/§/b/"),
        ("z/a/§/b/", "z/a/§/b/§/s/§/o/", "z/a/§/b/§/s/§/t/", "z/a/§/b/§/s/§/t/§/o/"),
        ("z/a/§/b/", "z/a/§/b/§/s/", "z/a/§/b/§/t/§/s/", "z/a/§/b/§/t/§/s/"),
        ("a//§//b/", "a//§//b//§//o/", "a//§//b//§//t/", "a//§//b//§//t//§//o/"),
    ],
)
def test_a_separator_belongs_to_its_entry(texts, separator, encode):
    base, ours, theirs, result = (encode(text.replace("§", separator)) for text in texts)
    assert merge(base, ours, theirs) == result


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("mark", ["", "- "])
def test_the_first_separator_is_known_by_its_spelling(separator, mark, encode):
    def entries(names):
        return encode(f"/{separator}/".join(mark + name for name in names) + "/")

    assert merge(entries("a"), entries("ao"), entries("at")) == entries("ato")
    assert merge(entries("a"), entries("oa"), entries("at")) == entries("oat")


@pytest.mark.parametrize("mark", "-*+|")
def test_a_lone_mark_is_a_separator_too(mark):
    base, ours, theirs, both = (
        f"\n{mark}\n".join(n).encode() + b"\n" for n in ("ab", "abo", "abt", "abto")
    )
    assert merge(base, ours, theirs) == both


@pytest.mark.parametrize("inside", ["\r", "\v", "\f", "\x85", "\u2028"])
def test_a_line_ends_only_at_a_newline(inside):
    assert merge(*(f"{a}{inside}{b}\n".encode() for a, b in ("ab", "Ab", "aB"))) is None


def test_converting_line_ends_is_no_edit_of_the_lines():
    assert merge(b"a\r\nb\r\n", b"a\nb\no\n", b"A\r\nb\r\n") == b"A\r\nb\no\n"


def test_a_bom_that_one_side_adds_or_drops_is_no_edit_of_the_first_line():
    assert merge(b"a\n", BOM_UTF8 + b"a\n", b"t\na\n") == BOM_UTF8 + b"t\na\n"
    assert merge(BOM_UTF8 + b"a\n", b"a\n", BOM_UTF8 + b"A\n") == b"A\n"


def test_writers_that_push_the_bom_down_merge():
    base = BOM_UTF8 + b"- a\n"
    assert merge(base, b"- o\n" + base, b"- t\n" + base) == b"- t\n- o\n" + base


def test_only_markdown_and_text_files_can_merge():
    assert all(map(can_merge, ["/a.md", "/d/a.txt", "/README.MD"]))
    assert not any(map(can_merge, ["/a.json", "/a.md.tmp", "/d.md/a", "/md"]))
