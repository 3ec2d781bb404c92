"""Holding back what would destroy a last copy, or bring back what was erased on purpose."""

from collections.abc import Callable

from msgspec.structs import replace

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.sync.plan.renames import find_moved_locally
from agent_memory_fuse.sync.plan.rollback import (
    Trace,
    has_gone_back,
    is_untraced,
    not_live,
    traces_of,
)
from agent_memory_fuse.sync.plan.sides import UNKNOWN_BASE, Record, Sides
from agent_memory_fuse.sync.plan.steps import REDACTED, Action, Problem, Step, Trouble
from agent_memory_fuse.sync.scan.folder import MARKER

# They take the scope's file for a successor of the agreed text.
_BUILD_ON_A_RECORD = (Action.MERGE, Action.RENAME_REMOTE)
_NO_TRACE = "the scope has no trace of this text, as after restoring a backup, so it waits; "
_KEEP = f"delete {MARKER[1:]} to keep both sides"
_FOLLOW = "pass --allow-deletes to follow the scope"
ERASED = f"the scope was erased or made anew, so everything waits; {_KEEP}, or {_FOLLOW}"
_NOT_ANEW = {
    Trace.REDACTED: (Trouble.BOTH_CHANGED, REDACTED),
    Trace.NO_ITEM: (Trouble.DELETE_HELD, f"{_NO_TRACE}{_KEEP}, or delete the file"),
}


class LastCopies:
    def __init__(
        self,
        memory: Memory,
        sides: Sides,
        set_record: Callable[[str, Record], None],
        *,
        allow_deletes: bool,
    ) -> None:
        self._memory = memory
        self._sides = sides
        self._set_record = set_record
        self._allow_deletes = allow_deletes
        self._has_compared_versions = False
        self.unproven: set[str] = set()  # with no history to ask, these may be last copies

    async def check(self, steps: list[Step], problems: dict[str, Problem]) -> bool:
        """Whether any step builds on a text that is redacted or has no trace. Then plan again."""
        is_held = await self._hold_renamed(steps, problems)
        return await self._hold_untraced(steps, problems) or is_held

    async def _hold_renamed(self, steps: list[Step], problems: dict[str, Problem]) -> bool:
        """A file that the scope has deleted would go up anew if it was renamed here."""
        sides, store = self._sides, self._memory.remote.store
        if not (forgotten := {step.path for step in steps if step.action is Action.FORGET}):
            return False
        moved = {old: new for old, new in find_moved_locally(sides).items() if old in forgotten}
        traces = await traces_of(store, [sides.records[old] for old in moved], ())
        count = len(problems)
        for old, new in moved.items():
            if why := _NOT_ANEW.get(traces.get(sides.records[old], Trace.FOUND)):
                problems[new] = Problem(new, *why)
                problems[old] = Problem(old, why[0], f"it is now {new[1:]}")
        return len(problems) > count

    async def _hold_untraced(self, steps: list[Step], problems: dict[str, Problem]) -> bool:
        sides, store = self._sides, self._memory.remote.store
        if not (steps := list(filter(self._needs_a_trace, steps))):
            return False
        await self._compare_versions()
        at_risk = {step: sides.records[step.path] for step in steps}
        traces = await traces_of(store, list(at_risk.values()), sides.remote.values())
        untraced = {record for record, trace in traces.items() if is_untraced(record, trace)}
        self.unproven.update(s.path for s, r in at_risk.items() if traces.get(r) is Trace.REFUSED)
        for step, record in at_risk.items():
            if record in untraced and step.action in _BUILD_ON_A_RECORD:
                # As in a first sync, both sides' texts are then kept.
                self._set_record(step.path, Record("", UNKNOWN_BASE))
            elif record in untraced:
                other = "delete the file" if step.action is Action.PUSH else _FOLLOW
                message = f"{_NO_TRACE}{_KEEP}, or {other}"
                problems[step.path] = Problem(step.path, Trouble.DELETE_HELD, message)
        return bool(untraced)

    def _needs_a_trace(self, step: Step) -> bool:
        if step.path not in self._sides.records:
            return False
        is_revival = step.action is Action.PUSH and step.path not in self._sides.remote
        if is_revival or step.action in _BUILD_ON_A_RECORD:
            return True
        if self._allow_deletes or self._memory.remote.generated:
            return False
        removes_text = step.action in (Action.DELETE_LOCAL, Action.PULL)
        return removes_text and step.path in self._sides.local.files

    async def _compare_versions(self) -> None:
        """One item that has gone back casts doubt on all. It is recorded, as edits can hide it."""
        records, live = self._sides.records, self._sides.remote
        if not self._has_compared_versions and await has_gone_back(
            self._memory, records.values(), live
        ):
            missing = set(not_live(records.values(), live.values()))
            for path in [p for p, r in records.items() if r in missing and not r.doubted]:
                self._set_record(path, replace(records[path], doubted=True))
        self._has_compared_versions = True
