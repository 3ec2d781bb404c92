"""The plan that takes back one session's changes. Nothing is written."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby, pairwise

import trio

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.contents import Contents
from agent_memory_fuse.history.revert.plans import Goal, Plan, make_plan, parking_name
from agent_memory_fuse.history.revert.texts import Texts
from agent_memory_fuse.history.timeline import HistoryStep, Ledger, PastState, Timeline, format_time
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.merge.take_back import Doubt, TakeBack
from agent_memory_fuse.merge.three_way import can_merge
from agent_memory_fuse.model import paths


@dataclass(slots=True, eq=False)
class _Changed:
    """An item that the session changed."""

    steps: list[HistoryStep]  # from the session's first change to the end
    own: set[HistoryStep]  # the session's
    goal: Goal
    is_known: bool  # history shows all of those steps


async def plan_undo(archive: Archive, session: str, since: datetime | None = None) -> Plan:
    ledger = await archive.ledger()
    items = [item for line in ledger.timelines if (item := _changed(line, session, since))]
    if not items:
        period = f" since {format_time(since)}" if since else ""
        raise archive.nothing_found(f"history holds no change by the session {session}{period}")
    deleted = defaultdict[str | None, list[_Changed]](list)
    for item in items:
        if item.goal.wanted.step and not (item.goal.live or item.goal.objection):
            deleted[item.goal.wanted.path].append(item)

    async def by_line(item: _Changed) -> None:
        # A file that the session deleted and made again is one file to those who then added to it.
        replaced = deleted[item.goal.path] if item.goal.live and not item.goal.wanted.step else []
        start = replaced[0].goal.wanted if len(replaced) == 1 else item.goal.wanted
        try:
            wanted = await _without_session(archive, ledger, item, start)
        except Doubt as doubt:
            item.goal = replace(item.goal, objection=f"{item.goal.objection}, and {doubt}")
            return
        item.goal = replace(item.goal, wanted=wanted, objection=None)
        if len(replaced) == 1:
            items.remove(replaced[0])

    await for_each(list(filter(_may_go_by_line, items)), by_line)
    goals = list(_with_names_checked(ledger, items))
    texts = await _texts(archive, ledger, [goal for goal in goals if not goal.is_met])
    return await trio.to_thread.run_sync(
        make_plan, goals, ledger.present, archive.notes, ledger.held_together, texts
    )


def _changed(timeline: Timeline, session: str, since: datetime | None) -> _Changed | None:
    places = [
        place
        for place, step in enumerate(timeline.steps)
        if step.version.author == session and not (since and step.version.created_at < since)
    ]
    if not places:
        return None
    steps, wanted = timeline.steps[places[0] :], timeline.before(places[0])
    own = {timeline.steps[place] for place in places}
    unknown = _unknown_change(timeline, steps)
    others = (s for before, s in pairwise(steps) if not (s in own or _undoes(before, s, wanted)))
    changes = (
        f"{_author(s)} has {'deleted' if s.is_deletion else 'changed'} it since" for s in others
    )
    replaced = [timeline.before(at) for at in places[1:] if timeline.steps[at - 1] not in own]
    objection = unknown or next(changes, None)
    goal = Goal(timeline.live, timeline.path, wanted, objection, (wanted, *replaced))
    return _Changed(steps, own, goal, not unknown)


def _unknown_change(timeline: Timeline, steps: list[HistoryStep]) -> str | None:
    if any(step.follows_gap or (step.live and not step.listed) for step in steps[1:]):
        return "history doesn't say who has changed it since"
    if not (steps[-1].live or (steps[-1].is_deletion and not timeline.live)):
        return "it has changed since, and history doesn't show that yet"
    return None


def _undoes(previous: HistoryStep, step: HistoryStep, wanted: PastState) -> bool:
    """Whether `step` only went part of the way back, as an undo that was cut short does."""
    if step.is_deletion or not (step.sha256 and step.path):
        return False
    return step.sha256 in (previous.sha256, wanted.sha256) and (
        _is_parked(step) or step.path in (previous.path, wanted.path)
    )


def _is_parked(step: HistoryStep) -> bool:
    return paths.split(step.path or "/")[1] == parking_name(step.version.item_id)


def _may_go_by_line(item: _Changed) -> bool:
    goal, last = item.goal, item.steps[-1]
    is_prose = all(can_merge(path) for path in (last.path, goal.wanted.path) if path)
    is_clear = item.is_known and last.path and (goal.live or last in item.own)
    return bool(goal.objection and is_prose and is_clear)


async def _without_session(
    archive: Archive, ledger: Ledger, item: _Changed, start: PastState
) -> PastState:
    """The file with only the others' changes to `start`. Raises Doubt."""
    steps, last = item.steps, item.steps[-1]
    renames = [s.path for s in steps if s.is_rename and s not in item.own and not _is_parked(s)]
    path = renames[-1] if renames else start.path or last.path
    holders = {step.version.item_id for step in ledger.steps_at[last.path]}
    if last.live and path != last.path and len(holders) > 1:
        raise Doubt("may have taken it for the file that had its name")
    first = await archive.content(start.step) if start.step else b""
    if start.obstacle or first is None:
        raise Doubt(start.obstacle or "its earlier content is gone")
    text, needed = TakeBack(first), list(_telling(item))
    contents = Contents(archive, needed)
    for step in needed:
        if (content := await contents.take(step)) is None:
            raise Doubt(f"the content of version {step.version.id} is gone")
        await trio.to_thread.run_sync(text.follow, content, step in item.own)
    if last.is_deletion:
        text.follow(b"", by_writer=True)
    merged = await trio.to_thread.run_sync(text.result)
    return PastState(path=path, merged=merged) if start.step or merged.strip() else PastState()


