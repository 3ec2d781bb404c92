"""Merging two edits of one text, by the rules in docs/merging.md. In doubt, it is a conflict."""

from codecs import BOM_UTF8
from itertools import product

from agent_memory_fuse.merge.checks import check_counts, check_moves, check_places
from agent_memory_fuse.merge.combine import combine
from agent_memory_fuse.merge.edits import readings
from agent_memory_fuse.merge.line_diff import TooTangled
from agent_memory_fuse.merge.merged import Conflict, changed_one
from agent_memory_fuse.merge.outline import parse
from agent_memory_fuse.merge.render import render
from agent_memory_fuse.merge.reorder import adopt_order

# Bounds on time and memory. A text of 100 KiB is within the first two.
MAX_SIZE = 4 * 1024 * 1024
MAX_LINES = 110_000
# Lines with text in the three versions together, times the ways in which the edits can be read.
MAX_WORK = 60_000


def can_merge(path: str) -> bool:
    """Only prose does: two valid JSON or code files can merge into an invalid one."""
    return path.lower().endswith((".md", ".txt"))


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """The text with both sides' changes to `base`, or None for a conflict.

    It may compute for a second, so call it in a worker thread. It lets other threads run.
    """
    if ours == base or theirs in (base, ours):
        return changed_one(base, ours, theirs)
    texts = base, ours, theirs
    if any(len(text) > MAX_SIZE or text.count(b"\n") > MAX_LINES for text in texts):
        return None
    try:
        merged = _merge_lines(*(text.removeprefix(BOM_UTF8) for text in texts))
    except (Conflict, TooTangled):
        return None
    has_bom = changed_one(*(text.startswith(BOM_UTF8) for text in texts))
    return BOM_UTF8 + merged if has_bom else merged


def _merge_lines(*texts: bytes) -> bytes:
    base, ours, theirs = map(parse, texts)
    work = len(base) + len(ours) + len(theirs)
    if work > MAX_WORK:
        raise Conflict("too many lines")
    adopt_order(ours, base, theirs)
    adopt_order(theirs, base, ours)
    # Where lines repeat, an edit can be read in several ways, and all must give the same text.
    ways = list(product(readings(base, ours), readings(base, theirs)))
    if work * len(ways) > MAX_WORK:
        raise Conflict("too many lines to try each reading")
    results = set()
    for our_edit, their_edit in ways:
        merged = combine(base, our_edit, their_edit)
        check_moves(merged, base, our_edit, their_edit)
        text = render(merged, base, ours, theirs)
        result = parse(text)
        check_places(merged, result, our_edit, their_edit)
        check_counts(result, base, ours, theirs)
        results.add(text)
    if len(results) > 1:
        raise Conflict("the result depends on how equal lines are aligned")
    return results.pop()
