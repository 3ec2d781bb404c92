"""Plans for going back: to a version, to a time, or to before a session. Nothing is written."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.queries import existing_version, was_folder
from agent_memory_fuse.history.revert.plans import Goal, Plan, make_plan, parking_name
from agent_memory_fuse.history.timeline import HistoryStep, Ledger, PastState, Timeline, format_time
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError


async def plan_restore(archive: Archive, path: str, which: str | datetime) -> tuple[Plan, bool]:
    """The plan, and whether it is for a folder. `which` is a version's id or a time."""
    is_folder = await archive.is_folder(path)
    live = None if is_folder else await archive.find(path)
    if isinstance(which, datetime) and live is None:
        ledger = await archive.ledger(path)
        if is_folder or was_folder(ledger, path):
            return _plan_folder(archive, ledger, path, which), True
    if is_folder:
        raise ConfigError(f"{path} is a folder, which has no versions; restore it with --at")
    wanted = PastState(await existing_version(archive, path, live, which), path)
    goal = Goal(live, path if live else None, wanted)
    return make_plan([goal], {path: live} if live else {}, [], lambda path: False), False


def _plan_folder(archive: Archive, ledger: Ledger, folder: str, time: datetime) -> Plan:
    """It changes nothing outside the folder, so a file that was moved out comes back as a copy."""

    def is_inside(path: str | None) -> bool:
        return path is not None and path.startswith(paths.prefix(folder))

    goals = []
    for timeline in ledger.timelines:
        then = timeline.at(time)
        if is_inside(timeline.path):
            moved_in = then.path and not is_inside(then.path)
            objection = f"it was moved here from {then.path}" if moved_in else None
            goals.append(Goal(timeline.live, timeline.path, then, objection))
        elif is_inside(then.path):
            goals.append(Goal(None, None, then))
    # Most likely the time is mistyped, and the plan would be to delete everything.
    if not any(is_inside(goal.wanted.path) for goal in goals):
        raise archive.nothing_found(f"{folder} held no files at {format_time(time)}")
    return make_plan(goals, ledger.present, archive.notes, ledger.held_together)


async def plan_undo(archive: Archive, session: str) -> Plan:
    """Put each item that the session changed back as it was before the first of those changes."""
    ledger = await archive.ledger()
    goals = list(_undo_goals(ledger, session))
    if not goals:
        raise archive.nothing_found(f"history holds no change by the session {session}")
    return make_plan(goals, ledger.present, archive.notes, ledger.held_together)


def _undo_goals(ledger: Ledger, session: str) -> Iterator[Goal]:
    changed = []
    own: set[HistoryStep] = set()  # the session's changes, and what has been undone of them so far
    for timeline in ledger.timelines:
        authors = [step.version.author for step in timeline.steps]
        if session in authors:
            first = authors.index(session)
            steps, wanted = timeline.steps[first:], timeline.before(first)
            objection = _change_by_others(timeline, steps, wanted)
            own.update(s for s in steps if not objection or s.version.author == session)
            changed.append((Goal(timeline.live, timeline.path, wanted, objection), steps[0]))
    for goal, start in changed:
        others = (s for s in ledger.steps_at.get(goal.wanted.path, ()) if s not in own)
        yield replace(goal, objection=goal.objection or _reuse_of_name(goal, start, others))


def _change_by_others(
    timeline: Timeline, steps: list[HistoryStep], wanted: PastState
) -> str | None:
    """`steps` run from the session's first change to the end."""
    for previous, step in pairwise(steps):
        if step.follows_gap or (step.live and not step.listed):
            return "history doesn't say who has changed it since"
        if step.version.author != steps[0].version.author and not _undoes(previous, step, wanted):
            return f"{_author(step)} has {'deleted' if step.is_deletion else 'changed'} it since"
    if not (steps[-1].live or (steps[-1].is_deletion and not timeline.live)):
        return "it has changed since, and history doesn't show that yet"
    return None


def _undoes(previous: HistoryStep, step: HistoryStep, wanted: PastState) -> bool:
    """Whether `step` only went part of the way back, as an undo that was cut short does."""
    if step.is_deletion or not (step.sha256 and step.path):
        return False
    is_parked = paths.split(step.path)[1] == parking_name(step.version.item_id)
    return step.sha256 in (previous.sha256, wanted.sha256) and (
        is_parked or step.path in (previous.path, wanted.path)
    )


def _reuse_of_name(goal: Goal, start: HistoryStep, others: Iterable[HistoryStep]) -> str | None:
    """`others` are other authors' steps at the path that the item is to go back to."""
    if goal.wanted.path in (None, goal.path):
        return None
    item_id = start.version.item_id
    # A tie that nothing settles may be later.
    later = (s for s in others if s.moment >= start.moment and s.version.item_id != item_id)
    return next((f"{_author(step)} has changed {step.path} since" for step in later), None)


def _author(step: HistoryStep) -> str:
    return step.version.author or "someone else"
