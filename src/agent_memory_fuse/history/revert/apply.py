"""Carrying out a plan, exactly as it was made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec

from agent_memory_fuse.history.revert.plans import RevertAction, RevertKind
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
)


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
    action: RevertAction, store: Store, memory: "Memory", copies: ScopeRecovery
) -> Item | None:
    """One guarded change. Returns the version that it made, or None for a deletion."""
    base = Exact.at(action.base)
    if action.kind is RevertKind.DELETE:
        if store.dialect is not Dialect.CURRENT:
            memory.check(Delete(action.path, base))
            await _keep(action, store, copies)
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


def carry_out(outcomes: Sequence[Outcome], write: Callable[[RevertAction], Item | None]) -> None:
    """Pass each action to `write`, keeping `outcomes` true even if this is interrupted.

    A file that is refused is left alone from then on, and so is one that holds lines which were to
    go back to it. Any other failure stops the plan.
    """
    newest: dict[str, Item | None] = {}  # by item id; None once it is to be left alone
    failed: set[str] = set()
    for outcome in outcomes:
        action = outcome.action
        failed.add(action.path)  # until it is done
        if not failed.isdisjoint(set(action.needs) - {action.path}):
            newest |= {action.base.id: None} if action.base else {}
            continue
        if planned := action.base:
            if (base := newest.get(planned.id, planned)) is None:
                continue
            action = msgspec.structs.replace(action, base=base)
        result, outcome.status = None, Status.UNKNOWN
        try:
            result = write(action)
            outcome.status = Status.DONE
            failed.remove(action.path)
        except ConfigError as error:
            outcome.status, outcome.error = Status.FAILED, error
        except StoreError as error:
            outcome.status = Status.UNKNOWN if error.outcome_open else Status.FAILED
            outcome.error = error
            if error.reason not in _ABOUT_ONE_FILE:
                return
        if planned:
            newest[planned.id] = result
