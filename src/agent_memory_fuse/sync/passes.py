"""One pass: look at both sides, then plan and apply until nothing more can be done.

Each round applies one kind of step and plans anew, so a step that others enable, or that a race
has outdated, needs no special case. A pass may be cancelled or killed anywhere.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model.errors import Refusal, StoreError
from agent_memory_fuse.sync.apply import pull, push
from agent_memory_fuse.sync.apply.displaced import collect_late_writes
from agent_memory_fuse.sync.last_copies import LastCopies
from agent_memory_fuse.sync.plan.reconcile import Reconciler
from agent_memory_fuse.sync.plan.sides import NO_BASE, Record
from agent_memory_fuse.sync.plan.steps import (
    DELETES,
    SENDS,
    WRITES_FOLDER,
    Action,
    Direction,
    Plan,
    Problem,
    Report,
    Step,
    Trouble,
    Withheld,
)
from agent_memory_fuse.sync.scan.folder import CLOCK_TICK
from agent_memory_fuse.sync.scan.ignore import is_ignore_file
from agent_memory_fuse.sync.work import Work

# A bound for sides that change as fast as they are synced. A busy pass takes about ten.
_MOST_ROUNDS = 100


async def _update_records(work: Work, steps: list[Step]) -> None:
    state = work.state
    for step in steps:
        path = step.path
        if step.to:
            state.move_record(path, step.to)
        elif step.action is Action.FORGET:
            state.set_record(path, None)
        elif step.action is Action.HOLD:
            state.set_record(path, replace(state.records[path], held=True))
        else:
            item, old = work.sides.remote[path], state.records.get(path)
            earlier = old.earlier if old and old.sha256 == item.sha256 else ()
            state.set_record(path, Record.of(item, earlier))
            with suppress(OSError):  # the base is then sought in history
                state.keep_text(work.folder.read(path).content)


# In this order. Texts are stored before anything is deleted, since the disk may not last.
_ROUNDS: dict[tuple[Action, ...], Callable[[Work, list[Step]], Awaitable[None]]] = {
    (Action.FOLLOW, Action.FORGET): _update_records,
    (Action.RENAME_LOCAL,): pull.rename,
    (Action.RENAME_REMOTE,): push.send,
    (Action.AGREE, Action.HOLD): _update_records,
    (Action.PUSH, Action.MERGE, Action.CONFLICT): push.send,
    (Action.DELETE_REMOTE,): push.send,
    (Action.DELETE_LOCAL,): pull.one_by_one,
    (Action.PULL,): pull.in_pages,
}


class Pass:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._last_copies = LastCopies(work)
        self._plan = Plan()

    async def run(self) -> Report:
        """A failure of the service is in the report. Raises ConfigError or OSError."""
        work, report = self._work, self._work.report
        try:
            await (self._foresee() if work.wishes.dry_run else self._synchronise())
        except StoreError as error:
            report.failure = error
        finally:
            work.wishes.on_changes(report)
        if work.is_changing:
            pull.conclude(work)
            work.state.drop_spare_texts()
            work.binding.renew()
        elif not (work.wishes.dry_run or report.failure) and work.binding.is_behind():
            work.binding.renew()
        report.problems = self._problems()
        report.other_way = self._plan.other_way
        report.left_out = dict(sorted(work.sides.local.left_out.items()))
        report.scope_is_empty = not work.sides.listed
        return report

    async def _synchronise(self) -> None:
        work, recalled = self._work, None
        if work.state.intents or work.binding.is_first or work.folder.has_leftovers():
            await self._settle()
        elif work.wishes.may_skip_listing and (recalled := await work.last_listing.recall()):
            work.sides.remote = recalled
        else:
            await work.list_scope()
        if work.wishes.direction is not Direction.PUSH:
            work.report.changes += collect_late_writes(work.folder)
        await work.scan_folder()
        if recalled and self._due_steps():
            await work.list_scope()
            await work.scan_folder()
        if await self._last_copies.hold_all_if_erased():
            self._plan = Plan()
            return
        for _ in range(_MOST_ROUNDS):
            if not await self._next_round():
                return
        for step in self._due_steps():
            work.outcomes.give_up(step.path, Trouble.UNFINISHED, "it keeps changing")

    async def _settle(self) -> None:
        """Learn what became of the changes that an earlier pass began. Ends with a listing."""
        work = self._work
        await work.list_scope()  # first, so that wrong flags tie no folder to a missing scope
        await work.scan_folder()  # for how the names are spelled
        if work.binding.is_first:  # or a later pass would take these for files that both began
            for path in work.sides.local.files.keys() & work.sides.remote.keys():
                work.state.set_record(path, NO_BASE)
        work.begin_changing()
        pull.conclude(work)
        if intents := list(work.state.intents.values()):
            await for_each(intents, partial(push.settle, work))
            await work.list_scope()

    async def _next_round(self) -> bool:
        """False if there was nothing to do."""
        work, outcomes, steps = self._work, self._work.outcomes, self._due_steps()
        # They decide what else there is to do.
        steps = [step for step in steps if any(map(is_ignore_file, step.paths))] or steps
        if not steps:
            return False
        actions = next(kinds for kinds in _ROUNDS if any(step.action in kinds for step in steps))
        steps = [step for step in steps if step.action in actions]
        if await self._last_copies.check(steps):
            return True
        work.begin_changing()
        self._last_copies.keep_unproven(steps)
        outcomes.begin(steps)
        await _ROUNDS[actions](work, steps)
        if steps[0].action in WRITES_FOLDER:
            # Time for a write that slips in to finish, and for the new files' stamps to count.
            await trio.sleep(2 * CLOCK_TICK)
            pull.conclude(work)
            outcomes.scan_again = True
        work.state.commit()
        if outcomes.list_again:
            await work.list_scope()
        if outcomes.list_again or outcomes.scan_again:
            await work.scan_folder()
        outcomes.list_again = outcomes.scan_again = False
        return True

    async def _foresee(self) -> None:
        """Renames and deletes enable other steps, so they are imagined done."""
        work, changes, local_paths = self._work, self._work.report.changes, dict[str, str]()
        await work.list_scope()
        await work.scan_folder()
        if await self._last_copies.hold_all_if_erased():
            return
        for _ in range(_MOST_ROUNDS):
            steps = self._due_steps()
            if await self._last_copies.check(steps):
                steps = self._due_steps()
            if not (first := [step for step in steps if step.to or step.action in DELETES]):
                break
            changes += (step for step in first if step.action is not Action.FOLLOW)
            sides = work.sides
            sides.imagine_deleted({step.path for step in first if not step.to})
            for step in first:
                if step.to:
                    sides.records[step.to] = sides.records.pop(step.path)
                if step.to and step.action is Action.RENAME_REMOTE:
                    sides.remote[step.to] = sides.remote.pop(step.path)
                elif step.to and step.action is Action.RENAME_LOCAL:
                    sides.local.files[step.to] = sides.local.files.pop(step.path)
                    local_paths[step.to] = local_paths.get(step.path, step.path)
        for step in steps:
            if step.action is Action.PULL:
                changes.append(step)
            elif step.action in SENDS:
                try:
                    local_path = local_paths.get(step.path, step.path)
                    changes.append(await push.foresee(work, step, local_path))
                except (Withheld, Refusal, OSError) as error:
                    work.outcomes.note_error(step, error)

    def _due_steps(self) -> list[Step]:
        work = self._work
        unsettled = {path for intent in work.state.intents.values() for path in intent.paths}
        self._plan = Reconciler(work.sides, work.wishes, work.memory, unsettled).plan()
        return [
            step
            for step in self._plan.steps
            if not self._waits_for_writer(step) and work.outcomes.may_try(step)
        ]

    def _waits_for_writer(self, step: Step) -> bool:
        return step.action in SENDS and not all(map(self._work.is_ready, step.paths))

    def _problems(self) -> list[Problem]:
        message = "an earlier change to it is not settled yet; a sync in both directions does that"
        problems = {p: Problem(p, Trouble.UNFINISHED, message) for p in self._work.state.intents}
        problems |= {problem.path: problem for problem in self._plan.problems}
        return [problem for _, problem in sorted((problems | self._work.outcomes.problems).items())]
