"""Holding back what would destroy a last copy, or bring back what was erased on purpose."""

from contextlib import suppress

from msgspec.structs import replace

from agent_memory_fuse.sync.apply.displaced import copy_aside
from agent_memory_fuse.sync.plan import rollback
from agent_memory_fuse.sync.plan.renames import find_moved_locally
from agent_memory_fuse.sync.plan.rollback import Trace
from agent_memory_fuse.sync.plan.sides import NO_BASE
from agent_memory_fuse.sync.plan.steps import REDACTED, Action, Step, Trouble
from agent_memory_fuse.sync.scan.folder import MARKER
from agent_memory_fuse.sync.work import Work

# They take the scope's file for a successor of the agreed text.
_BUILD_ON_A_RECORD = (Action.MERGE, Action.RENAME_REMOTE)
_NO_TRACE = "the scope has no trace of this text, as after restoring a backup, so it waits; "
_KEEP = f"delete {MARKER[1:]} to keep both sides"
_FOLLOW = "pass --allow-deletes to follow the scope"
_ERASED = f"the scope was erased or made anew, so everything waits; {_KEEP}, or {_FOLLOW}"
_NOT_ANEW = {
    Trace.REDACTED: (Trouble.BOTH_CHANGED, REDACTED),
    Trace.NO_ITEM: (Trouble.DELETE_HELD, f"{_NO_TRACE}{_KEEP}, or delete the file"),
}


class LastCopies:
    def __init__(self, work: Work) -> None:
        self._work, self._sides, self._store = work, work.sides, work.memory.remote.store
        self._has_compared_versions = False
        self._unproven: set[str] = set()  # with no history to ask, these may be last copies

    async def hold_all_if_erased(self) -> bool:
        sides, here = self._sides, self._sides.local.files
        if self._follows_the_scope() or not await rollback.is_erased(self._store, sides):
            return False
        if here.keys().isdisjoint(sides.records) and not find_moved_locally(sides):
            return False  # the folder was emptied too
        for path in here:
            self._work.outcomes.give_up(path, Trouble.DELETE_HELD, _ERASED)
        return True

    async def check(self, steps: list[Step]) -> bool:
        """Whether any step builds on a text that is redacted or has no trace. Then plan again."""
        is_held = await self._hold_renamed(steps)
        return await self._hold_untraced(steps) or is_held

    def keep_unproven(self, steps: list[Step]) -> None:
        for step in steps:
            if step.action is Action.DELETE_LOCAL and step.path in self._unproven:
                with suppress(FileNotFoundError):
                    copy = copy_aside(self._work.folder, step.path)
                    self._work.report.set_aside[step.path] = copy

    async def _hold_renamed(self, steps: list[Step]) -> bool:
        """A file that the scope has deleted would go up anew if it was renamed here."""
        sides, outcomes = self._sides, self._work.outcomes
        if not (forgotten := {step.path for step in steps if step.action is Action.FORGET}):
            return False
        moved = {old: new for old, new in find_moved_locally(sides).items() if old in forgotten}
        traces = await rollback.traces_of(self._store, [sides.records[old] for old in moved])
        count = len(outcomes.problems)
        for old, new in moved.items():
            if why := _NOT_ANEW.get(traces.get(sides.records[old], Trace.FOUND)):
                outcomes.give_up(new, *why)
                outcomes.give_up(old, why[0], f"it is now {new[1:]}")
        return len(outcomes.problems) > count

    async def _hold_untraced(self, steps: list[Step]) -> bool:
        work, sides = self._work, self._sides
        if not (steps := list(filter(self._needs_a_trace, steps))):
            return False
        await self._compare_versions()
        at_risk = {step: sides.records[step.path] for step in steps}
        traces = await rollback.traces_of(self._store, at_risk.values(), sides.remote.values())
        untraced = {record for record in traces if rollback.is_untraced(record, traces[record])}
        for step, record in at_risk.items():
            if record in untraced and step.action in _BUILD_ON_A_RECORD:
                work.amend_record(step.path, NO_BASE)
            elif record in untraced:
                other = "delete the file" if step.action is Action.PUSH else _FOLLOW
                message = f"{_NO_TRACE}{_KEEP}, or {other}"
                work.outcomes.give_up(step.path, Trouble.DELETE_HELD, message)
            if traces.get(record) is Trace.REFUSED:
                self._unproven.add(step.path)
        return bool(untraced)

    def _needs_a_trace(self, step: Step) -> bool:
        if step.path not in self._sides.records:
            return False
        is_revival = step.action is Action.PUSH and step.path not in self._sides.remote
        if is_revival or step.action in _BUILD_ON_A_RECORD:
            return True
        if self._follows_the_scope():
            return False
        removes_text = step.action in (Action.DELETE_LOCAL, Action.PULL)
        return removes_text and step.path in self._sides.local.files

    def _follows_the_scope(self) -> bool:
        return self._work.wishes.allow_deletes or bool(self._work.memory.remote.generated)

    async def _compare_versions(self) -> None:
        """One item that has gone back casts doubt on all. It is recorded, as edits can hide it."""
        work, sides, records = self._work, self._sides, self._sides.records
        if not self._has_compared_versions and await rollback.has_gone_back(work.memory, sides):
            missing = set(rollback.not_live(records.values(), sides.remote.values()))
            for path in [p for p, r in records.items() if r in missing and not r.doubted]:
                work.amend_record(path, replace(records[path], doubted=True))
        self._has_compared_versions = True
