"""From where each item should be to guarded writes, in an order that works. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

import msgspec

from agent_memory_fuse.history.timeline import PastState
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.items import Item, Version, sha256


class RevertKind(StrEnum):
    REVERT = "revert"
    DELETE = "delete"
    RENAME = "rename"
    CREATE = "create"


class RevertAction(msgspec.Struct, frozen=True):
    """One write. Paths are shown paths."""

    kind: RevertKind
    path: str
    base: Item | None = None  # the guard: the file as the plan saw it
    source: Version | None = None  # whose content to write
    to: str | None = None


class Skip(msgspec.Struct, frozen=True):
    path: str | None
    reason: str


class Plan(msgspec.Struct, frozen=True):
    actions: list[RevertAction]
    left_alone: list[Skip]
    notes: list[str]


@dataclass(frozen=True, slots=True)
class Goal:
    """The item `live`, now at `path`, should be as `wanted`. With no item, one is to be made."""

    live: Item | None
    path: str | None
    wanted: PastState
    objection: str | None = None  # why it must be left alone instead

    @property
    def is_nameless(self) -> bool:
        """Whether it wants a file back whose path no version gives any more."""
        return self.wanted.step is not None and self.wanted.path is None

    @property
    def is_met(self) -> bool:
        now = (self.path, self.live.sha256 if self.live else None)
        return not (self.wanted.doubt or self.is_nameless) and now == (
            self.wanted.path,
            self.wanted.sha256,
        )


def parking_name(item_id: str) -> str:
    """What an item is called while it makes way in a cycle of renames."""
    return f"swap-{sha256(item_id.encode())[:12]}.md"


def make_plan(
    goals: Iterable[Goal], present: Mapping[str, Item], notes: list[str], may_clash: names.Test
) -> Plan:
    """`present` is every live file, by shown path. A path that `may_clash` has clashed before."""
    goals = [replace(g, objection=g.objection or g.wanted.obstacle) for g in goals]
    unmet = [goal for goal in _merge_replacements(goals) if not goal.is_met]
    active, refused = _sift(unmet, present, may_clash)

    # What is wanted may be there already as another item, such as after an earlier undo.
    outcome = {path: item.sha256 for path, item in present.items()}
    for goal in active:
        outcome.pop(goal.path or "", None)
    outcome |= {g.wanted.path: g.wanted.sha256 for g in active if g.wanted.path and g.wanted.sha256}
    settled = {
        goal.wanted.path
        for goal in refused
        if not goal.live and outcome.get(goal.wanted.path or "", "") == goal.wanted.sha256
    }
    skips = [
        Skip(goal.path or goal.wanted.path, goal.objection or "")
        for goal in refused
        if (goal.live and goal.wanted.path) or (goal.path or goal.wanted.path) not in settled
    ]
    return Plan(list(_actions(active)), sorted(skips, key=lambda skip: skip.path or ""), notes)


def _merge_replacements(goals: list[Goal]) -> list[Goal]:
    """To delete one item and bring back another at its path is one write, with no gap."""
    doomed = {g.path: g for g in goals if g.live and not (g.wanted.path or g.objection)}
    merged = []
    for goal in goals:
        if not (goal.live or goal.objection) and (heir := doomed.pop(goal.wanted.path, None)):
            merged.append(replace(heir, wanted=goal.wanted))
        elif not goal.live or goal.wanted.path or goal.objection:
            merged.append(goal)
    return sorted([*merged, *doomed.values()], key=lambda g: g.path or g.wanted.path or "")


def _sift(
    goals: list[Goal], present: Mapping[str, Item], may_clash: names.Test
) -> tuple[list[Goal], list[Goal]]:
    """Those that can be reached and those that can't. Each refusal may cause others."""
    active = [goal for goal in goals if not goal.objection]
    refused = [goal for goal in goals if goal.objection]
    nameless = any(goal.is_nameless for goal in refused)
    while True:
        taken = present.keys() - {g.path for g in active if g.path != g.wanted.path}
        is_file, is_folder = frozenset(taken).__contains__, paths.folders_of(taken).__contains__
        unrestored = {goal.wanted.path for goal in refused}
        reachable = []
        for goal in active:
            target = goal.wanted.path
            if target is None and goal.path in unrestored:
                refused.append(replace(goal, objection="the file that it replaced can't come back"))
            elif target is None and nameless:
                refused.append(replace(goal, objection="it may have replaced a redacted file"))
            elif target != goal.path and target in taken:
                refused.append(replace(goal, objection=f"another file is at {target}"))
            elif (
                target not in (None, goal.path)
                and (why := names.clash(target or "", is_file, is_folder))
                and not may_clash(target or "")
            ):
                refused.append(replace(goal, objection=why))
            else:
                reachable.append(goal)
                taken |= {target} if target else set()
        if len(reachable) == len(active):
            return active, refused
        active = reachable


def _actions(goals: list[Goal]) -> Iterator[RevertAction]:
    """Deletions come before renames and creations, which need their names and their quota."""
    deletions, creations = [], []
    moves: dict[str, tuple[Item, str]] = {}
    for goal in goals:
        target, step = goal.wanted.path, goal.wanted.step
        source = step.version if step else None
        if goal.live and goal.path and target:
            if goal.live.sha256 != goal.wanted.sha256:
                yield RevertAction(RevertKind.REVERT, goal.path, goal.live, source)
            if target != goal.path:
                moves[goal.path] = goal.live, target
        elif goal.path:
            deletions.append(RevertAction(RevertKind.DELETE, goal.path, goal.live))
        elif target:
            creations.append(RevertAction(RevertKind.CREATE, target, source=source))
    yield from deletions
    # First the files that are in the way of a folder, or that keep one in the way of a file.
    targets = {target for _, target in moves.values()}
    above = paths.folders_of(targets)
    first = [p for p in moves if p in above or not targets.isdisjoint(paths.folders_above(p))]
    yield from _renames({path: moves[path] for path in first} | moves)
    yield from creations


def _renames(moves: dict[str, tuple[Item, str]]) -> Iterator[RevertAction]:
    """Each chain from its free end. A cycle gets one by parking a file."""
    while moves:
        start = path = next(iter(moves))
        chain = []
        while path in moves:
            item, target = moves.pop(path)
            chain.append(RevertAction(RevertKind.RENAME, path, item, to=target))
            path = target
        if path == start:
            first = chain[0]
            assert first.base
            spot = paths.join(paths.parent(start), parking_name(first.base.id))
            yield msgspec.structs.replace(first, to=spot)
            chain[0] = msgspec.structs.replace(first, path=spot)
        yield from reversed(chain)
