"""Joining two edits line by line, for a save that can no longer be refused.

Nobody has asked for a merge, so it guesses nothing. Every line that either side adds is kept,
however alike they are, and no line with text may have been changed by both.
"""

import io
from typing import NamedTuple

from agent_memory_fuse.merge.line_diff import (
    common_ends,
    common_lines,
    common_start,
    stretches_between,
)
from agent_memory_fuse.model.data_texts import is_json, is_named_json, is_number


class _Hunk(NamedTuple):
    start: int
    stop: int
    lines: list[bytes]  # that take the place of those


def splice(
    path: str, base: bytes, ours: bytes, theirs: bytes, *, ours_first: bool = False
) -> bytes | None:
    """`theirs` with our edit of `base`, or None for a conflict."""
    old, our_lines, their_lines = _lines(base), _lines(ours), _lines(theirs)
    if not base.strip():  # both have begun the file, perhaps with one heading
        if is_number(ours):  # a count, which is no list
            return None
        old = our_lines[: common_start(our_lines, their_lines)]
    sides = (our_lines, their_lines) if ours_first else (their_lines, our_lines)
    hunks = (hunk for side in sides for hunk in _hunks(old, side))
    joined, done = [], 0
    for hunk in sorted(hunks, key=lambda hunk: hunk[:2]):
        if any(map(bytes.strip, old[hunk.start : done])):
            return None
        joined += old[done : hunk.start] + hunk.lines
        done = max(done, hunk.stop)
    joined += old[done:]
    text = b"".join(joined)
    # A last line with no newline stays so, unless it is the last no longer.
    half_lines = [side.rpartition(b"\n")[2] for side in (ours, theirs)]
    if any(half and joined[-1:] == [half + b"\n"] for half in half_lines):
        text = text[:-1]
    was_document = b"\n" in ours.strip() and is_json(ours)  # a single line may be one of many
    return text if (is_json(text) if was_document else is_sound(path, text)) else None


def is_sound(path: str, text: bytes) -> bool:
    """Two good edits can break JSON, as for want of a comma."""
    return is_json(text) or not is_named_json(path)


def _lines(text: bytes) -> list[bytes]:
    return [line.removesuffix(b"\n") + b"\n" for line in io.BytesIO(text)]


def _hunks(old: list[bytes], new: list[bytes]) -> list[_Hunk]:
    # The ends first, or a new entry's separator could be matched with an old one, and split it.
    start, end = common_ends(old, new)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    changed = stretches_between(common_lines(old, new, approximate=True), len(old), len(new))
    return [_Hunk(start + was.start, start + was.stop, new[now]) for was, now in changed]
