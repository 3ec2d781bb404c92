"""The changes since a bookmark, where the service can't list the history of a scope.

A listing of the files shows which have changed, and their own histories say how.
"""

import msgspec
import trio

from agent_memory_fuse.history.archive import LONGEST_LAG, Archive
from agent_memory_fuse.history.results import Entry
from agent_memory_fuse.history.timeline import HistoryStep, Timeline, newest_first
from agent_memory_fuse.history.watch.bookmarks import FileMark, FilesBookmark, News
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Item

LEGACY_BLIND_SPOT = (
    "the legacy dialect lists history only per file, so a file that is made and deleted between "
    "two looks is not seen, and a change that is undone between two looks may not be"
)
NO_HISTORY_BLIND_SPOT = "only a file's last change between two looks is seen, with no author"


async def start(archive: Archive) -> News:
    marks = {item.id: _mark(item) for item in await archive.live_items()}
    archive.note(NO_HISTORY_BLIND_SPOT if archive.keeps_no_history else LEGACY_BLIND_SPOT)
    return News([], FilesBookmark(marks), archive.notes)


async def since(archive: Archive, bookmark: FilesBookmark) -> News:
    marks, now = dict(bookmark.marks), trio.current_time()
    live = {item.id: item for item in await archive.live_items()}
    changed = {id_ for id_ in {*marks, *live} if _differs(marks.get(id_), live.get(id_))}
    if not changed:
        return News([], bookmark, [])
    ledger = await archive.ledger_of(changed, list(live.values()))
    timelines = {line.item_id: line for line in ledger.timelines if line.item_id in changed}
    told: set[HistoryStep] = set()
    unrecorded: list[Entry] = []
    for item_id in sorted(changed):
        mark, line = marks.pop(item_id, FileMark(None, None, 0)), timelines.get(item_id)
        behind_since = now if mark.behind_since is None else mark.behind_since
        may_show = not archive.keeps_no_history and now - behind_since < LONGEST_LAG.total_seconds()
        steps = _after(mark, line) if line else []
        if may_show:
            steps = [step for step in steps if step.listed or step.is_deletion]
        told.update(steps)
        if steps and steps[-1].is_deletion:
            continue
        if steps:
            last = steps[-1]
            mark = FileMark(last.stored, last.sha256, last.version.seq)
        if line and line.live and (line.shows_present or not may_show):
            marks[item_id] = mark if steps and mark.seq else _mark(line.live)
        elif may_show:
            marks[item_id] = msgspec.structs.replace(mark, behind_since=behind_since)
        elif mark.path:  # a deletion with no record, so it has the time at which it was noticed
            noticed, path = await archive.store.now(), paths.without_suffix(mark.path)
            unrecorded.append(Entry(None, item_id, noticed, None, "deleted", path=path))
    in_order = [step for step in reversed(newest_first(timelines.values())) if step in told]
    return News([*unrecorded, *map(Entry.of, in_order)], FilesBookmark(marks), [])


def _mark(item: Item) -> FileMark:
    return FileMark(item.path, item.sha256, item.seq)


def _differs(mark: FileMark | None, item: Item | None) -> bool:
    if mark is None or item is None or mark.behind_since is not None:
        return True
    if mark.seq and item.seq:
        return item.seq > mark.seq
    return (item.path, item.sha256) != (mark.path, mark.sha256)


def _after(mark: FileMark, timeline: Timeline) -> list[HistoryStep]:
    """Up to the version that was listed: later ones wait, to be put in order with other files'."""
    steps = timeline.steps
    end = next((n for n, step in enumerate(steps, 1) if step.live), len(steps))

    def was_told(step: HistoryStep) -> bool:
        if mark.seq is not None and step.version.seq:
            return step.version.seq <= mark.seq
        return (step.stored, step.sha256) == (mark.path, mark.sha256) and not step.is_deletion

    told = (n for n, step in enumerate(steps[:end], 1) if was_told(step))
    return steps[max(told, default=end - 1 if mark.seq is None else 0) : end]
