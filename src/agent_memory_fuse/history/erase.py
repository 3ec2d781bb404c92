"""Erasing one scope where the service can't: each file is deleted, and each version redacted."""

from collections.abc import Iterable
from itertools import count

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.timeline import Timeline
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.changes import Change, Delete, Exact, Redact
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Dialect, Version

_ROUNDS = 3  # A deletion is a version too, and someone may write meanwhile.


async def erase_scope(archive: Archive, memory: Memory) -> list[str]:
    """Returns what is left. A failure that is about more than one file is raised."""
    refusals: dict[str, str] = {}  # by item
    deleted: set[str] = set()
    changes = count(1)

    async def apply(change: Change, item_id: str) -> bool:
        await archive.progress("erasing files and versions", next(changes), None)
        try:
            await memory.apply(change)
        except StoreError as error:
            if not (error.is_about_the_request or error.http_status == 404):
                raise
            refusals[item_id] = error.message
            return error.http_status == 404
        return True

    async def redact(versions: Iterable[Version]) -> bool:
        return all([await apply(Redact(v), v.item_id) for v in versions if not v.redacted])

    async def erase(line: Timeline) -> None:
        # History goes first: in `legacy`, only a live file leads a later run to it.
        is_redacted = await redact(step.version for step in line.steps if step.listed)
        if is_redacted and line.live and line.path:
            await apply(Delete(line.path, Exact.at(line.live)), line.item_id)
            deleted.add(line.item_id)
            if archive.store.dialect is Dialect.LEGACY:
                await redact(await archive.versions_of(line.item_id))

    def remains(line: Timeline) -> bool:
        is_late = line.item_id in deleted and not line.shows_present
        return (
            bool(line.live)
            or is_late
            or any(s.listed and not s.version.redacted for s in line.steps)
        )

    for rounds_left in range(_ROUNDS, -1, -1):
        remaining = list(filter(remains, (await archive.ledger()).timelines))
        if not (remaining and rounds_left):
            break
        await memory.write_each(remaining, erase, lambda line: [line.path] if line.path else [])
    return [
        f"{'' if line.live else 'the history of '}{line.steps[-1].path or line.item_id}: "
        + refusals.get(line.item_id, "it is still changing, or history shows it late")
        for line in remaining
    ]
