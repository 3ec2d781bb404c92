"""Carrying out a plan, exactly as it was made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec

from agent_memory_fuse.history.revert.plans import RevertAction
from agent_memory_fuse.model.changes import Delete, Exact, Move, NewName, Write
from agent_memory_fuse.model.errors import ConfigError, Reason, Refusal, StoreError
from agent_memory_fuse.model.items import Item
from agent_memory_fuse.model.store import Store

if TYPE_CHECKING:
    from agent_memory_fuse.memory.memory import Memory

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


async def perform(action: RevertAction, store: Store, memory: "Memory") -> Item | None:
    """One guarded change. Returns the version that it made, or None for a deletion."""
    base = Exact.at(action.base)
    if not (action.source or action.to):
        return await memory.apply(Delete(action.path, base))
    content = await store.version_content(action.source) if action.source else b""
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


def carry_out(outcomes: Sequence[Outcome], write: Callable[[RevertAction], Item | None]) -> None:
    """Pass each action to `write`, keeping `outcomes` true even if this is interrupted.

    A file that is refused is left alone from then on. Any other failure stops the plan.
    """
    newest: dict[str, Item | None] = {}  # by item id; None once it is to be left alone
    for outcome in outcomes:
        action = outcome.action
        if planned := action.base:
            if (base := newest.get(planned.id, planned)) is None:
                continue
            action = msgspec.structs.replace(action, base=base)
        result, outcome.status = None, Status.UNKNOWN
        try:
            result = write(action)
            outcome.status = Status.DONE
        except ConfigError as error:
            outcome.status, outcome.error = Status.FAILED, error
        except StoreError as error:
            outcome.status = Status.UNKNOWN if error.outcome_open else Status.FAILED
            outcome.error = error
            if error.reason not in _ABOUT_ONE_FILE:
                return
        if planned:
            newest[planned.id] = result
