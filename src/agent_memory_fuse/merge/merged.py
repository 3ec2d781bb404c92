"""What the steps of a merge hand to each other."""

from typing import NamedTuple, TypeVar

from agent_memory_fuse.merge.outline import Line

T = TypeVar("T")


class Conflict(Exception):
    """The edits don't merge. The message is for whoever debugs that, and holds no content."""


class Merged(NamedTuple):
    """A line of the result, as each text has it. One that a side added has no `base`."""

    base: Line | None = None
    ours: Line | None = None
    theirs: Line | None = None

    @property
    def line(self) -> Line:
        line = self.theirs or self.ours
        assert line is not None
        return line


def changed_one(base: T, ours: T, theirs: T) -> T:
    """The side that differs from `base`, or ours if both do."""
    return theirs if ours == base else ours
