"""Who wrote each line of a file."""

import trio

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.contents import Contents
from agent_memory_fuse.history.queries import file_now
from agent_memory_fuse.history.results import Blame, BlamedLine
from agent_memory_fuse.history.timeline import HistoryStep
from agent_memory_fuse.merge.lines import bare, origins, split
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Item, Version


async def blame(archive: Archive, path: str) -> Blame:
    """It goes back from the present, only until each line's first version is found.

    That is a request for 20 versions in `current`, and one for each in `legacy`.
    """
    live = await file_now(archive, path, with_content=True)
    if live is None or live.content is None:
        raise ConfigError(f"there is no file at {path}; `history` lists those that were")
    newer, *older = await _back_from_present(archive, live, path)
    contents = Contents(archive, older)
    present = lines = split(live.content)
    places = {number: number for number in range(len(present))}  # in `lines`, of those to find
    sources: dict[int, Version] = {}
    is_certain = not newer.follows_gap  # that nothing is missing just before `newer`
    for step in older:
        if not places:
            break
        if (content := await contents.take(step)) is None:
            is_certain = False
            continue
        before = split(content)
        came_from = await trio.to_thread.run_sync(origins, before, lines)
        if is_certain:
            sources |= {n: newer.version for n, at in places.items() if at not in came_from}
        places = {n: came_from[at] for n, at in places.items() if at in came_from}
        newer, lines, is_certain = step, before, not step.follows_gap
    if is_certain:
        sources |= dict.fromkeys(places, newer.version)
    texts = (bare(line).decode(errors="replace") for line in present)
    blamed = [BlamedLine.of(n + 1, text, sources.get(n)) for n, text in enumerate(texts)]
    return Blame(blamed, archive.notes)


async def _back_from_present(archive: Archive, live: Item, path: str) -> list[HistoryStep]:
    steps = (await archive.timeline(live, path)).steps
    steps = steps[: 1 + next(n for n, step in enumerate(steps) if step.live)]
    if any(step.follows_gap and step.version.seq for step in steps[1:]):
        # The whole scope may show that what looks like a gap is only how the service counts.
        timelines = (await archive.ledger()).timelines
        gaps = {s.version.id for line in timelines for s in line.steps if s.follows_gap}
        for step in steps:
            step.follows_gap &= step.version.id in gaps or not step.listed
    return steps[::-1]
