"""The body of a unified diff, as `patch` reads it."""

import io
from collections.abc import Iterator

from agent_memory_fuse.merge.line_diff import common_lines, stretches_between

_CONTEXT = 3


def hunks(old: bytes, new: bytes) -> Iterator[bytes]:
    # Unlike splitlines, readlines ends a line only where `patch` does.
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    pairs = common_lines(before, after, approximate=True)
    groups: list[list[tuple[slice, slice]]] = []
    for removed, added in stretches_between(pairs, len(before), len(after)):
        if not groups or removed.start - groups[-1][-1][0].stop > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append((removed, added))
    for group in groups:
        yield from _hunk(before, after, group)


def _hunk(
    before: list[bytes], after: list[bytes], changes: list[tuple[slice, slice]]
) -> Iterator[bytes]:
    first, last = changes[0], changes[-1]
    lead, trail = min(_CONTEXT, first[0].start), min(_CONTEXT, len(before) - last[0].stop)
    ranges = (_range(first[side].start - lead, last[side].stop + trail) for side in (0, 1))
    yield b"@@ -%b +%b @@\n" % tuple(ranges)
    position = first[0].start - lead
    for removed, added in changes:
        yield from _marked(b" ", before[position : removed.start])
        yield from _marked(b"-", before[removed])
        yield from _marked(b"+", after[added])
        position = removed.stop
    yield from _marked(b" ", before[position : position + trail])


def _range(start: int, stop: int) -> bytes:
    length = stop - start
    first = start + 1 if length else start  # an empty range is named by the line before it
    return b"%d" % first if length == 1 else b"%d,%d" % (first, length)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        ending = b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n"
        yield mark + line + ending
