"""Carrying out one round's steps."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import FULL_PAGE_SIZE
from agent_memory_fuse.sync.apply.outcomes import Outcomes
from agent_memory_fuse.sync.apply.pull import Puller
from agent_memory_fuse.sync.apply.push import Pusher
from agent_memory_fuse.sync.plan.sides import Record, Sides
from agent_memory_fuse.sync.plan.steps import Action, Outdated, Step, Withheld
from agent_memory_fuse.sync.scan.folder import Folder
from agent_memory_fuse.sync.scan.remote import fetch_pages
from agent_memory_fuse.sync.state.database import State


class Applier:
    def __init__(
        self,
        memory: Memory,
        folder: Folder,
        state: State,
        sides: Sides,
        pusher: Pusher,
        outcomes: Outcomes,
    ) -> None:
        self._memory = memory
        self._folder = folder
        self._state = state
        self._sides = sides
        self._pusher = pusher
        self._outcomes = outcomes
        self.puller = Puller(folder, state, sides, outcomes.note)
        # In this order. Texts are stored before anything is deleted, since the disk may not last.
        self.rounds: dict[tuple[Action, ...], Callable[[list[Step]], Awaitable[None]]] = {
            (Action.FOLLOW, Action.FORGET): self._update_records,
            (Action.RENAME_LOCAL,): self._rename_local,
            (Action.RENAME_REMOTE,): self._send,
            (Action.AGREE, Action.HOLD): self._update_records,
            (Action.PUSH, Action.MERGE, Action.CONFLICT): self._send,
            (Action.DELETE_REMOTE,): self._send,
            (Action.DELETE_LOCAL,): self._delete_local,
            (Action.PULL,): self._pull,
        }

    async def _update_records(self, steps: list[Step]) -> None:
        state = self._state
        for step in steps:
            path = step.path
            if step.to:
                state.move_record(path, step.to)
            elif step.action is Action.FORGET:
                state.set_record(path, None)
            elif step.action is Action.HOLD:
                state.set_record(path, replace(state.records[path], held=True))
            else:
                item, old = self._sides.remote[path], state.records.get(path)
                earlier = old.earlier if old and old.sha256 == item.sha256 else ()
                state.set_record(path, Record.of(item, earlier))
                with suppress(OSError):  # the base is then sought in history
                    state.keep_text(self._folder.read(path).content)

    async def _send(self, steps: list[Step]) -> None:
        pusher = self._pusher
        methods = {
            Action.PUSH: pusher.send,
            Action.MERGE: pusher.send,
            Action.CONFLICT: pusher.send,
            Action.RENAME_REMOTE: pusher.rename,
            Action.DELETE_REMOTE: pusher.delete,
        }

        async def send(step: Step) -> None:
            try:
                if self._outcomes.quota_error and step.path not in self._sides.remote:
                    raise self._outcomes.quota_error
                done = await methods[step.action](step)
            except (Outdated, Withheld, StoreError, OSError) as error:
                self._outcomes.note(step, error)
            else:
                self._outcomes.note(done, None)

        await self._memory.write_each(steps, send, lambda step: step.paths)

    async def _rename_local(self, steps: list[Step]) -> None:
        self.puller.rename(steps)

    async def _delete_local(self, steps: list[Step]) -> None:
        """A listing is no snapshot, so only the item's own absence counts."""

        async def confirm_gone(path: str) -> None:
            await self._pusher.confirm(path)

        await self._ask_and_receive(steps, confirm_gone)

    async def _pull(self, steps: list[Step]) -> None:
        async def receive(versions: dict[str, Fetched]) -> None:
            # Another item may have taken the name since it was listed.
            for path in [p for p, new in versions.items() if new.item.id != remote[p].id]:
                del versions[path]
                self._outcomes.note(Step(Action.PULL, path), Outdated(list_again=True))
            remote.update({path: replace(new.item, content=None) for path, new in versions.items()})
            await self.puller.receive(versions)

        async def fetch(path: str) -> Fetched | None:
            return await self._pusher.confirm(path, any_text=True)

        remote = self._sides.remote
        rest = await fetch_pages(self._memory, remote, [step.path for step in steps], receive)
        await self._ask_and_receive([Step(Action.PULL, path) for path in rest], fetch)

    async def _ask_and_receive(
        self, steps: list[Step], ask: Callable[[str], Awaitable[Fetched | None]]
    ) -> None:
        answers: dict[str, Fetched | None] = {}

        async def gather(step: Step) -> None:
            try:
                answers[step.path] = await ask(step.path)
            except (Outdated, StoreError) as error:
                self._outcomes.note(step, error)

        for start in range(0, len(steps), FULL_PAGE_SIZE):
            await for_each(steps[start : start + FULL_PAGE_SIZE], gather, FULL_PAGE_SIZE)
            await self.puller.receive(answers)
            answers.clear()
