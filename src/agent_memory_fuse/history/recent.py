"""A scope's newest changes, found without reading all of its history, or all of any file's."""

from collections.abc import Callable
from datetime import datetime

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.timeline import HistoryStep, Timeline, by_item, place_steps
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model.items import Version, VersionPage


async def recent(
    archive: Archive,
    session: str | None,
    since: datetime | None,
    limit: int | None,
    counts: Callable[[HistoryStep], bool],
) -> list[Timeline] | None:
    """Timelines that hold the newest `limit` steps that count. None if the service can't list."""
    page = await archive.first_page_of_scope(session, since)
    if page is None:
        return None
    timelines: dict[str, Timeline] = {}
    counted: dict[str, bool] = {}  # by id, of the versions whose neighbours are known

    async def add(wanted: list[Version]) -> None:
        item_id = wanted[0].item_id
        if is_deeper := item_id in timelines:
            # Whole, as to start from its top each time would take the square of the requests.
            line = Timeline([*await archive.versions_of(item_id), *wanted])
        else:
            line = await archive.timeline_around(wanted, limit or 1, is_filtered=bool(session))
        timelines[item_id], oldest = line, line.steps[0]
        counted.update((step.version.id, counts(step)) for step in line.steps)
        if oldest.follows_gap and not (is_deeper or oldest.version.id == wanted[-1].id):
            del counted[oldest.version.id]
        await archive.progress("reading the history of files", len(timelines), None)

    if limit is None:
        page = VersionPage((await archive.read_on(page))[0], None)
    waiting, listed, matches = list(page.versions), list[Version](), 0
    while (waiting or page.next_token) and (limit is None or matches < limit):
        if not waiting:
            page = await archive.store.list_versions(token=page.next_token)
            waiting = list(page.versions)
        batch, waiting = waiting[:limit], waiting[limit or len(waiting) :]
        listed += batch
        await for_each(list(by_item(v for v in batch if v.id not in counted).values()), add)
        matches += sum(counted.get(version.id, False) for version in batch)
    place_steps(timelines.values(), listed)
    return list(timelines.values())
