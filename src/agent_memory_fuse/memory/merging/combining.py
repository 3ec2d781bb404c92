"""Both sides' changes as one series of lines."""

from agent_memory_fuse.memory.merging.changes import Change, Edit
from agent_memory_fuse.memory.merging.insertions import Insertions
from agent_memory_fuse.memory.merging.merged import Conflict, Merged
from agent_memory_fuse.memory.merging.outline import Kind, Line


def combine(base: list[Line], ours: Edit, theirs: Edit) -> list[Merged]:
    """Changes may touch. They may overlap only as the same change, or as two insertions."""
    our_changes = {(change.start, change.stop): change for change in ours.changes}
    their_changes = {(change.start, change.stop): change for change in theirs.changes}
    insertions = Insertions(base)
    merged: list[Merged] = []
    position = 0

    def keep(lines: list[Line]) -> None:
        merged.extend(Merged(line, ours.kept[line], theirs.kept[line]) for line in lines)

    previous = None
    for start, stop in sorted(our_changes.keys() | their_changes.keys()):
        if start < position:
            raise Conflict("two changes overlap")
        keep(base[position:start])
        our, their = our_changes.get((start, stop)), their_changes.get((start, stop))
        if our and their and start == stop:
            following = base[start]
            gaps = ours.kept[following].gap, theirs.kept[following].gap
            merged += insertions.interleave(our.lines, their.lines, *gaps)
        elif our and their:
            merged += _same_change(our, their)
        elif our:
            merged += (Merged(ours=line) for line in our.lines)
        elif their:
            merged += (Merged(theirs=line) for line in their.lines)
        change = our or their
        if change and previous and position == start == stop:
            _check_insertion_after(base[previous.start : previous.stop], change.lines[0])
        position, previous = stop, change
    keep(base[position:])
    return merged


def _same_change(our: Change, their: Change) -> list[Merged]:
    if [line.text for line in our.lines] != [line.text for line in their.lines]:
        raise Conflict("both change the same lines")
    return [Merged(None, *lines) for lines in zip(our.lines, their.lines, strict=True)]


def _check_insertion_after(replaced: list[Line], inserted: Line) -> None:
    if inserted.kind is not Kind.HEADING and any(line.kind is Kind.HEADING for line in replaced):
        raise Conflict("lines are inserted after a heading that the other side replaced")
