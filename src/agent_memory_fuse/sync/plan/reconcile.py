"""From the three sides to a plan, by the rules in docs/sync.md. No I/O.

A step that has to wait for another, such as a new file for the delete that makes room for it, is a
problem in this plan and a step in the next.
"""

from collections.abc import Callable

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.write.rules import NOT_TEXT
from agent_memory_fuse.merge.three_way import can_merge
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.paths import folders_of
from agent_memory_fuse.sync.plan.renames import Moved, find_moved
from agent_memory_fuse.sync.plan.sides import UNKNOWN_BASE, Sides, lies_in
from agent_memory_fuse.sync.plan.steps import (
    DELETES,
    SENDS,
    WRITES_BOTH,
    WRITES_FOLDER,
    WRITES_SCOPE,
    Action,
    Direction,
    Plan,
    Problem,
    Step,
    Trouble,
    Wishes,
)

_FEW_DELETES = 10


class Reconciler:
    def __init__(self, sides: Sides, wishes: Wishes, memory: Memory, unsettled: set[str]) -> None:
        """`unsettled` are the paths of writes whose outcome is open, which are left alone."""
        self._sides = sides
        self._files, self._items, self._records = sides.local.files, sides.remote, sides.records
        self._wishes = wishes
        self._rules = memory.rules  # of which only those that need no request are asked
        self._unsettled = unsettled
        self._remote_folders = folders_of(sides.remote)
        self._live_items = {item.id for item in sides.remote.values()}
        self._agreed_items = {record.item_id for record in sides.records.values()}
        self._agreed_texts = {record.sha256 for record in sides.records.values()}
        # For new files. Below zero the limit is wrong, which leaves it to the service.
        self._room = memory.settings.max_files - len(sides.remote) - len(sides.ignored_remote)
        self._plan = Plan()

    def plan(self) -> Plan:
        for path, reason in self._sides.local.obstacles.items():
            if self._wishes.direction is not Direction.PULL:
                self._report(path, Trouble.UNSTORABLE, reason)
            elif path in self._items or path in self._remote_folders:
                self._report(path, Trouble.UNWRITABLE, reason)
        steps: list[Step] = []
        claimed: set[str] = set()
        for moved in find_moved(self._sides):
            if claimed.isdisjoint(moved) and (found := self._follow(moved)) is not None:
                steps += found
                claimed.update(moved)
        for path in sorted({*self._files, *self._items, *self._records} - claimed):
            if not self._is_unknown(path) and (action := self._compare(path)):
                steps.append(Step(action, path))
        held = self._hold_mass_deletes(steps)
        for step in steps:
            self._admit(step, held=step.path in held)
        return self._plan

    def _is_unknown(self, path: str) -> bool:
        return path in self._unsettled or lies_in(path, self._sides.local.obstacles)

    def _compare(self, path: str) -> Action | None:
        file, item, record = self._files.get(path), self._items.get(path), self._records.get(path)
        local, remote, base = (side.sha256 if side else None for side in (file, item, record))
        if local == remote:
            if item is None:
                return Action.FORGET
            return None if record and record.describes(item) else Action.AGREE
        if local == base:
            return Action.PULL if item else Action.DELETE_LOCAL
        if file is None:
            is_as_agreed = item and record and (item.id, remote) == (record.item_id, base)
            return Action.DELETE_REMOTE if is_as_agreed else Action.PULL
        if item is None or remote == base:
            return Action.PUSH
        if record is None:  # both began it, unless one side has moved another file there
            is_moved = item.id in self._agreed_items or (file.size and local in self._agreed_texts)
            is_related = not (self._sides.is_first or is_moved)
        else:  # if the recorded item lives on under another name, this is an unrelated text
            is_ours = record.item_id == item.id or record.item_id not in self._live_items
            is_related = is_ours and base != UNKNOWN_BASE
        return Action.MERGE if is_related and can_merge(path) else Action.CONFLICT

    def _follow(self, moved: Moved) -> list[Step] | None:
        """None if the rename can't be repeated, so that each path is to be judged by itself."""
        recorded, local, remote = moved
        if any(map(self._is_unknown, moved)):
            return []
        if remote == recorded:
            clash = names.clash(local, self._items.__contains__, self._remote_folders.__contains__)
            return None if clash else [Step(Action.RENAME_REMOTE, remote, local)]
        steps = [] if local == recorded else [Step(Action.FOLLOW, recorded, local)]
        if local == remote:
            return steps
        if not (remote in self._files or remote in self._records or self._local_clash(remote)):
            return [*steps, Step(Action.RENAME_LOCAL, local, remote)]  # the service's name wins
        if self._is_edited(local) and self._is_superseded(remote):
            return [Step(Action.DELETE_LOCAL, remote)]  # so that the edit can follow its file
        return None

    def _is_edited(self, path: str) -> bool:
        record = self._records.get(path)
        return record is not None and self._files[path].sha256 != record.sha256

    def _is_superseded(self, path: str) -> bool:
        record = self._records.get(path)
        if record is None or path not in self._files:
            return False
        return record.item_id not in self._live_items and not self._is_edited(path)

    def _hold_mass_deletes(self, steps: list[Step]) -> set[str]:
        """A hold is recorded, or new files would dilute the share until the deletes went ahead."""
        held: set[str] = set()
        if self._wishes.allow_deletes:
            return held
        total = len(self._records) - sum(step.action is Action.FORGET for step in steps)
        for action in sorted(DELETES):
            doomed = [step.path for step in steps if step.action is action]
            is_all = len(doomed) >= 2 and len(doomed) + self._count_revived(steps, action) == total
            is_mass = is_all or len(doomed) > max(total / 2, _FEW_DELETES)
            for path in doomed:
                if self._records[path].held:
                    held.add(path)
                elif is_mass:
                    held.add(path)
                    self._plan.steps.append(Step(Action.HOLD, path))
        return held

    def _count_revived(self, steps: list[Step], delete: Action) -> int:
        """Files that the same side has lost, but whose change wins. It is emptied all the same."""
        is_local = delete is Action.DELETE_LOCAL
        revival, side = (Action.PUSH, self._items) if is_local else (Action.PULL, self._files)
        return sum(
            step.action is revival and step.path in self._records and step.path not in side
            for step in steps
        )

    def _admit(self, step: Step, *, held: bool) -> None:
        """Put `step` in the plan, or say why not, unless it only goes the other way."""
        action, direction = step.action, self._wishes.direction
        is_one_way = direction is not Direction.BOTH
        if is_one_way and self._is_changed_on_both_sides(step):
            message = f"it has changed on both sides, and {direction} doesn't merge"
            self._report(step.path, Trouble.BOTH_CHANGED, message)
        elif is_one_way and self._goes_the_other_way(action):
            self._plan.other_way.append(step)
        elif action in SENDS and (why := _refusal(lambda: self._check(step))):
            self._report(step.path, Trouble.UNSTORABLE, why)
        elif held or (action in DELETES and is_one_way and not self._wishes.allow_deletes):
            side = "here" if action is Action.DELETE_LOCAL else "in the scope"
            message = f"deleting it {side} waits for --allow-deletes"
            self._report(step.path, Trouble.DELETE_HELD, message)
        elif action is Action.PULL and (reason := self._why_unwritable(step.path)):
            self._report(step.path, Trouble.UNWRITABLE, reason)
        elif reason := self._why_unstorable(step):
            self._report(step.to or step.path, Trouble.UNSTORABLE, reason)
        else:
            self._plan.steps.append(step)

    def _check(self, step: Step) -> None:
        self._rules.check_writable()
        self._rules.check_unprotected(step.path)
        if step.action in (Action.RENAME_REMOTE, Action.DELETE_REMOTE):
            self._rules.check_may_go(step.path)

    def _goes_the_other_way(self, action: Action) -> bool:
        is_push = self._wishes.direction is Direction.PUSH
        return action in (WRITES_FOLDER if is_push else WRITES_SCOPE)

    def _is_changed_on_both_sides(self, step: Step) -> bool:
        if step.action in WRITES_BOTH:
            return True
        if not (step.to and self._goes_the_other_way(step.action)):
            return False
        if step.action is Action.RENAME_LOCAL:
            return self._is_edited(step.path)
        return self._items[step.path].sha256 != self._records[step.path].sha256

    def _why_unwritable(self, path: str) -> str | None:
        if path in self._files:
            return None
        if path in self._remote_folders:
            return "the scope has a folder of that name too"
        if path != paths.normalise(path):
            return "its name is not in Unicode's composed form (NFC)"
        return self._local_clash(path)

    def _why_unstorable(self, step: Step) -> str | None:
        if step.action is Action.RENAME_REMOTE and step.to:
            return self._why_bad_name(step.to)
        if step.action is not Action.PUSH and step.action not in WRITES_BOTH:
            return None
        file = self._files[step.path]
        if not file.is_text:
            return NOT_TEXT
        too_large = _refusal(lambda: self._rules.check_size(file.size))
        if too_large or step.path in self._items:
            return too_large
        return self._why_bad_name(step.path) or self._take_room()

    def _why_bad_name(self, path: str) -> str | None:
        """Against this plan's own picture of the scope, which a dry run makes up."""
        is_file, is_folder = self._items.__contains__, self._remote_folders.__contains__
        return _refusal(lambda: self._rules.check_name(path, is_file, is_folder))

    def _take_room(self) -> str | None:
        if self._room == 0:
            return "the scope is at its quota of files"
        self._room -= 1
        return None

    def _local_clash(self, path: str) -> str | None:
        why = names.clash(path, self._files.__contains__, self._sides.local.folders.__contains__)
        return why and f"here, {why}"

    def _report(self, path: str, reason: Trouble, message: str) -> None:
        self._plan.problems.append(Problem(path, reason, message))


def _refusal(check: Callable[[], None]) -> str | None:
    try:
        check()
    except StoreError as refusal:
        return refusal.message
    return None
