"""Changes to the scope. Each is checked against the live item, recorded, and then sent."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.model import changes, paths
from agent_memory_fuse.model.changes import Attempt, Base, Exact, Move, NewName, Write
from agent_memory_fuse.model.errors import MergeConflict, Reason, StoreError
from agent_memory_fuse.model.items import Item, sha256
from agent_memory_fuse.sync.apply.bases import base_of, refuse_if_redacted, secrets_in, text_of
from agent_memory_fuse.sync.plan.conflicts import conflict_paths
from agent_memory_fuse.sync.plan.sides import UNKNOWN_BASE, Record
from agent_memory_fuse.sync.plan.steps import Action, Direction, Outdated, Step
from agent_memory_fuse.sync.state.intents import Delete, Intent, Rename, Save, Swap
from agent_memory_fuse.sync.work import Work

# If history hasn't shown what became of a write by now, it never will.
_SETTLING_GIVES_UP_AFTER = 600


async def send(work: Work, steps: list[Step]) -> None:
    async def send_one(step: Step) -> None:
        with work.outcomes.trying(step):
            if work.outcomes.quota_error and step.path not in work.sides.remote:
                raise work.outcomes.quota_error
            if step.to:
                await _rename(work, step.path, step.to)
            elif step.action is Action.DELETE_REMOTE:
                await _delete(work, step.path)
            else:
                step = await _store(work, step)
            work.outcomes.note_done(step)

    await work.memory.write_each(steps, send_one, lambda step: step.paths)


async def foresee(work: Work, step: Step, local_path: str) -> Step:
    """What storing would do. Each side may have the file under another name as yet."""
    path, own = step.path, work.folder.read(local_path).content
    listed, record = work.sides.remote.get(path), work.sides.records.get(path)
    is_in_doubt = record and (
        record.earlier or not listed or work.memory.rules.append_only.naming(path)
    )
    if step.action is Action.PUSH and not (is_in_doubt or secrets_in(work, path, own)):
        return step
    live = await work.memory.fresh.current(paths.without_suffix(listed.path) if listed else path)
    base = await base_of(work, step, local_path, own, live)
    if live is None or base is None:
        return step
    if await _merged(work, step, base, own, live) is not None:
        return Step(Action.MERGE, path)
    return Step(Action.CONFLICT, path, await _place_for_copy(work, path, base, sha256(own)))


async def settle(work: Work, intent: Intent) -> None:
    """Find out what became of an earlier pass's write. It stays open if that isn't possible."""
    assert not isinstance(intent, Swap)
    try:
        if not isinstance(intent, Save):
            live = await work.memory.fresh.current(intent.paths[-1])
            is_there = live is not None and live.item.id == intent.item_id
            work.state.end(intent, has_happened=is_there == isinstance(intent, Rename))
        elif item := await _find_or_resend(work, intent):
            work.outcomes.note_done(_landed(work, intent, item))
    except StoreError as error:
        work.outcomes.note_failure(intent.path, error)


async def _find_or_resend(work: Work, save: Save) -> Item | None:
    """What it has made, if it has landed."""
    live = await work.memory.fresh.current(save.paths[-1])
    content, age = work.state.text(save.sha256), max(time.time() - save.sent_at, 0)
    if live and live.item.sha256 == save.sha256:
        return live.item
    if content is not None:
        if work.wishes.direction is Direction.PULL:
            return None
        write = _write(save, content)
        write.unsettled = Attempt(None if save.copy else save.base, content, content)
        try:
            # History knows the write by its author, and a create also by its time.
            async with work.link.resume(save.session, age) as memory:
                return await memory.apply(write)
        except StoreError as error:
            if write.unsettled is None:  # it hasn't landed, and now it can't
                work.state.end(save)
                return None
            if age < _SETTLING_GIVES_UP_AFTER or not error.outcome_open:
                raise
        await work.memory.fresh.current(save.path)  # raises if the cause was an outage
    if not save.copy:  # Either text may be the base. With none, sides that differ are a conflict.
        record = work.state.records.get(save.path) if save.base else None
        work.state.set_record(save.path, Record(record.item_id if record else "", UNKNOWN_BASE))
    work.state.end(save)
    return None


async def _rename(work: Work, path: str, to: str) -> None:
    live = await work.confirm(path, any_text=True)
    assert live is not None
    if not paths.is_markdown(to):
        await work.confirm(to)
    move = Move(path, to, Exact.at(live.item), name=NewName.LISTED)
    async with _under_way(work, Rename(path, to, live.item.id)):
        work.sides.remote[to] = await work.memory.apply(move)


async def _delete(work: Work, path: str) -> None:
    live = await work.confirm(path)
    if live is None or work.folder.has_file(path):
        raise Outdated
    async with _under_way(work, Delete(path, live.item.id)):
        await work.memory.apply(changes.Delete(path, Exact.at(live.item)))


@asynccontextmanager
async def _under_way(work: Work, intent: Rename | Delete) -> AsyncIterator[None]:
    await work.announce(intent)
    try:
        yield
    except StoreError as error:
        if not error.retryable:
            work.state.end(intent)
        raise
    work.state.end(intent, has_happened=True)
    del work.sides.remote[intent.path]


async def _store(work: Work, step: Step) -> Step:
    """The local text, a merge of it, or a copy. The pull that follows is ordinary."""
    path, live = step.path, None
    # Any other name has two stored forms, and a create would be refused for only one.
    if path in work.sides.remote or not paths.is_markdown(path):
        live = await work.confirm(path, any_text=step.action is not Action.PUSH)
    # The text as it is now, so that a file that never stops changing still goes up.
    own, work.sides.local.files[path] = work.folder.read(path)
    if not work.is_ready(path):
        raise Outdated
    base = await base_of(work, step, path, own, live)
    if live is None or base is None:
        await _save(work, path, own, own, live.item if live else None)
        return step
    if (merged := await _merged(work, step, base, own, live)) is not None:
        try:
            await _save(work, path, merged, own, live.item)
            return Step(Action.MERGE, path)
        except StoreError as error:
            if error.reason is not Reason.CONTENT_TOO_LARGE:
                raise
    copy = await _place_for_copy(work, path, base, sha256(own))
    return await _save(work, path, own, own, live.item, copy)


async def _merged(work: Work, step: Step, base: Record, own: bytes, live: Fetched) -> bytes | None:
    if step.action is Action.CONFLICT or (text := await text_of(work, base)) is None:
        return None
    try:
        merged = (await work.memory.merge(Write(step.path, own), Base.of(text), live)).content
    except MergeConflict:
        return None
    return merged if len(merged) <= work.memory.settings.max_file_size else None


async def _place_for_copy(work: Work, path: str, base: Record, digest: str) -> str:
    await refuse_if_redacted(work, base)
    for copy in conflict_paths(path, digest):
        live = await work.memory.fresh.current(copy)
        holders = (live.item if live else None, work.sides.local.files.get(copy))
        is_free = all(holder is None or holder.sha256 == digest for holder in holders)
        # One that is on record and missing on a side is about to be deleted.
        if is_free and (all(holders) or copy not in work.state.records):
            if live:
                work.sides.remote[copy] = live.item
            return copy
    raise AssertionError("the names never run out")


async def _save(
    work: Work, path: str, content: bytes, own: bytes, base: Item | None, copy: str | None = None
) -> Step:
    digests = work.state.keep_text(content), work.state.keep_text(own)
    await work.announce(save := Save(path, *digests, base, copy, work.link.session, time.time()))
    item = work.sides.remote.get(copy or path)
    if item is None or item.sha256 != save.sha256:
        write = _write(save, content)
        try:
            work.sides.remote[copy or path] = item = await work.memory.apply(write)
        except StoreError:
            if write.unsettled is None:
                work.state.end(save)
            raise
    return _landed(work, save, item)


def _landed(work: Work, save: Save, item: Item) -> Step:
    """The local text is the base from now on, so that only later edits count as changes."""
    holder = save.base if save.copy and save.base else item
    record = Record(holder.id, save.own_sha256, seq=item.seq, updated_ns=item.updated_ns)
    if record.trace != (item.id, item.sha256):
        record = replace(record, stored_in=item.id, stored_as=item.sha256)
    work.state.set_record(save.path, record)
    work.state.end(save)
    if save.copy:
        return Step(Action.CONFLICT, save.path, save.copy)
    return Step(Action.PUSH if save.sha256 == save.own_sha256 else Action.MERGE, save.path)


def _write(save: Save, content: bytes) -> Write:
    base = Exact.at(None if save.copy else save.base)
    return Write(save.paths[-1], content, base=base, name=NewName.LISTED)
