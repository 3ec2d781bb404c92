"""The command's side of `watch`: asking for news again and again, through any outage."""

import time
from collections.abc import Callable, Iterator

from agent_memory_fuse.app.ops.context import Sender
from agent_memory_fuse.app.ops.history import ReadNews
from agent_memory_fuse.control.client import Unreachable
from agent_memory_fuse.history.results import Entry
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import FailureClass, Reason, StoreError


def follow(
    send: Sender,
    top: str,
    interval: float,
    report: Callable[[str], None],
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Entry]:
    """Ends only by raising: if the first look fails, the mount has gone, or waiting can't help."""
    news = send(ReadNews(None))
    for note in news.notes:
        report(f"note: {note}")
    report(f"watching for changes in {top}")
    failing: Reason | None = None
    while True:
        sleep(interval)
        try:
            news = send(ReadNews(news.bookmark))
        except StoreError as error:
            if isinstance(error, Unreachable) or error.reason.failure_class is FailureClass.CONFIG:
                raise
            if error.reason is not failing:
                report(f"can't look for now, and will catch up: {error}")
            failing = error.reason
            continue
        if failing:
            report("watching again")
        failing = None
        yield from (change for change in news.changes if _may_touch(change, top))


def _may_touch(change: Entry, top: str) -> bool:
    places = (change.path or top, change.renamed_from)
    return any(place and paths.is_within(place, top) for place in places)
