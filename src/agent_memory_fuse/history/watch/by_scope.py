"""The changes since a bookmark, each once and oldest first, from the history of the whole scope."""

from datetime import datetime
from itertools import dropwhile

import trio

from agent_memory_fuse.history.archive import LONGEST_LAG, Archive
from agent_memory_fuse.history.results import Entry
from agent_memory_fuse.history.timeline import by_item
from agent_memory_fuse.history.watch import by_file
from agent_memory_fuse.history.watch.bookmarks import Bookmark, FilesBookmark, News, ScopeBookmark
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Dialect, Version

# Seconds that a change is held back, so that one made just before it can still show first.
_HOLD = 2.0
# A look ends at so many versions in a row that have been told. Sweeps find what hides below them.
_FAMILIAR = 50


async def start(archive: Archive) -> News:
    """A bookmark at the present."""

    def spans_lag(versions: list[Version]) -> bool:
        return bool(versions) and versions[0].created_at - versions[-1].created_at > LONGEST_LAG

    await archive.store.list_page(paths.ROOT, limit=1)  # proves the store, and shows the dialect
    if (page := await archive.first_page_of_scope()) is None:
        return await by_file.start(archive)
    versions, _ = await archive.read_on(page, spans_lag)
    now = trio.current_time()
    floor, told = _recent({version.id: version.created_at for version in versions})
    return News([], ScopeBookmark(floor, told, news_at=now, swept_at=now), [])


async def since(archive: Archive, bookmark: Bookmark) -> News:
    if isinstance(bookmark, FilesBookmark):
        return await by_file.since(archive, bookmark)
    now, lag = trio.current_time(), LONGEST_LAG.total_seconds()
    sweep = bookmark.swept_at < bookmark.news_at + lag and now >= bookmark.swept_at + lag
    new, is_whole = await _untold(archive, bookmark, sweep=sweep)
    if new:
        await trio.sleep(_HOLD)
        held = {version.id for version in new}
        again, is_whole = await _untold(archive, bookmark, sweep=sweep or is_whole)
        new = list(dropwhile(lambda version: version.id not in held, again))
    changes = await _entries(archive, new)
    floor, told = bookmark.floor, bookmark.told | {v.id: v.created_at for v in new}
    if is_whole:
        floor, told = _recent(told)
    news_at, swept_at = now if new else bookmark.news_at, now if is_whole else bookmark.swept_at
    return News(changes, ScopeBookmark(floor, told, news_at, swept_at), [])


def _recent(told: dict[str, datetime]) -> tuple[datetime | None, dict[str, datetime]]:
    """The floor goes by versions and by no clock, so history may stand still for any time."""
    if not told:
        return None, told
    floor = max(told.values()) - LONGEST_LAG
    return floor, {version_id: time for version_id, time in told.items() if time >= floor}


async def _untold(
    archive: Archive, bookmark: ScopeBookmark, *, sweep: bool
) -> tuple[list[Version], bool]:
    """Newest first; and whether history was read down to the floor."""

    def is_old(version: Version) -> bool:
        return bookmark.floor is not None and version.created_at < bookmark.floor

    def enough(versions: list[Version]) -> bool:
        familiar = sum(version.id in bookmark.told for version in versions[-_FAMILIAR:])
        return any(map(is_old, versions[-1:])) or (familiar == _FAMILIAR and not sweep)

    # Until a file shows the dialect no filter is sent, and the old versions must end the reading.
    can_filter = archive.store.dialect is Dialect.CURRENT
    page = await archive.store.list_versions(since=bookmark.floor if can_filter else None)
    listed, is_all = await archive.read_on(page, enough)
    untold = {v.id: v for v in listed if v.id not in bookmark.told and not is_old(v)}
    return list(untold.values()), is_all or is_old(listed[-1])


async def _entries(archive: Archive, newest_first: list[Version]) -> list[Entry]:
    """Oldest first."""
    timelines = await for_each(list(by_item(newest_first).values()), archive.timeline_around)
    steps = {step.version.id: step for line in timelines for step in line.steps}
    return [Entry.of(steps[version.id]) for version in reversed(newest_first)]
