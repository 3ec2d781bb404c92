"""Carrying out a plan, exactly as it was made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec

from agent_memory_fuse.history.revert.plans import RevertAction, RevertKind
from agent_memory_fuse.memory.errors import NameRefused
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError
from agent_memory_fuse.model.items import Item
from agent_memory_fuse.model.store import Store

if TYPE_CHECKING:
    from agent_memory_fuse.memory.write.exact import ExactWriter

# These say nothing about the next file.
_ABOUT_ONE_FILE = (Reason.STALE_VERSION, Reason.ALREADY_EXISTS, Reason.CONTENT_TOO_LARGE)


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


async def perform(action: RevertAction, store: Store, writer: "ExactWriter") -> Item | None:
    """One guarded write. Returns the version that it made, or None for a deletion."""
    if action.source:
        content = await store.version_content(action.source)
        if content is None:
            raise ConfigError(f"version {action.source.id} has been redacted or purged")
        if action.base:
            return await writer.update(action.base, content)
        try:
            return await writer.create(action.path, content)
        except NameRefused as refusal:
            if refusal.hides_files and not await _held_together(store, action.path):
                raise
            return await writer.create(action.path, content, held_before=True)
    assert action.base
    if action.kind is RevertKind.RENAME and action.to:
        return await writer.rename(action.base, action.to)
    await writer.delete(action.base)
    return None


async def _held_together(store: Store, path: str) -> bool:
    """Whether the scope once had a file at `path` beside one that is in its way."""
    from agent_memory_fuse.history.archive import Archive  # here, as it imports trio

    ledger = await Archive(store).ledger()

    def clashes(other: str | None) -> bool:
        if other is None or other == path:
            return False
        return paths.is_within(other, path) or paths.is_within(path, other)

    return any(
        ours.at(step.version.created_at).path == path
        and clashes(theirs.at(step.version.created_at).path)
        for theirs in ledger.timelines
        if any(clashes(step.path) for step in theirs.steps)
        for ours in ledger.once_at(path)
        for step in (*ours.steps, *theirs.steps)
    )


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
