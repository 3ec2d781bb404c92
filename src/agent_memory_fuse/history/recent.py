"""A scope's newest changes, found without reading all of its history, or all of any file's."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.timeline import HistoryStep, Timeline, place_steps
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model.items import Operation, Version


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
    if limit is None:
        waiting, token = (await archive.read_on(page, lambda versions: False))[0], None
    else:
        waiting, token = list(page.versions), page.next_token
    found = _Found(archive, limit or 1, counts)
    listed: list[str] = []
    matches = 0
    while (waiting or token) and (limit is None or matches < limit):
        if not waiting:
            page = await archive.store.list_versions(token=token)
            waiting, token = list(page.versions), page.next_token
        batch, waiting = waiting[:limit], waiting[limit or len(waiting) :]
        listed += (version.id for version in batch)
        await found.add(batch)
        matches += sum(version.id in found.counted for version in batch)
    place_steps(found.timelines.values(), listed)
    return list(found.timelines.values())


class _Found:
    """Only its neighbours tell a rename from an edit, and where a deletion took place.

    So a file's history is read down to the versions that are added. If later ones lie deeper, it
    is read whole: to start from its top each time would take the square of the requests.
    """

    def __init__(self, archive: Archive, depth: int, counts: Callable[[HistoryStep], bool]) -> None:
        self._archive = archive
        self._depth = depth
        self._counts = counts
        self._clear: set[str] = set()  # the versions whose neighbours are known
        self._read_whole: set[str] = set()
        self.timelines: dict[str, Timeline] = {}
        self.counted: set[str] = set()

    async def add(self, batch: list[Version]) -> None:
        unclear: dict[str, list[Version]] = defaultdict(list)
        for version in batch:
            if version.id not in self._clear and version.item_id not in self._read_whole:
                unclear[version.item_id].append(version)
        await for_each(list(unclear.values()), self._add_of_one_file)

    async def _add_of_one_file(self, wanted: list[Version]) -> None:
        newest, item_id = wanted[0], wanted[0].item_id
        if item_id in self.timelines:
            self._read_whole.add(item_id)
            versions = await self._archive.versions_of(item_id)
        elif wanted == [newest] and newest.operation is Operation.CREATED and not newest.redacted:
            versions = []
        else:
            versions = await self._archive.versions_down_to(item_id, wanted, self._depth)
        is_whole = bool(versions) and versions[-1].operation is Operation.CREATED
        self._clear.update(version.id for version in (versions if is_whole else versions[:-1]))
        self.timelines[item_id] = timeline = Timeline([*versions, *wanted])
        self.counted.update(step.version.id for step in timeline.steps if self._counts(step))
        await self._archive.progress("reading the history of files", len(self.timelines), None)
