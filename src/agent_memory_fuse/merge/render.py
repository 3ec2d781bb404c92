"""Merged lines as bytes: each line as its writer wrote it, and the blank lines between them."""

from agent_memory_fuse.merge.merged import Merged, changed_one
from agent_memory_fuse.merge.outline import Line, LineKind


def render(merged: list[Merged], base: list[Line], ours: list[Line], theirs: list[Line]) -> bytes:
    spacing = _Spacing(base, ours, theirs)
    pieces: list[bytes] = []
    for line in merged:
        pieces += spacing.advance(line), _raw(line)
    pieces = [piece for piece in pieces if piece]
    ended = (piece for piece in pieces if piece.endswith(b"\n"))
    texts = (line.raw for text in (ours, theirs) for line in text if line.raw.endswith(b"\n"))
    newline = b"\r\n" if next(ended, next(texts, b"")).endswith(b"\r\n") else b"\n"
    # What was a last line may have no line end.
    whole = [piece if piece.endswith(b"\n") else piece + newline for piece in pieces[:-1]]
    return b"".join(whole + pieces[-1:])


def _raw(merged: Merged) -> bytes:
    base, ours, theirs = merged
    if base and ours and theirs:
        return changed_one(base.raw, ours.raw, theirs.raw)
    return merged.line.raw


class _Spacing:
    """Chooses the blank lines above each line of the result, in order."""

    def __init__(self, base: list[Line], ours: list[Line], theirs: list[Line]) -> None:
        self._base, self._ours, self._theirs = base, ours, theirs
        self._previous: Merged | None = None
        self._next_in_base = 0

    def advance(self, merged: Merged) -> bytes:
        gap = self._gap_above(merged)
        self._previous = merged
        if merged.base:
            self._next_in_base = merged.base.index + 1
        return gap

    def _gap_above(self, merged: Merged) -> bytes:
        previous = self._previous
        base, ours, theirs = (
            line.gap if line and line.index == self._index_after(version) else None
            for version, line in enumerate(merged)
        )
        if ours is not None and theirs is not None:
            return changed_one(base or b"", ours, theirs)
        if (gap := theirs if ours is None else ours) is not None:
            return gap
        if previous is None:
            return min((line.gap for line in merged[1:] if line), key=len)
        return self._gap_where_sides_meet(previous, merged)

    def _gap_where_sides_meet(self, previous: Merged, merged: Merged) -> bytes:
        """No text has these two lines as neighbours, so go by the neighbours that they had."""
        lower = (merged.ours if previous.theirs else None) or merged.line
        upper = (previous.ours if previous.base and not merged.theirs else None) or previous.line
        after_upper = (self._ours if upper is previous.ours else self._theirs)[upper.index + 1]
        before_lower = (self._ours if lower is merged.ours else self._theirs)[lower.index - 1]
        if lower.kind is LineKind.END:
            return lower.gap
        if merged.base:  # the lines above it were deleted
            return max(after_upper.gap, merged.base.gap, key=len)
        if _in_list(upper) and _in_list(lower):  # a list stays as tight or as loose as it is
            examples = (after_upper, after_upper.gap), (before_lower, lower.gap)
            return min((gap for line, gap in examples if _in_list(line)), key=len, default=b"")
        if lower.kind is upper.kind is LineKind.TEXT:
            if after_upper.kind in (LineKind.HEADING, LineKind.END):
                return lower.gap
            if self._base[self._next_in_base].gap:  # both have it, and the result needs it once
                return min(after_upper.gap, lower.gap, key=len)
        return max(after_upper.gap, lower.gap, key=len)

    def _index_after(self, version: int) -> int | None:
        if self._previous is None:
            return 0
        line = self._previous[version]
        return line.index + 1 if line else None


def _in_list(line: Line) -> bool:
    return line.kind is LineKind.ITEM or line.indent > 0
