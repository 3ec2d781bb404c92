"""Each story is sound as it stands, and gives a finding once a fault is planted in it."""

import pytest

from tests.storm import checker
from tests.storm.journal import (
    DISAGREED,
    GARBLED,
    Entry,
    Event,
    Version,
    digest,
    has_sound_lines,
    line_of,
    peeled,
)

A, B = "shared/a.json", "shared/b.json"
NOTE, LOG = "notes/a.md", "logs/a.md"
OLD, NEW = "projects-m0/1", "projects-m0/2"


def text(tokens):
    return "".join(map(line_of, tokens.split()))


def did(time, kind, path, detail="", error=None, *, mount="m0", seconds=1):
    """From half a second before `time`."""
    return Entry(mount, kind, path, detail, time - 0.5, time - 0.5 + seconds, error)


def stored(time, path, tokens, *, item="one", by="m0"):
    return Version(item, path, tokens and text(tokens), by, time)


def saw(time, path, content):
    error = None if has_sound_lines(content) else GARBLED
    return did(time, "read", path, peeled(content, "m0"), error)


def findings(story, unanswered=()):
    journal, history, events = (
        [part for part in story if type(part) is kind] for kind in (Entry, Version, Event)
    )
    history.sort(key=lambda version: version.time)
    found = checker.Checker(journal, history, events, unanswered).findings
    return {name for name, cases in found.items() if cases}


def begun(path):
    return [did(0, "append", path, "a"), stored(0, path, "a")]


OVERLAP = [*begun(A), did(10, "overwrite", A, "x+"), did(10.1, "overwrite", A, "y+")]
BOTH = [stored(10, A, "x+"), stored(10.1, A, "y+")]
ONTO = [*begun(A), did(2, "create", B, "b+"), stored(2, B, "b+", item="two")]
ONTO += [did(10, "replace", A, B)]
COPY, DELETION = stored(10, B, "a", item="two"), stored(10.2, A, None)
MOVE = [*begun(f"{OLD}/f.md"), did(10, "move", OLD, NEW)]
MOVED = stored(10, f"{NEW}/f.md", "a")
MOVE_AND_APPEND = [*MOVE, MOVED, did(10.2, "append", f"{OLD}/f.md", "b")]
EDITS = [*begun(NOTE), did(10, "edit", NOTE, "b"), did(10, "edit-save", NOTE, "c", mount="m2")]
EDITS += [stored(10, NOTE, "a b")]
MERGED = stored(10.1, NOTE, "a b c", by="m2")
REMOVAL = [*EDITS, MERGED, did(20, "edit", NOTE, "-b")]
HELD = [*begun(LOG), did(10, "log", LOG, "b")]
OPEN_LOG = [*begun(LOG), did(5, "append", LOG, "c", mount="m2"), stored(5, LOG, "a c", by="m2")]
OPEN_LOG += [
    did(10, "log", LOG, "m0-b"),
    did(12, "close", LOG, "m0-b"),
    stored(12, LOG, "a c m0-b"),
]
CUT_CLOSE = did(100, "close", LOG, "b", "ENOTCONN")
CHANGED = [*begun(A), did(10, "save", A, "b+", mount="m2"), stored(10, A, "b+", by="m2")]

