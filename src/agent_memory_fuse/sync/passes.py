"""One pass: look at both sides, then plan and apply until nothing more can be done.

Each round applies one kind of step and plans anew, so a step that others enable, or that a race
has outdated, needs no special case. A pass may be cancelled or killed anywhere.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import trio

from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.merge.similarity import Features, features
from agent_memory_fuse.model.errors import ConfigError, Refusal, StoreError
from agent_memory_fuse.model.items import Item
from agent_memory_fuse.sync.apply.applier import Applier
from agent_memory_fuse.sync.apply.displaced import collect_late_writes, copy_aside
from agent_memory_fuse.sync.apply.outcomes import OnProgress, Outcomes
from agent_memory_fuse.sync.apply.push import Link, Pusher
from agent_memory_fuse.sync.last_copies import ERASED, LastCopies
from agent_memory_fuse.sync.plan.reconcile import Policy, reconcile
from agent_memory_fuse.sync.plan.renames import find_moved_locally
from agent_memory_fuse.sync.plan.rollback import is_erased
from agent_memory_fuse.sync.plan.sides import (
    UNKNOWN_BASE,
    Direction,
    LocalFile,
    Record,
    Scan,
    Sides,
    lies_in,
)
from agent_memory_fuse.sync.plan.steps import (
    DELETES,
    WRITES_BOTH,
    WRITES_FOLDER,
    WRITES_SCOPE,
    Action,
    Plan,
    Problem,
    Report,
    Step,
    Trouble,
    Withheld,
)
from agent_memory_fuse.sync.scan.folder import CLOCK_TICK, MARKER, Folder
from agent_memory_fuse.sync.scan.ignore import Ignored, is_ignore_file
from agent_memory_fuse.sync.scan.last_listing import LastListing
from agent_memory_fuse.sync.scan.local import scan
from agent_memory_fuse.sync.scan.remote import list_scope
from agent_memory_fuse.sync.state.intents import Intent, Rename, Save, Swap
from agent_memory_fuse.sync.state.marker import Binding

# A bound for sides that change as fast as they are synced. A busy pass takes about ten.
_MOST_ROUNDS = 100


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


class Pass:
    def __init__(
        self,
        link: Link,
        folder: Folder,
        binding: Binding,
        last_listing: LastListing,
        wishes: Wishes,
    ) -> None:
        self._last_listing = last_listing
        self._memory = link.memory
        self._folder = folder
        self._binding = binding
        self._state = state = binding.state
        self._wishes = wishes
        self._sides = sides = Sides(Scan(), {}, state.records, self._features, binding.is_first)
        self._known_features: dict[str, Features] = {}
        self._ignored_remote: dict[str, Item] = {}
        self._report = Report(first_sync=binding.is_first)
        self._outcomes = Outcomes(self._report, wishes.on_progress)
        self._pusher = Pusher(
            link, folder, state, sides, self._is_ready, may_merge=wishes.direction is Direction.BOTH
        )
        self._last_copies = LastCopies(
            link.memory, sides, self._set_record, allow_deletes=wishes.allow_deletes
        )
        self._applier = Applier(link.memory, folder, state, sides, self._pusher, self._outcomes)
        self._plan = Plan()
        self._is_changing = False

    async def run(self) -> Report:
        """A failure of the service is in the report. Raises ConfigError or OSError."""
        try:
            await (self._foresee() if self._wishes.dry_run else self._synchronise())
        except StoreError as error:
            self._report.failure = error
        finally:
            combined = {step.path for step in self._report.changes if step.action in WRITES_BOTH}
            self._report.unseen_pulls = sorted(combined & self._pusher.unseen_pulls)
            self._wishes.on_changes(self._report)
        if self._is_changing:
            self._applier.puller.conclude()
            self._state.drop_spare_texts()
            self._renew_marker()
        elif not (self._wishes.dry_run or self._report.failure) and self._binding.is_behind():
            self._renew_marker()
        self._report.problems = self._problems()
        self._report.other_way = self._plan.other_way
        self._report.left_out = dict(sorted(self._sides.local.left_out.items()))
        self._report.scope_is_empty = not (self._sides.remote or self._ignored_remote)
        return self._report

    async def _synchronise(self) -> None:
        recalled = None
        if self._state.intents or self._binding.is_first or self._folder.has_leftovers():
            await self._settle()
        elif self._wishes.may_skip_listing and (recalled := await self._last_listing.recall()):
            self._sides.remote = recalled
        else:
            await self._list()
        if self._wishes.direction is not Direction.PUSH:
            self._report.changes += collect_late_writes(self._folder)
        await self._scan()
        if recalled and self._due_steps():
            await self._list()
            await self._scan()
        if await self._waits_as_erased():
            return
        for _ in range(_MOST_ROUNDS):
            if not await self._next_round():
                return
        for step in self._due_steps():
            self._plan.problems.append(Problem(step.path, Trouble.UNFINISHED, "it keeps changing"))

    async def _settle(self) -> None:
        """Learn what became of the changes that an earlier pass began. Ends with a listing."""

        async def settle(intent: Intent) -> None:
            assert not isinstance(intent, Swap)
            try:
                may_send = self._wishes.direction is not Direction.PULL
                if step := await self._pusher.settle(intent, may_send=may_send):
                    self._outcomes.note(step, None)
            except StoreError as error:
                self._outcomes.note_failure(intent.path, error)

        await self._list()  # first, so that wrong flags tie no folder to a scope that isn't there
        await self._scan()  # for how the names are spelled
        if self._binding.is_first:  # or a later pass would take these for files that both began
            for path in self._sides.local.files.keys() & self._sides.remote.keys():
                self._state.set_record(path, Record("", UNKNOWN_BASE))
        self._begin_changing()
        self._applier.puller.conclude()
        if intents := list(self._state.intents.values()):
            await for_each(intents, settle)
            await self._list()

    async def _next_round(self) -> bool:
        """False if there was nothing to do."""
        steps = self._due_steps()
        # They decide what else there is to do.
        steps = [step for step in steps if any(map(is_ignore_file, step.paths))] or steps
        for actions, apply in self._applier.rounds.items():
            if chosen := [step for step in steps if step.action in actions]:
                if await self._last_copies.check(chosen, self._outcomes.problems):
                    return True
                self._begin_changing()
                self._keep_last_copies(chosen)
                self._outcomes.begin(chosen)
                await apply(chosen)
                break
        else:
            return False
        outcomes = self._outcomes
        if chosen[0].action in WRITES_FOLDER:
            # Time for a write that slips in to finish, and for the new files' stamps to count.
            await trio.sleep(2 * CLOCK_TICK)
            self._applier.puller.conclude()
            outcomes.scan_again = True
        self._state.commit()
        if outcomes.list_again:
            await self._list()
        if outcomes.list_again or outcomes.scan_again:
            await self._scan()
        outcomes.list_again = outcomes.scan_again = False
        return True

    def _keep_last_copies(self, steps: list[Step]) -> None:
        for step in steps:
            if step.action is Action.DELETE_LOCAL and step.path in self._last_copies.unproven:
                with suppress(FileNotFoundError):
                    self._report.set_aside[step.path] = copy_aside(self._folder, step.path)

    async def _waits_as_erased(self) -> bool:
        remote, live = self._memory.remote, self._sides.remote | self._ignored_remote
        if self._wishes.allow_deletes or remote.generated:
            return False
        if not await is_erased(remote.store, self._sides.records, live):
            return False
        here = self._sides.local.files
        if here.keys().isdisjoint(self._sides.records) and not find_moved_locally(self._sides):
            return False  # the folder was emptied too
        self._plan = Plan(problems=[Problem(path, Trouble.DELETE_HELD, ERASED) for path in here])
        return True

    def _set_record(self, path: str, record: Record) -> None:
        if self._wishes.dry_run:
            self._sides.records[path] = record
        else:
            self._begin_changing()
            self._state.set_record(path, record)

    def _features(self, digest: str, path: str) -> Features | None:
        if digest not in self._known_features:
            text, file = self._state.text(digest), self._sides.local.files.get(path)
            if text is None and file and file.is_text and file.sha256 == digest:
                with suppress(OSError):
                    text = self._folder.read(path).content
            if text is not None:
                self._known_features[digest] = features(text[: self._memory.settings.max_file_size])
        return self._known_features.get(digest)

    async def _foresee(self) -> None:
        """Renames and deletes enable other steps, so they are imagined done."""
        await self._list()
        await self._scan()
        if await self._waits_as_erased():
            return
        sides, changes, local_paths = self._sides, self._report.changes, dict[str, str]()
        for _ in range(_MOST_ROUNDS):
            steps = self._due_steps()
            if await self._last_copies.check(steps, self._outcomes.problems):
                steps = self._due_steps()
            if not (first := [step for step in steps if step.to or step.action in DELETES]):
                break
            changes += (step for step in first if step.action is not Action.FOLLOW)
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
            elif step.action in WRITES_SCOPE | WRITES_BOTH:
                try:
                    local_path = local_paths.get(step.path, step.path)
                    changes.append(await self._pusher.foresee(step, local_path))
                except (Withheld, Refusal, OSError) as error:
                    self._outcomes.note(step, error)

    async def _list(self) -> None:
        self._sides.remote = await list_scope(self._memory, self._wishes.on_progress)
        self._ignored_remote = {}
        self._last_listing.keep(self._sides.remote)

    async def _scan(self) -> None:
        ignored, listed = Ignored(self._folder), self._sides.remote | self._ignored_remote
        shared = {path: item.sha256 for path, item in listed.items()}
        known = self._state.stamps, shared | dict.fromkeys(self._sides.records)
        local = await trio.to_thread.run_sync(scan, self._folder, ignored, *known)
        self._require_marker()
        if self._binding.is_stray and local.files and not (listed or self._is_changing):
            raise ConfigError(
                "the scope is empty, though this folder or its original was synced with it; "
                f"delete {self._folder.path}{MARKER} to upload the files, or delete the files"
            )
        self._sides.local = local
        self._ignored_remote = {}
        for path, item in listed.items():
            if ignored.is_named(path) or lies_in(path, local.left_out):
                self._ignored_remote[path] = item
            elif reason := ignored.why_withheld(path, is_folder=False, is_new=False):
                self._ignored_remote[path], local.left_out[path] = item, reason
        self._sides.remote = {
            p: item for p, item in listed.items() if p not in self._ignored_remote
        }
        if not self._wishes.dry_run:
            self._state.set_stamps(local.files)
            self._state.commit()

    def _due_steps(self) -> list[Step]:
        settings = self._memory.settings
        room = settings.max_files - len(self._sides.remote) - len(self._ignored_remote)
        policy = Policy(
            direction=self._wishes.direction,
            allow_deletes=self._wishes.allow_deletes,
            rules=self._memory.rules,
            room=room if room >= 0 else None,
        )
        unsettled = {path for intent in self._state.intents.values() for path in _paths(intent)}
        self._plan = reconcile(self._sides, policy, unsettled)
        return [
            step
            for step in self._plan.steps
            if not self._waits_for_writer(step) and self._outcomes.may_try(step)
        ]

    def _waits_for_writer(self, step: Step) -> bool:
        sends = step.action in WRITES_SCOPE or step.action in WRITES_BOTH
        return sends and not all(map(self._is_ready, step.paths))

    def _is_ready(self, path: str) -> bool:
        return self._wishes.is_ready(path, self._sides.local.files.get(path))

    def _begin_changing(self) -> None:
        self._last_listing.forget()
        if not self._is_changing:
            self._renew_marker()
            self._is_changing = True

    def _renew_marker(self) -> None:
        self._require_marker()
        self._binding.renew()

    def _require_marker(self) -> None:
        if not self._binding.is_intact():
            raise ConfigError(f"{self._folder.path}{MARKER} changed during the sync; run it again")

    def _problems(self) -> list[Problem]:
        message = "an earlier change to it is not settled yet; a sync in both directions does that"
        problems = {p: Problem(p, Trouble.UNFINISHED, message) for p in self._state.intents}
        problems |= {problem.path: problem for problem in self._plan.problems}
        return [problem for _, problem in sorted((problems | self._outcomes.problems).items())]


def _paths(intent: Intent) -> tuple[str, ...]:
    if isinstance(intent, Rename):
        return intent.path, intent.to
    return (
        (intent.path, intent.copy) if isinstance(intent, Save) and intent.copy else (intent.path,)
    )
