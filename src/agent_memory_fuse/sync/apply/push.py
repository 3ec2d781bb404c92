"""Changes to the scope. Each is checked against the live item, recorded, and then sent."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.model import changes, paths
from agent_memory_fuse.model.changes import Attempt, Base, Exact, Move, NewName, Write
from agent_memory_fuse.model.errors import FailureClass, MergeConflict, Reason, StoreError
from agent_memory_fuse.model.items import Item, sha256
from agent_memory_fuse.sync.apply.bases import Bases
from agent_memory_fuse.sync.plan.conflicts import conflict_paths
from agent_memory_fuse.sync.plan.sides import UNKNOWN_BASE, Record, Sides
from agent_memory_fuse.sync.plan.steps import Action, Outdated, Step, Withheld
from agent_memory_fuse.sync.scan.folder import Folder
from agent_memory_fuse.sync.state.database import EMPTY, State
from agent_memory_fuse.sync.state.intents import Delete, Rename, Save

# If history hasn't shown what became of a write by now, it never will.
_SETTLING_GIVES_UP_AFTER = 600
_WAIT_PER_WRITE = 0.001  # for others to join a commit


@dataclass(frozen=True, slots=True)
class Link:
    """The way to the scope."""

    memory: Memory
    session: str
    # The scope as seen by a session that has been writing for so many seconds.
    resume: Callable[[str, float], AbstractAsyncContextManager[Memory]]


class Pusher:
    """A step raises Outdated, StoreError or OSError, or returns what it did."""

    def __init__(
        self,
        link: Link,
        folder: Folder,
        state: State,
        sides: Sides,
        is_ready: Callable[[str], bool],
        *,
        may_merge: bool,
    ) -> None:
        self._link = link
        self._memory = link.memory
        self._folder = folder
        self._state = state
        self._sides = sides
        self._append_only = link.memory.rules.append_only.naming
        self._is_ready = is_ready
        self._may_merge = may_merge
        self._bases = Bases(link.memory, folder, state)
        self.unseen_pulls: set[str] = set()
        self._next_commit = trio.Event()

    async def send(self, step: Step) -> Step:
        """Store the local text, a merge of it, or a copy. The pull that follows is ordinary."""
        path, live = step.path, None
        # Any other name has two stored forms, and a create would be refused for only one.
        if path in self._sides.remote or not paths.is_markdown(path):
            live = await self.confirm(path, any_text=step.action is not Action.PUSH)
        own = self._read(path)
        base = await self._base(step, path, own, live)
        if live is None or base is None:
            await self._save(path, own, own, live.item if live else None)
            return step
        if (merged := await self._merged(step, base, own, live)) is not None:
            try:
                await self._save(path, merged, own, live.item)
                return Step(Action.MERGE, path)
            except StoreError as error:
                if error.reason is not Reason.CONTENT_TOO_LARGE:
                    raise
        copy = await self._place_for_copy(path, base, sha256(own))
        await self._save(path, own, own, live.item, copy)
        return Step(Action.CONFLICT, path, copy)

    async def foresee(self, step: Step, local_path: str) -> Step:
        """What `send` would do. Each side may have the file under another name as yet."""
        listed, record = self._sides.remote.get(step.path), self._sides.records.get(step.path)
        is_in_doubt = record and (record.earlier or not listed or self._append_only(step.path))
        own = self._folder.read(local_path).content
        if step.action is Action.PUSH and not (is_in_doubt or self._bases.secrets(step.path, own)):
            return step
        remote_path = paths.without_suffix(listed.path) if listed else step.path
        live = await self._memory.fresh.current(remote_path)
        base = await self._base(step, local_path, own, live)
        if live is None or base is None:
            return step
        if await self._merged(step, base, own, live) is not None:
            return Step(Action.MERGE, step.path)
        copy = await self._place_for_copy(step.path, base, sha256(own))
        return Step(Action.CONFLICT, step.path, copy)

    async def rename(self, step: Step) -> Step:
        live = await self.confirm(step.path, any_text=True)
        assert live is not None and step.to is not None
        if not paths.is_markdown(step.to):
            await self.confirm(step.to)
        move = Move(step.path, step.to, Exact.at(live.item), name=NewName.LISTED)
        await self._begin(intent := Rename(step.path, step.to, live.item.id))
        try:
            moved = await self._memory.apply(move)
        except StoreError as error:
            self._end_unless_open(intent, error)
            raise
        self._state.move_record(step.path, step.to)
        self._state.end(intent)
        del self._sides.remote[step.path]
        self._sides.remote[step.to] = moved
        return step

    async def delete(self, step: Step) -> Step:
        live = await self.confirm(step.path)
        if live is None or self._folder.has_file(step.path):
            raise Outdated
        await self._begin(intent := Delete(step.path, live.item.id))
        try:
            await self._memory.apply(changes.Delete(step.path, Exact.at(live.item)))
        except StoreError as error:
            self._end_unless_open(intent, error)
            raise
        self._state.set_record(step.path, None)
        self._state.end(intent)
        del self._sides.remote[step.path]
        return step

    async def confirm(self, path: str, *, any_text: bool = False) -> Fetched | None:
        """The live item at `path`. Raises Outdated unless it is what was listed."""
        listed, live = self._sides.remote.get(path), await self._memory.fresh.current(path)
        if live:
            self._sides.remote[path] = live.item
        if listed and not (live and live.item.id == listed.id):
            raise Outdated(list_again=True)
        if live and not (listed and (any_text or listed.sha256 == live.item.sha256)):
            raise Outdated
        return live

    async def settle(self, intent: Save | Rename | Delete, *, may_send: bool) -> Step | None:
        """Find out what became of an earlier pass's write. It stays open if that isn't possible."""
        if isinstance(intent, Save):
            return await self._settle_save(intent, may_send=may_send)
        is_rename = isinstance(intent, Rename)
        to = intent.to if isinstance(intent, Rename) else intent.path
        live = await self._memory.fresh.current(to)
        is_there = live is not None and live.item.id == intent.item_id
        if is_rename and is_there:
            self._state.move_record(intent.path, to)
        elif not (is_rename or is_there):
            self._state.set_record(intent.path, None)
        self._state.end(intent)
        return None

    async def _settle_save(self, save: Save, *, may_send: bool) -> Step | None:
        live = await self._memory.fresh.current(save.copy or save.path)
        content, age = self._state.text(save.sha256), max(time.time() - save.sent_at, 0)
        if live and live.item.sha256 == save.sha256:
            return self._landed(save, live.item)
        if content is None:
            self._give_up(save)
            return None
        if not may_send:
            return None
        write = _write(save, content)
        write.unsettled = Attempt(None if save.copy else save.base, content, content)
        try:
            # History knows the write by its author, and a create also by its time.
            async with self._link.resume(save.session, age) as memory:
                return self._landed(save, await memory.apply(write))
        except StoreError as error:
            if write.unsettled is None:  # it hasn't landed, and now it can't
                self._state.end(save)
                return None
            if age < _SETTLING_GIVES_UP_AFTER or not error.outcome_open:
                raise
        await self._memory.fresh.current(save.path)  # raises if the cause was an outage
        self._give_up(save)
        return None

    def _give_up(self, save: Save) -> None:
        """Either text may be the base. With none, sides that differ are a conflict."""
        if not save.copy:
            record = self._state.records.get(save.path) if save.base else None
            self._state.set_record(
                save.path, Record(record.item_id if record else "", UNKNOWN_BASE)
            )
        self._state.end(save)

    def _read(self, path: str) -> bytes:
        """The text as it is now, so that a file that never stops changing still goes up."""
        content, self._sides.local.files[path] = self._folder.read(path)
        if not self._is_ready(path):
            raise Outdated
        return content

    async def _base(
        self, step: Step, local_path: str, own: bytes, live: Fetched | None
    ) -> Record | None:
        """On which to combine `own` with `live`. None if it is to be stored as it is."""
        self._bases.refuse_secrets(step.path, own, live.content if live else None)
        if (record := self._sides.records.get(step.path)) is None:
            return Record(live.item.id, EMPTY) if live else None
        if live is None:
            await self._bases.refuse_if_redacted(record)
            return None
        base = await self._bases.of_edit(local_path, own, record)
        if self._append_only(step.path):  # now, or the text would go to a conflict copy
            old = await self._bases.text(base) or b""
            self._memory.rules.check_only_adds(step.path, lambda: own.startswith(old))
        if base is record:
            return None if step.action is Action.PUSH else base
        if not self._may_merge:
            raise Withheld(
                "nothing shows that its writer saw the last pull, and push doesn't merge"
            )
        self.unseen_pulls.add(step.path)
        return base

    async def _merged(self, step: Step, record: Record, own: bytes, live: Fetched) -> bytes | None:
        if step.action is Action.CONFLICT or (base := await self._bases.text(record)) is None:
            return None
        try:
            merged = (await self._memory.merge(Write(step.path, own), Base.of(base), live)).content
        except MergeConflict:
            return None
        return merged if len(merged) <= self._memory.settings.max_file_size else None

    async def _place_for_copy(self, path: str, base: Record, digest: str) -> str:
        await self._bases.refuse_if_redacted(base)
        for copy in conflict_paths(path, digest):
            live = await self._memory.fresh.current(copy)
            holders = (live.item if live else None, self._sides.local.files.get(copy))
            is_free = all(holder is None or holder.sha256 == digest for holder in holders)
            # One that is on record and missing on a side is about to be deleted.
            if is_free and (all(holders) or copy not in self._state.records):
                if live:
                    self._sides.remote[copy] = live.item
                return copy
        raise AssertionError("the names never run out")

    async def _save(
        self, path: str, content: bytes, own: bytes, base: Item | None, copy: str | None = None
    ) -> None:
        digests = self._state.keep_text(content), self._state.keep_text(own)
        save = Save(path, *digests, base, copy, self._link.session, time.time())
        await self._begin(save)
        item = self._sides.remote.get(copy or path)
        if item is None or item.sha256 != save.sha256:
            write = _write(save, content)
            try:
                item = await self._memory.apply(write)
            except StoreError:
                if write.unsettled is None:
                    self._state.end(save)
                raise
        self._landed(save, item)
        self._sides.remote[copy or path] = item

    def _landed(self, save: Save, item: Item) -> Step:
        """The local text is the base from now on, so that only later edits count as changes."""
        holder = save.base if save.copy and save.base else item
        record = Record(holder.id, save.own_sha256, seq=item.seq, updated_ns=item.updated_ns)
        if record.trace != (item.id, item.sha256):
            record = replace(record, stored_in=item.id, stored_as=item.sha256)
        self._state.set_record(save.path, record)
        self._state.end(save)
        if save.copy:
            return Step(Action.CONFLICT, save.path, save.copy)
        return Step(Action.PUSH if save.sha256 == save.own_sha256 else Action.MERGE, save.path)

    async def _begin(self, intent: Save | Rename | Delete) -> None:
        """On the disk before it is sent. The first to wake commits for all who wait."""
        self._state.begin(intent)
        committed = self._next_commit
        with trio.move_on_after(_WAIT_PER_WRITE * self._memory.writes_at_once()):
            await committed.wait()
        if not committed.is_set():
            self._state.commit()
            committed.set()
            self._next_commit = trio.Event()

    def _end_unless_open(self, intent: Rename | Delete, error: StoreError) -> None:
        if error.reason.failure_class is not FailureClass.RETRYABLE:
            self._state.end(intent)


def _write(save: Save, content: bytes) -> Write:
    base = Exact.at(None if save.copy else save.base)
    return Write(save.copy or save.path, content, base=base, name=NewName.LISTED)