STORIES = {  # name: what is so in both, the sound ending, the faulty one, and its finding
    "an append is lost": (
        [*begun(A), did(10, "append", A, "b")],
        [stored(10, A, "a b")],
        [],
        checker.LOST,
    ),
    "an append drops a line": (
        [*begun(A), did(10, "append", A, "b")],
        [stored(10, A, "a b")],
        [stored(10, A, "b")],
        checker.LOST,
    ),
    "an unlink is lost": ([*begun(A), did(10, "unlink", A)], [DELETION], [], checker.LOST),
    "a file is deleted unasked": ([*begun(A), DELETION], [did(10, "unlink", A)], [], checker.STRAY),
    "a refused save is stored": (
        [*begun(A), did(10, "save", A, "b+", "ESTALE")],
        [],
        [stored(10, A, "b+")],
        checker.REFUSED,
    ),
    "an overlapping writer is lost": (OVERLAP, BOTH, BOTH[1:], checker.LOST),
    "overlapping writers store nothing": (
        [*OVERLAP, *BOTH],
        [],
        [stored(10.2, A, "")],
        checker.BLENDED,
    ),
    "overlapping writers blend": (
        [*OVERLAP, *BOTH],
        [],
        [stored(10.2, A, "x+ y+")],
        checker.BLENDED,
    ),
    "a text is cut short": (
        [*OVERLAP, *BOTH],
        [],
        [BOTH[1]._replace(content=text("y+")[:-3], time=10.2)],
        checker.BLENDED,
    ),
    "a rename onto a file only deletes": (ONTO, [COPY, DELETION], [DELETION], checker.LOST),
    "a rename onto a file only copies": (ONTO, [COPY, DELETION], [COPY], checker.LOST),
    "a rename onto a file copies twice": (
        [*ONTO, COPY, DELETION],
        [],
        [COPY._replace(time=10.1)],
        checker.TWICE,
    ),
    "a rename onto a file deletes a late append": (
        [*ONTO, COPY, DELETION, did(10, "append", A, "c", mount="m2"), stored(10.1, A, "a c")],
        [stored(10.15, B, "a c", item="two")],
        [],
        checker.LOST,
    ),
    "a move leaves a file behind": (MOVE, [MOVED], [], checker.SPLIT),
    "a move nests the folder": (MOVE, [MOVED], [stored(10, f"{NEW}/1/f.md", "a")], checker.SPLIT),
    "a move splits a log": (
        MOVE_AND_APPEND,
        [stored(10.3, f"{NEW}/f.md", "a b")],
        [stored(10.3, f"{OLD}/f.md", "b", item="two")],
        checker.SPLIT,
    ),
    "a move that fails drops a file": (
        [*begun(f"{OLD}/f.md"), did(10, "move", OLD, NEW, "EAGAIN")],
        [],
        [stored(10, f"{OLD}/f.md", None)],
        checker.STRAY,
    ),
    "an edit loses a line": (EDITS, [MERGED], [stored(10.1, NOTE, "a c")], checker.LOST),
    "an edit doubles a line": (EDITS, [MERGED], [stored(10.1, NOTE, "a b b c")], checker.TWICE),
    "a removal is lost": (REMOVAL, [stored(20, NOTE, "a c")], [], checker.LOST),
    "a removed line returns": (
        [*REMOVAL, stored(20, NOTE, "a c"), did(21, "edit", NOTE, "d")],
        [stored(21, NOTE, "a c d")],
        [stored(21, NOTE, "a b c d")],
        checker.RETURNED,
    ),
    "a log waits for its close": (
        [*HELD, did(100, "close", LOG, "b")],
        [stored(11.5, LOG, "a b")],
        [stored(100, LOG, "a b")],
        checker.HELD_BACK,
    ),
    "a kill takes an old line of a log": (
        [*HELD, CUT_CLOSE],
        [Event("SIGKILL", "m0", 11, 12)],
        [Event("SIGKILL", "m0", 90, 91)],
        checker.HELD_BACK,
    ),
    "a SIGTERM drops a line of a log": (
        [*HELD, CUT_CLOSE, Event("SIGTERM", "m0", 11, 12)],
        [stored(11.1, LOG, "a b")],
        [],
        checker.LOST,
    ),
    "half a line of a log is stored": (
        [*HELD, stored(11, LOG, "a b")],
        [],
        [Version("one", LOG, text("a b") + "- c", "m0", 12)],
        checker.BLENDED,
    ),
    "writes are refused with no SIGTERM": (
        [did(10, "save", A, "b+", "EROFS")],
        [Event("SIGTERM", "m0", 10, 11)],
        [Event("SIGTERM", "m1", 10, 11)],
        checker.WRONG,
    ),
    "a line written in an outage never arrives": (
        [*HELD, Event("outage", None, 9, 54), did(60, "close", LOG, "b")],
        [stored(55, LOG, "a b")],
        [],
        checker.LOST,
    ),
    "a read outlasts an outage": (
        [Event("outage", None, 9, 54)],
        [did(10, "read", "m0-0/a.md", error="EAGAIN", seconds=30)],
        [did(10, "read", "m0-0/a.md", error="EAGAIN", seconds=45)],
        checker.LATE,
    ),
    "an open contradicts a stat": (
        [*CHANGED, did(10, "stat-read", A, error=DISAGREED)],
        [did(10, "overwrite", A, "c+", "ESTALE")],
        [],
        checker.MISMATCH,
    ),
    "a read is cut to the size of a stat": (
        CHANGED,
        [did(11, "stat-read", A, digest(text("b+")))],
        [did(11, "stat-read", A, digest(text("b+")[: len(text("a"))]))],
        checker.TORN,
    ),
    "a reader of an open log misses another mount's line": (
        OPEN_LOG,
        [saw(10, LOG, text("a c m0-b")[:-2])],
        [saw(10, LOG, text("a m0-b"))],
        checker.STALE,
    ),
    "a reader of an open log sees a line twice": (
        OPEN_LOG,
        [saw(10, LOG, text("a c m0-b"))],
        [saw(12, LOG, text("a c m0-b m0-b"))],
        checker.TORN,
    ),
    "an editor reads an unsaved edit": (
        [*begun(NOTE), stored(11, NOTE, "a m0-b"), saw(10, NOTE, text("a m0-b"))],
        [did(10, "append", NOTE, "m0-b", seconds=2)],
        [did(10, "edit", NOTE, "m0-b", seconds=2)],
        checker.TORN,
    ),
    "a caller with no PID reads old text": (
        CHANGED,
        [did(11, "read", A, digest(text("a")), mount="m1")],
        [did(12, "read", A, digest(text("a")), mount="m1")],
        checker.STALE,
    ),
    "a caller with no PID saves to nowhere": (
        [*CHANGED, did(12, "overwrite", A, "c+", mount="m1")],
        [stored(12, A, "c+", by="m1")],
        [],
        checker.LOST,
    ),
}


@pytest.mark.parametrize("name", STORIES)
def test_the_checker_catches_a_planted_fault(name):
    story, sound, faulty, finding = STORIES[name]
    assert findings([*story, *sound]) == set()
    assert finding in findings([*story, *faulty])


@pytest.mark.parametrize(
    ("copies", "unanswered", "expected"),
    [
        (1, ["a"], {checker.RECREATED}),
        (1, ["b"], {checker.TWICE}),
        (2, ["a"], {checker.RECREATED, checker.TWICE}),
    ],
)
def test_a_repeated_creation_counts_apart_only_after_a_lost_reply_and_a_delete(
    copies, unanswered, expected
):
    again = [stored(12, A, "a", item="two")] * copies
    assert findings([*begun(A), did(10, "unlink", A), DELETION, *again], unanswered) == expected
