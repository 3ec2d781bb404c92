"""Carrying out a plan, exactly as it was made."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec

from agent_memory_fuse.history.revert.plans import RevertAction, RevertKind
from agent_memory_fuse.memory.parallel import for_each, names_meet
from agent_memory_fuse.model.changes import Delete, Exact, Move, NewName, Write
from agent_memory_fuse.model.errors import ConfigError, Reason, Refusal, StoreError
from agent_memory_fuse.model.items import Dialect, Item
from agent_memory_fuse.model.store import Store
from agent_memory_fuse.recovery.folder import ScopeRecovery
from agent_memory_fuse.recovery.record import Copy

if TYPE_CHECKING:
    from agent_memory_fuse.memory.memory import Memory

KEPT_IN_RECOVERY = (
    "the legacy dialect can't find a deleted file's history, so each file is kept as a recovery "
    "copy before it is deleted; `recover list` shows it, and `recover apply ID` brings it back"
)

# These say nothing about the next file.
_ABOUT_ONE_FILE = (
    Reason.STALE_VERSION,
    Reason.ALREADY_EXISTS,
    Reason.CONTENT_TOO_LARGE,
    Reason.VALIDATION_FAILED,
    Reason.FORBIDDEN,
)

# What became of each action, and how many to pass the next time.
Results = tuple[Sequence[Item | StoreError | ConfigError | None], int]


class Status(StrEnum):
    NOT_TRIED = "not_tried"
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"  # it may have been carried out


@dataclass(slots=True)
class Outcome:
    action: RevertAction
    status: Status = Status.NOT_TRIED
    error: StoreError | ConfigError | None = None


async def perform(
    actions: list[RevertAction], store: Store, memory: "Memory", copies: ScopeRecovery
) -> Results:
    """All at once."""
    from agent_memory_fuse.memory.clock import deadline  # here, as it imports trio

    async def one(action: RevertAction) -> Item | StoreError | ConfigError | None:
        try:
            if action.kind is RevertKind.DELETE and store.dialect is not Dialect.CURRENT:
                memory.check(Delete(action.path, Exact.at(action.base)))
                await _keep(action, store, copies)
            with deadline(memory.settings.mutation_timeout):
                return await _change(action, store, memory)
        except (ConfigError, StoreError) as error:
            return error

    return await for_each(actions, one, len(actions)), memory.writes_at_once()


async def _change(action: RevertAction, store: Store, memory: "Memory") -> Item | None:
    """One guarded change. Returns the version that it made, or None for a deletion."""
    base = Exact.at(action.base)
    if action.kind is RevertKind.DELETE:
        return await memory.apply(Delete(action.path, base))
    content = await store.version_content(action.source) if action.source else action.merged or b""
    if content is None:
        assert action.source
        raise ConfigError(f"version {action.source.id} has been redacted or purged")

    async def apply(name: NewName) -> Item:
        if action.to:
            return await memory.apply(Move(action.path, action.to, base, name=name))
        return await memory.apply(Write(action.path, content, base=base, name=name))

    try:
        return await apply(NewName.UNKNOWN)
    except Refusal as refusal:
        from agent_memory_fuse.history.archive import Archive  # here, as it imports trio

        path = action.to or action.path
        if refusal.is_conflict and not (await Archive(store).ledger()).held_together(path):
            raise
    return await apply(NewName.HELD)


async def _keep(action: RevertAction, store: Store, copies: ScopeRecovery) -> None:
    """As a superseded copy, which stays until it is dropped and is applied only by its id."""
    import trio

    assert action.base
    item = await store.get(action.base.path, with_content=True)
    if not item or item.sha256 != action.base.sha256 or item.content is None:
        raise StoreError(Reason.STALE_VERSION, "someone has changed it since the plan was made")
    write, cause = Write(action.path, item.content), "deleted by undo or restore"
    copy = Copy.of(write, cause, datetime.now(UTC), copies.origin, copies.session)
    copy = msgspec.structs.replace(copy, superseded=True)
    try:
        await trio.to_thread.run_sync(copies.folder.keep, copy, item.content)
    except OSError as error:
        raise ConfigError(f"can't keep a copy in {copies.folder.path}: {error.strerror}") from None


def carry_out(outcomes: Sequence[Outcome], write: Callable[[list[RevertAction]], Results]) -> None:
    """Pass the actions to `write`, a few at once, keeping `outcomes` true if this is interrupted.

    A file that is refused is left alone from then on, and so is one that holds lines which were to
    go back to it. Any other failure stops the plan.
    """
    newest: dict[str, Item | None] = {}  # by item id; None once it is to be left alone
    failed: set[str] = set()
    waiting, at_once = deque(outcomes), 1

    def is_due(action: RevertAction) -> bool:
        failed.add(action.path)  # until it is done
        if not failed.isdisjoint(set(action.needs) - {action.path}):
            newest.update({action.base.id: None} if action.base else {})
            return False
        return not action.base or newest.get(action.base.id, action.base) is not None

    def on_newest(action: RevertAction) -> RevertAction:
        base = action.base and newest.get(action.base.id, action.base)
        return msgspec.structs.replace(action, base=base)

    while waiting:
        batch = [outcome for outcome in _independent(waiting, at_once) if is_due(outcome.action)]
        for outcome in batch:
            outcome.status = Status.UNKNOWN
        try:
            results, at_once = write([on_newest(outcome.action) for outcome in batch])
        except (ConfigError, StoreError) as error:
            results = [error] * len(batch)
        for outcome, result in zip(batch, results, strict=True):
            if isinstance(result, ConfigError | StoreError):
                is_open = isinstance(result, StoreError) and result.outcome_open
                outcome.status, outcome.error = Status.UNKNOWN if is_open else Status.FAILED, result
            else:
                outcome.status = Status.DONE
                failed.remove(outcome.action.path)
            if planned := outcome.action.base:
                newest[planned.id] = result if isinstance(result, Item) else None
            if isinstance(result, StoreError) and result.reason not in _ABOUT_ONE_FILE:
                waiting.clear()


def _independent(waiting: deque[Outcome], most: int) -> list[Outcome]:
    """Take the next few whose order doesn't matter. Another kind may need their names or quota."""
    taken, names, kind = list[Outcome](), list[str](), waiting[0].action.kind
    while waiting and len(taken) < most:
        action = waiting[0].action
        own = [action.path, action.to or action.path]
        if action.kind is not kind or names_meet([*own, *action.needs], names):
            break
        taken.append(waiting.popleft())
        names += own
    return taken
