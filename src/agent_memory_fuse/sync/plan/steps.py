"""What a pass is asked for, what it plans, and what it reports. The values appear in JSON."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.sync.plan.sides import LocalFile

OnProgress = Callable[[str, int, int | None], None]

_FEW_NAMES = 20
REDACTED = (
    "it builds on a text that was redacted, and may still hold the secret; move it out of the "
    "folder, sync, and make your edit again"
)
UNSEEN_PULL = "nothing shows that its writer saw the last pull, so what that brought was kept"


class Direction(StrEnum):
    BOTH = "both"
    PUSH = "push"
    PULL = "pull"


class Action(StrEnum):
    PUSH = "push"
    PULL = "pull"
    MERGE = "merge"
    CONFLICT = "conflict"
    RENAME_LOCAL = "rename_local"
    RENAME_REMOTE = "rename_remote"
    DELETE_LOCAL = "delete_local"
    DELETE_REMOTE = "delete_remote"
    # These change only the records.
    AGREE = "agree"
    FORGET = "forget"
    FOLLOW = "follow"
    HOLD = "hold"


WRITES_FOLDER = {Action.PULL, Action.RENAME_LOCAL, Action.DELETE_LOCAL}
WRITES_SCOPE = {Action.PUSH, Action.RENAME_REMOTE, Action.DELETE_REMOTE}
WRITES_BOTH = {Action.MERGE, Action.CONFLICT}
SENDS = WRITES_SCOPE | WRITES_BOTH
DELETES = {Action.DELETE_LOCAL, Action.DELETE_REMOTE}


class Step(msgspec.Struct, frozen=True, gc=False):
    action: Action
    path: str
    to: str | None = None  # a rename's new path, or where a conflict put the local text

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.to) if self.to else (self.path,)


class Trouble(StrEnum):
    UNSTORABLE = "unstorable"
    UNWRITABLE = "unwritable"
    BOTH_CHANGED = "both_changed"
    DELETE_HELD = "delete_held"
    UNFINISHED = "unfinished"


class Problem(msgspec.Struct, frozen=True):
    path: str
    reason: Trouble
    message: str


@dataclass(slots=True)
class Plan:
    steps: list[Step] = field(default_factory=list)
    other_way: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


@dataclass(slots=True)
class Report:
    first_sync: bool = False
    changes: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    other_way: list[Step] = field(default_factory=list)  # what `push` or `pull` has left
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason. It is no failure
    on_earlier_base: set[str] = field(default_factory=set)  # edits that hadn't seen the last pull
    set_aside: dict[str, str] = field(default_factory=dict)  # deleted files, with where a copy is
    scope_is_empty: bool = False
    failure: StoreError | None = None  # of the service, so more may remain than `problems` names

    @property
    def conflicts(self) -> list[Step]:
        return [step for step in self.changes if step.action is Action.CONFLICT]

    @property
    def unseen_pulls(self) -> list[str]:
        combined = {step.path for step in self.changes if step.action in WRITES_BOTH}
        return sorted(combined & self.on_earlier_base)

    def notes(self) -> Iterator[tuple[str, str]]:
        """By path, what the user should know of a change."""
        yield from ((path, UNSEEN_PULL) for path in self.unseen_pulls)
        for path, copy in self.set_aside.items():
            yield path, f"with no history to ask, a copy is kept for a week as {copy[1:]}"

    def left_out_in_brief(self, besides: Container[str] = ()) -> Iterator[tuple[str, str]]:
        """The first few names for each reason, with it."""
        for reason in sorted(set(self.left_out.values())):
            names = [
                p[1:] for p, why in self.left_out.items() if why == reason and p not in besides
            ]
            more = f" and {len(names) - _FEW_NAMES} more" if len(names) > _FEW_NAMES else ""
            if names:
                yield ", ".join(names[:_FEW_NAMES]) + more, reason

    @property
    def exit_code(self) -> int:
        if self.failure:
            return self.failure.reason.failure_class.exit_code
        return int(bool(self.problems or self.conflicts))


@dataclass(frozen=True, slots=True, kw_only=True)
class Wishes:
    direction: Direction = Direction.BOTH
    allow_deletes: bool = False
    dry_run: bool = False
    may_skip_listing: bool = False  # where history and the folder show nothing to do
    # Whether a path, with this file or with none, has stopped changing and may be sent.
    is_ready: Callable[[str, LocalFile | None], bool] = lambda path, file: True
    on_progress: OnProgress = lambda label, done, total: None
    # Told what a pass has done, even if it is cancelled.
    on_changes: Callable[[Report], None] = lambda report: None


class Outdated(Exception):
    """A step's last check found something other than what was planned for."""

    def __init__(self, *, list_again: bool = False) -> None:
        self.list_again = list_again  # the item has left its path, perhaps for another


class Withheld(Exception):
    """A step's last check found that the local text must stay here. The message says why."""
