"""Looking for the file that had a path before a new one, without reading all of history.

The service can't search history by path, and a rename is listed like any edit. So only a reading of
the whole scope could prove that there was none. This looks among the changes just before the new
file, and among all deletions. So it can miss only a file that was renamed away earlier.
"""

from itertools import dropwhile

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.timeline import HistoryStep, Timeline, by_item, end_of, place_steps
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Operation, Version

_REACH = 50  # versions at the least, which leaves room in one page for some that are too new


def out_of_reach(path: str) -> str:
    return (
        f"{path} is new, and no file of that name was deleted or was renamed just before it; "
        "`history` with no --limit finds any that was renamed earlier"
    )


async def earlier_files(archive: Archive, path: str, birth: HistoryStep) -> list[Timeline] | None:
    """Those found to have had the path, or None if this way can't tell. For the current dialect."""
    near, is_whole = await _changes_before(archive, birth.version)
    if near is None and birth.live and not birth.listed:  # then history may be late
        birth = (await archive.timeline(birth.live, path)).steps[0]
        near, is_whole = await _changes_before(archive, birth.version)
    if near is None or any(version.path is None for version in near):
        return None
    own = by_item(near)
    last_there = next((v for v in near if v.path in paths.stored_forms(path)), None)
    after_it = near[: near.index(last_there)] if last_there else near
    # A change may be a rename from anywhere if the one before it is out of reach.
    oldest = (version for version in after_it if version is own[version.item_id][-1])
    unclear = next((v for v in oldest if v.operation is not Operation.CREATED), None)
    suspects = [own[v.item_id] for v in (unclear, last_there) if v]
    timelines = [await archive.timeline_around(one, literal={path}) for one in suspects]
    place_steps(timelines, near)
    holders = [line for line in timelines if line.ever_at(path)]
    if not (holders or is_whole):
        if await _may_have_been_deleted(archive, path, birth.version):
            return None  # Another file may have come and been renamed since.
        archive.note(out_of_reach(path))
    return holders


async def _may_have_been_deleted(archive: Archive, path: str, birth: Version) -> bool:
    def has_one(deletions: list[Version]) -> bool:
        return any(v.path in (None, *paths.stored_forms(path)) for v in deletions)

    until = end_of(birth.created_at)
    page = await archive.store.list_versions(until=until, operation=Operation.DELETED)
    return has_one((await archive.read_on(page, has_one))[0])


async def _changes_before(archive: Archive, birth: Version) -> tuple[list[Version] | None, bool]:
    """Newest first, or None if `birth` itself isn't listed; and whether they are all."""

    def before(versions: list[Version]) -> list[Version]:
        return list(dropwhile(lambda v: v.id != birth.id and v.created_at >= time, versions))

    time = birth.created_at
    if (page := await archive.first_page_of_scope(until=end_of(time))) is None:
        return None, False
    listed, is_whole = await archive.read_on(page, lambda versions: len(before(versions)) > _REACH)
    found = before(listed)
    return found[1:] if found and found[0].id == birth.id else None, is_whole
