"""A scope as it was at one time, as a Store that can only be read."""

import logging
from bisect import bisect_left
from datetime import datetime
from typing import NoReturn

import msgspec
import trio

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.timeline import HistoryStep
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Item, Page
from agent_memory_fuse.model.store import Store, WritableStore

log = logging.getLogger(__name__)


async def open_snapshot(store: Store, at: datetime) -> WritableStore:
    """Read the scope's history, and log each file whose content at that time is lost."""
    archive = Archive(store)
    ledger = await archive.ledger()
    for note in archive.notes:
        log.warning("--at: %s", note)
    files = {}
    for timeline in ledger.timelines:
        state = timeline.at(at)
        if state.step and (item := _as_item(state.step)):
            files[item.path] = item, state.step
        elif state.step or state.doubt:
            reason = state.obstacle or "its version has no content"
            log.warning("--at: %s is left out: %s", state.path or "a file", reason)
    return SnapshotStore(archive, files)


def _as_item(step: HistoryStep) -> Item | None:
    version = step.version
    if step.live:
        return msgspec.structs.replace(step.live, updated_ns=step.live.updated_ns or step.time_ns)
    if not (step.stored and version.sha256 and version.size is not None):
        return None
    what = (version.sha256, version.size, version.seq, version.id, step.time_ns)
    return Item(version.item_id, step.stored, *what)


class SnapshotStore:
    """Listings need no request. Content is fetched when it is asked for."""

    writes_at_once = 1
    seen_ids = ()

    def __init__(self, archive: Archive, files: dict[str, tuple[Item, HistoryStep]]) -> None:
        """`files` are by stored path."""
        self._archive = archive
        self._files = files
        self._paths = sorted(files)
        self.now = archive.store.now

    @property
    def dialect(self) -> Dialect | None:
        return self._archive.store.dialect

    @property
    def throttled_at(self) -> float:
        return self._archive.store.throttled_at

    async def list_page(
        self,
        folder: str,
        *,
        token: str | None = None,
        shallow: bool = False,
        with_content: bool = False,
        limit: int | None = None,
    ) -> Page:
        await trio.lowlevel.checkpoint()
        prefix = paths.prefix(folder)
        past_prefix = prefix[:-1] + chr(ord("/") + 1)
        start, end = (bisect_left(self._paths, key) for key in (token or prefix, past_prefix))
        size = min(limit or FULL_PAGE_SIZE, FULL_PAGE_SIZE) if with_content else limit
        items: dict[str, Item] = {}
        folders, next_token = set(), None
        for path in self._paths[start:end]:
            name, slash, _ = path.removeprefix(prefix).partition("/")
            if shallow and slash:
                folders.add(prefix + name)
            elif len(items) == size:
                next_token = path
                break
            else:
                items[path] = self._files[path][0]
        found = await for_each(list(items), self._with_content) if with_content else items.values()
        return Page(list(found), sorted(folders), shallow, next_token, read_only=True)

    async def get(self, path: str, *, with_content: bool) -> Item | None:
        await trio.lowlevel.checkpoint()
        if path not in self._files:
            return None
        if not with_content:
            return self._files[path][0]
        item = await self._with_content(path)
        if item.content is None:
            raise StoreError(Reason.UNKNOWN, f"that version of {path} was redacted or purged")
        return item

    async def _with_content(self, path: str) -> Item:
        item, step = self._files[path]
        return msgspec.structs.replace(item, content=await self._archive.content(step))

    async def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise StoreError(Reason.READ_ONLY_STORE, "a snapshot only has its files to read")

    create = update = rename = delete = _refuse
    redact = erase_range = list_versions = version_content = _refuse
