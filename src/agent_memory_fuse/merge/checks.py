"""Refusing a result in which every change was applied, but not as its writer meant it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable

from agent_memory_fuse.merge.edits import Edit
from agent_memory_fuse.merge.merged import Conflict, Merged, changed_one
from agent_memory_fuse.merge.outline import Line, LineKind, separates


def check_counts(result: list[Line], *texts: list[Line]) -> None:
    """Nothing is lost, doubled or back. This goes by the four texts alone, and trusts no diff."""
    merged, base, ours, theirs = (
        Counter(line.text.strip() for line in lines) for lines in (result, *texts)
    )
    for text in merged.keys() | ours.keys() | theirs.keys():
        our, their = ours[text] - base[text], theirs[text] - base[text]
        # Where both add a line or both remove it, they may mean the same one.
        shared = min(our, their, key=abs) if our * their > 0 else 0
        least, most = sorted((our + their, our + their - shared))
        if not least <= merged[text] - base[text] <= most:
            raise Conflict("a line would be lost, doubled or back")


def check_moves(merged: list[Merged], base: list[Line], ours: Edit, theirs: Edit) -> None:
    """A move looks like a removal and an addition, which must not undo the other side's edit."""
    one_sided = {line.line for line in merged if not (line.ours and line.theirs)}
    both_removed = {line.text.strip() for line in ours.removed if line not in theirs.kept}
    if any(line.text.strip() in both_removed for line in one_sided):
        raise Conflict("one side moves a line that the other removes")
    for edit, other in (ours, theirs), (theirs, ours):
        _check_removals(base, edit, other, one_sided)
        _check_swaps(edit, other)
    removed_by_one = {line.key for line in set(ours.removed) ^ set(theirs.removed)}
    for old, our, their in merged:
        if our and their and not old and our.key in removed_by_one:
            raise Conflict("one side moves a line to where the other adds its like")


def _check_removals(base: list[Line], edit: Edit, other: Edit, one_sided: set[Line]) -> None:
    """What looks like a removal may be a move or a rewording, which the other side must allow."""
    arrived = {line.text for line in edit.added}
    for old in edit.removed:
        kept = other.kept.get(old)
        # The other side didn't move a line by removing only its heading.
        orphaned = old.parent in edit.kept and old.parent not in other.kept
        moved = kept and kept.parent is not other.new_parent(old)
        if moved and (not orphaned or old.text in arrived):
            raise Conflict("one side removes a line that the other puts under something else")
    vanished, appeared = set(), set()
    for start, stop, lines in edit.stretches:
        replaced = base[start:stop]
        gone = _forms(old for old in replaced if old not in other.kept and old not in edit.reworded)
        new = _forms(line for line in lines if line in one_sided)
        if gone & new:
            raise Conflict("one side may have reworded a line that the other removes")
        vanished |= gone - _forms(lines)
        appeared |= new - _forms(replaced)
    if vanished & appeared:
        raise Conflict("one side may have moved and reworded a line that the other removes")


def _forms(lines: Iterable[Line]) -> set[tuple[LineKind, int]]:
    return {(line.kind, line.indent) for line in lines}


def _check_swaps(edit: Edit, other: Edit) -> None:
    own = {(start, stop) for start, stop, _ in edit.changes}
    adding = [(a, b) for a, b, lines in other.changes if lines and (a == b or (a, b) not in own)]
    for start, stop in set(edit.swaps) - set(other.swaps):
        # The first that ends after the start, or is an insertion there.
        at = bisect_left(adding, (start, start), key=lambda span: span[::-1])
        if at < len(adding) and adding[at] <= (stop, stop):
            raise Conflict("one side writes among lines that the other swaps")


def check_places(merged: list[Merged], result: list[Line], ours: Edit, theirs: Edit) -> None:
    """Each line of `result`, the merged text parsed anew, stands under what its writer chose."""
    if len(result) != len(merged):
        raise Conflict("the lines don't survive being joined")
    places = _Places(merged, result, ours, theirs)
    for line, actual in zip(merged, result, strict=True):
        if line.base and line.ours and line.theirs:
            base, our, their = map(places.role, (line.base, line.ours, line.theirs))
            if len({base, our, their}) == 3 or changed_one(base, our, their) != _role(actual):
                raise Conflict("a line would stand under something that neither side chose")
    for edit in ours, theirs:
        places.check_added(edit)
    _check_doubles(merged, result)


def _role(line: Line) -> tuple[LineKind, Line | None]:
    return line.kind, line.parent


class _Places:
    """Where the lines of the three texts are in the result."""

    def __init__(self, merged: list[Merged], result: list[Line], ours: Edit, theirs: Edit) -> None:
        self._place: dict[Line | None, Line | None] = {None: None}
        for versions, actual in zip(merged, result, strict=True):
            for version in filter(None, versions):
                self._place[version] = actual
        for edit, other in (ours, theirs), (theirs, ours):
            for line in edit.removed:
                # A line that is gone stands for itself, which nothing in the result equals.
                place = self._place[edit.reworded[line]] if line in edit.reworded else line
                self._place[line] = self._place[other.kept.get(line, line)] = place

    def role(self, line: Line) -> tuple[LineKind, Line | None]:
        return line.kind, self._place[line.parent]

    def check_added(self, edit: Edit) -> None:
        checked = set[Line]()
        for added in edit.added:
            actual = self._place[added]
            if added.continues and actual and not _runs_on(actual, self._place[added.continues]):
                raise Conflict("a line would be parted from the item that it continues")
            line: Line | None = added
            while line and line not in checked:
                actual = self._place[line]
                if actual is None or _role(actual) != self.role(line):
                    raise Conflict("a new line would stand under something else")
                checked.add(line)
                line = line.parent


def _runs_on(line: Line, item: Line | None) -> bool:
    return line.continues in (item, None)


def _check_doubles(merged: list[Merged], result: list[Line]) -> None:
    """Both may add one line in two places, or give one field of the front matter two values."""
    first: dict[Hashable, tuple[bool, int]] = {}
    known = {line.base.text for line in merged if line.base}
    kept_above = 0
    record = None  # the first line of a new paragraph, whose other lines are its own
    for line, actual in zip(merged, result, strict=True):
        if actual.kind is not LineKind.TEXT or line.base:
            record = None
        elif actual.gap:
            record = actual.text
        if line.base:
            kept_above += 1
        elif separates(actual, known):
            continue
        elif not (line.ours and line.theirs) and (name := _name(actual)):
            is_ours = line.ours is not None
            key = actual.parent, name, None if actual.gap else record
            was_ours, kept_then = first.setdefault(key, (is_ours, kept_above))
            two_records = actual.kind is LineKind.HEADING and kept_then == kept_above
            if was_ours != is_ours and not two_records:
                raise Conflict("both add the same line")


def _name(line: Line) -> bytes | None:
    if line.kind is LineKind.FIELD and not line.text.lstrip().startswith(b"-"):
        return line.text.partition(b":")[0]
    return line.text if line.kind in (LineKind.ITEM, LineKind.TEXT, LineKind.HEADING) else None