def _telling(item: _Changed) -> Iterator[HistoryStep]:
    """The last of each run of the session's steps, and those of others that weren't undone."""
    before = None
    for is_own, group in groupby(item.steps, item.own.__contains__):
        run = [step for step in group if not step.is_deletion]
        if is_own:
            yield from run[-1:]
        else:
            by_content: dict[str | None, HistoryStep | None] = {before: None}
            for step in (s for s in run if s.sha256 or s is run[-1]):
                while step.sha256 in by_content:  # it is as it was, so forget what came between
                    by_content.popitem()
                by_content[step.sha256] = step
            yield from filter(None, by_content.values())
        before = run[-1].sha256 if run else None


def _with_names_checked(ledger: Ledger, items: list[_Changed]) -> Iterator[Goal]:
    # The session's changes, and what has been undone of them so far.
    own = {s for item in items for s in item.steps if s in item.own or not item.goal.objection}
    for item in items:
        goal = item.goal
        others = (s for s in ledger.steps_at.get(goal.wanted.path, ()) if s not in own)
        yield replace(goal, objection=goal.objection or _reuse_of_name(goal, item.steps[0], others))


def _reuse_of_name(goal: Goal, start: HistoryStep, others: Iterable[HistoryStep]) -> str | None:
    """`others` are other authors' steps at the path that the item is to go back to."""
    if goal.wanted.path in (None, goal.path):
        return None
    item_id = start.version.item_id
    # A tie that nothing settles may be later.
    later = (s for s in others if s.moment >= start.moment and s.version.item_id != item_id)
    return next((f"{_author(step)} has changed {step.path} since" for step in later), None)


async def _texts(archive: Archive, ledger: Ledger, goals: list[Goal]) -> Texts:
    """What the files hold now, are to hold, and held before the session changed them."""
    texts = Texts({g.wanted.sha256: g.wanted.merged for g in goals if g.wanted.merged is not None})
    live = {goal.live.id for goal in goals if goal.live}
    steps = [state.step for goal in goals for state in goal.replaced if state.step]
    steps += (s for line in ledger.timelines if line.item_id in live for s in line.steps if s.live)
    distinct = list({step.sha256: step for step in steps if step.sha256}.values())

    async def read(step: HistoryStep) -> None:
        if (content := await archive.content(step)) is not None:
            texts[step.sha256] = content
        await archive.progress("reading contents", len(texts), None)

    await for_each(distinct, read)
    return texts


def _author(step: HistoryStep) -> str:
    return step.version.author or "someone else"
