"""Both sides' changes as one series of lines."""

from agent_memory_fuse.merge.edits import Change, Edit
from agent_memory_fuse.merge.insertions import Insertions
from agent_memory_fuse.merge.merged import Conflict, Merged
from agent_memory_fuse.merge.outline import Line


def combine(base: list[Line], ours: Edit, theirs: Edit) -> list[Merged]:
    """Changes may touch. They may overlap only as the same change, or as two insertions."""
    our_changes = {(change.start, change.stop): change for change in ours.changes}
    their_changes = {(change.start, change.stop): change for change in theirs.changes}
    insertions = Insertions(base)
    merged: list[Merged] = []
    position = 0

    def keep(lines: list[Line]) -> None:
        merged.extend(Merged(line, ours.kept[line], theirs.kept[line]) for line in lines)

    for start, stop in sorted(our_changes.keys() | their_changes.keys()):
        if start < position:
            raise Conflict("two changes overlap")
        keep(base[position:start])
        our, their = our_changes.get((start, stop)), their_changes.get((start, stop))
        if our and their and start == stop:
            gaps = ours.gap_after(our.lines[-1]), theirs.gap_after(their.lines[-1])
            merged += insertions.interleave(our.lines, their.lines, *gaps)
        elif our and their:
            merged += _same_change(our, their)
        elif our:
            merged += (Merged(ours=line) for line in our.lines)
        elif their:
            merged += (Merged(theirs=line) for line in their.lines)
        position = stop
    keep(base[position:])
    return merged


def _same_change(our: Change, their: Change) -> list[Merged]:
    if [line.text for line in our.lines] != [line.text for line in their.lines]:
        raise Conflict("both change the same lines")
    return [Merged(None, *lines) for lines in zip(our.lines, their.lines, strict=True)]
