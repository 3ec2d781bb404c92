"""What history shows between the version that a write was based on and the file as it is now."""

from dataclasses import dataclass

from agent_memory_fuse.client.wire.paging import Pages
from agent_memory_fuse.client.wire.replies import WireVersion
from agent_memory_fuse.model.items import Item, Operation

_MOST_COUNTED = 1000  # versions read just to learn how the service numbers them


@dataclass(frozen=True, slots=True)
class Successors:
    """Numbers only increase, so a step of one proves that nothing is missing, and no more."""

    versions: list[WireVersion]  # all that may have come after the base, oldest first
    start: WireVersion | None = None  # the base
    next: WireVersion | None = None  # the first that is listed as after it
    end: WireVersion | None = None  # after which the write can't have landed
    gapless: bool = False  # the numbers leave no room for another version
    skips_first_number: bool = False  # they rose by one as far as the base, and then by more


async def read_successors(base: Item, live: Item | None, history: Pages[WireVersion]) -> Successors:
    """`live` is the same item now, or None if a write would no longer meet it."""
    listed: dict[str, WireVersion] = {}
    found = Successors([])
    async for page in history:
        listed |= {version.version_id: version for version in page}
        if base.version_id is None:  # in no known order
            found = _between(base, live, sorted(listed.values(), key=lambda v: v.version_seq or 0))
            if found.gapless and live:  # An item that has moved may come back on a later page.
                break
        else:
            found = _between(base, live, sorted(listed.values(), key=_time, reverse=True)[::-1])
            start = listed.get(base.version_id)
            is_past = page and start and page[-1].created_ns < start.created_ns
            if is_past and (found.gapless or not 0 < (base.seq or 0) <= _MOST_COUNTED):
                break
    return found


def _time(version: WireVersion) -> int:
    return version.created_ns


def _between(base: Item, live: Item | None, shown: list[WireVersion]) -> Successors:
    """`shown` is oldest first."""
    start = next((version for version in shown if _begins(base, version)), None)
    if start:
        after = shown[shown.index(start) + 1 :]
    elif base.version_id:
        after = [version for version in shown if version.created_ns >= (base.updated_ns or 0)]
    else:
        after = [version for version in shown if (version.version_seq or 0) > (base.seq or 0)]
    versions = after
    if start and base.version_id:  # A write must be found even if a tie is listed wrongly.
        versions = [v for v in shown if v is not start and v.created_ns >= start.created_ns]

    end = _end(base, live, versions)
    if end is None:
        return Successors(versions, start)
    first_seq = (start and start.version_seq) or base.seq
    last_seq = live.seq if live else end.version_seq
    steps = after.index(end) + 1 if end in after else len(after)
    is_placed = bool(start or base.updated_ns or not base.version_id)
    room = last_seq - first_seq - steps if first_seq and last_seq and is_placed else None
    return Successors(
        versions,
        start,
        after[0] if after else None,
        end,
        gapless=room == 0,
        skips_first_number=(room or 0) > 0 and first_seq == len(shown) - len(after),
    )


def _begins(base: Item, version: WireVersion) -> bool:
    """A creation that is later than the base stands for it: nothing can have come before."""
    is_birth = version.operation is Operation.CREATED
    return version.is_of(base) or (is_birth and (version.version_seq or 0) > (base.seq or 0))


def _end(base: Item, live: Item | None, versions: list[WireVersion]) -> WireVersion | None:
    if live:
        return next((version for version in versions if version.is_of(live)), None)
    if deletion := next((v for v in versions if v.operation is Operation.DELETED), None):
        return deletion
    # A legacy write goes by path, so it misses an item that has moved.
    moved = versions and not base.version_id and versions[-1].path not in (None, base.path)
    return versions[-1] if moved else None
