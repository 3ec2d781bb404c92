"""From where each item should be to guarded writes, in an order that works. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import msgspec

from agent_memory_fuse.history.revert.texts import Said, Texts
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
    merged: bytes | None = None  # the content to write, where no version has it
    lines: list[str] = []  # those that go and come, where the plan has read them
    needs: list[str] = []  # the files to which lines that it removes must first go back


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
    replaced: tuple[PastState, ...] = ()  # what the changes that are to be undone replaced

    @property
    def name(self) -> str:
        return self.path or self.wanted.path or ""

    @property
    def sha256(self) -> str | None:
        return self.live.sha256 if self.live else None

    @property
    def is_nameless(self) -> bool:
        """Whether it wants a file back whose path no version gives any more."""
        return self.wanted.step is not None and self.wanted.path is None

    @property
    def is_met(self) -> bool:
        now = (self.path, self.sha256)
        return not (self.wanted.doubt or self.is_nameless) and now == (
            self.wanted.path,
            self.wanted.sha256,
        )


def parking_name(item_id: str) -> str:
    """What an item is called while it makes way in a cycle of renames."""
    return f"swap-{sha256(item_id.encode())[:12]}.md"


def make_plan(
    goals: Iterable[Goal],
    present: Mapping[str, Item],
    notes: list[str],
    may_clash: names.Test,
    texts: Texts | None = None,
) -> Plan:
    """`present` is every live file, by shown path. A path that `may_clash` has clashed before."""
    texts = texts or Texts()
    goals = [replace(g, objection=g.objection or g.wanted.obstacle) for g in goals]
    unmet = [goal for goal in _merge_replacements(goals) if not goal.is_met]
    active, refused = _sift(unmet, present, may_clash, texts)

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
    actions = _returns_first(list(_actions(active, texts)), present)
    return Plan(actions, sorted(skips, key=lambda skip: skip.path or ""), notes)


def _merge_replacements(goals: list[Goal]) -> list[Goal]:
    """To delete one item and bring back another at its path is one write, with no gap."""
    doomed = {g.path: g for g in goals if g.live and not (g.wanted.path or g.objection)}
    merged = []
    for goal in goals:
        if not (goal.live or goal.objection) and (heir := doomed.pop(goal.wanted.path, None)):
            merged.append(replace(heir, wanted=goal.wanted, replaced=goal.replaced))
        elif not goal.live or goal.wanted.path or goal.objection:
            merged.append(goal)
    return sorted([*merged, *doomed.values()], key=lambda goal: goal.name)


def _sift(
    goals: list[Goal], present: Mapping[str, Item], may_clash: names.Test, texts: Texts
) -> tuple[list[Goal], list[Goal]]:
    """Those that can be reached and those that can't. Each refusal may cause others."""
    active = [goal for goal in goals if not goal.objection]
    refused = [goal for goal in goals if goal.objection]
    nameless = any(goal.is_nameless for goal in refused)
    unread = [g.name for g in refused if any(state.obstacle for state in g.replaced)]
    while True:
        taken = present.keys() - {g.path for g in active if g.path != g.wanted.path}
        is_file, is_folder = frozenset(taken).__contains__, paths.folders_of(taken).__contains__
        unrestored = {goal.wanted.path for goal in refused}
        stranded = _homes((g for g in refused if not _is_back(g, present)), texts)
        reachable = []
        for goal in active:
            target = goal.wanted.path
            if target is None and goal.path in unrestored:
                refused.append(replace(goal, objection="the file that it replaced can't come back"))
            elif target is None and nameless:
                refused.append(replace(goal, objection="it may have replaced a redacted file"))
            elif target is None and unread:
                why = f"it may hold text from {unread[0]}, which can't go back"
                refused.append(replace(goal, objection=why))
            elif stranded and (homes := _needs(goal, stranded, texts)):
                why = f"it holds text from {homes[0]}, which can't go back"
                refused.append(replace(goal, objection=why))
            elif target != goal.path and target in taken:
                refused.append(replace(goal, objection=f"another file is at {target}"))
            elif (
                target not in (None, goal.path)
                and (clash := names.clash(target or "", is_file, is_folder))
                and not may_clash(target or "")
            ):
                refused.append(replace(goal, objection=clash))
            else:
                reachable.append(goal)
                taken |= {target} if target else set()
        if len(reachable) == len(active):
            return active, refused
        active = reachable


def _is_back(goal: Goal, present: Mapping[str, Item]) -> bool:
    other = None if goal.live else present.get(goal.name)
    return other is not None and other.sha256 == goal.wanted.sha256


def _homes(goals: Iterable[Goal], texts: Texts) -> dict[Said, str]:
    """The lines that these files have lost, each with one of the files."""
    return {
        line: goal.name
        for goal in goals
        for state in (goal.replaced if goal.objection else [goal.wanted])
        for line in texts.only_in(state.sha256, goal.sha256)
    }


def _needs(goal: Goal, homes: Mapping[Said, str], texts: Texts) -> list[str]:
    """The files that have lost lines which the goal removes."""
    removed = texts.only_in(goal.sha256, goal.wanted.sha256)
    return sorted({homes[line] for line in removed if line in homes})


def _returns_first(actions: list[RevertAction], present: Mapping[str, Item]) -> list[RevertAction]:
    """Lines go back before they are removed, unless their file must wait for its name."""
    needed = {path for action in actions for path in action.needs}
    folders = paths.folders_of(present)

    def turn(action: RevertAction) -> int:
        in_the_way = [action.path, *paths.folders_above(action.path)]
        is_free = action.path not in folders and present.keys().isdisjoint(in_the_way)
        can_begin = (
            is_free if action.kind is RevertKind.CREATE else action.kind is RevertKind.REVERT
        )
        return bool(action.needs) if can_begin and action.path in needed else 2

    return sorted(actions, key=turn)


def _actions(goals: list[Goal], texts: Texts) -> Iterator[RevertAction]:
    """Deletions come before renames and creations, which need their names and their quota."""
    deletions, creations = [], []
    moves: dict[str, tuple[Item, str]] = {}
    homes = _homes(goals, texts)
    for goal in goals:
        target, step = goal.wanted.path, goal.wanted.step
        action = partial(
            RevertAction,
            path=goal.name,
            base=goal.live,
            source=step.version if step else None,
            merged=goal.wanted.merged,
            lines=texts.changed_lines(goal.sha256, goal.wanted.sha256),
            needs=_needs(goal, homes, texts),
        )
        if goal.live and goal.path and target:
            if goal.live.sha256 != goal.wanted.sha256:
                yield action(RevertKind.REVERT)
            if target != goal.path:
                moves[goal.path] = goal.live, target
        elif goal.path:
            deletions.append(action(RevertKind.DELETE))
        elif target:
            creations.append(action(RevertKind.CREATE))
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
