"""Reading history from the service, as far as its dialect allows."""

from collections.abc import Awaitable, Callable, Collection, Container, Iterator
from datetime import datetime, timedelta

import trio

from agent_memory_fuse.history.timeline import HistoryStep, Ledger, Timeline, by_item
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.memory.read.versions import COMMAND_WAITS, Enough, pauses, read_on
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Item, Operation, Version, VersionPage
from agent_memory_fuse.model.store import Store

Progress = Callable[[str, int, int | None], Awaitable[None]]

LEGACY_LIMIT = (
    "the legacy dialect lists history only per file, so deleted files are missing unless this "
    "mount has seen them, and a file that replaced one of those looks new"
)
NO_HISTORY = "the service keeps no history of these generated files"

LONGEST_LAG = timedelta(minutes=2)  # An older version that doesn't show was purged.


async def _unwatched(label: str, done: int, total: int | None) -> None:
    pass


def _never(versions: list[Version]) -> bool:
    return False


def _is_vague(item: Item) -> bool:
    """Whether its listing left out the version or the time."""
    return item.updated_ns is None or item.version_id is None


class Archive:
    """For one command. It has no deadline but each request's, since history can be long.

    `notes` collects what the user should know is missing from the answers.
    """

    def __init__(self, store: Store, progress: Progress = _unwatched) -> None:
        self.store = store
        self.notes: list[str] = []
        self.progress = progress
        self._versions_read = 0
        self.keeps_no_history = False

    def nothing_found(self, message: str) -> ConfigError:
        return ConfigError("; ".join([message, *self.notes]))

    async def find(self, path: str, *, with_content: bool = False) -> Item | None:
        """The file that shows at `path` now."""
        for stored in paths.stored_forms(path) if path != paths.ROOT else ():
            if item := await self.store.get(stored, with_content=with_content):
                return item
        return None

    async def is_folder(self, path: str) -> bool:
        """Whether it is one now."""
        if path == paths.ROOT:
            return True
        page = await self.store.list_page(path, limit=1)
        while page.next_token and not page.items:
            page = await self.store.list_page(path, token=page.next_token)
        return bool(page.items)

    async def has_versions(self) -> bool:
        page = await self.first_page_of_scope()
        return bool(page and (await self.read_on(page, bool))[0])

    async def timeline(self, item: Item, path: str, newest: int | None = None) -> Timeline:
        """Of the live item that shows at `path`. It may lack all but the `newest` steps."""

        def enough(versions: list[Version]) -> bool:
            return newest is not None and len(versions) > newest and bool(versions[-1].path)

        waits = pauses(COMMAND_WAITS)
        while True:
            timeline = Timeline(await self.versions_of(item.id, enough), item, literal={path})
            if not await self._waited_for([timeline], waits):
                return timeline

    async def timeline_around(
        self,
        wanted: list[Version],
        at_least: int = 1,
        *,
        literal: Container[str] = (),
        is_filtered: bool = False,
    ) -> Timeline:
        """Of one item, back to the version before the `wanted` ones, which are newest first.

        Only that one tells a rename from an edit, and where a deletion took place. A listing that
        `is_filtered` may have left out others between them, or after them.
        """
        missing, checked = {version.id for version in wanted}, 0

        def enough(versions: list[Version]) -> bool:
            nonlocal checked
            missing.difference_update(version.id for version in versions[checked:-1])
            checked = max(len(versions) - 1, 0)
            return checked >= at_least and not missing and bool(versions[-1].path)

        first = wanted[-1]
        lacks_some = is_filtered and (len(wanted) > 1 or first.redacted)
        if lacks_some or first.operation is not Operation.CREATED:
            wanted = [*await self.versions_of(first.item_id, enough), *wanted]
        return Timeline(wanted, literal=literal)

    async def read_on(
        self, page: VersionPage, enough: Enough = _never
    ) -> tuple[list[Version], bool]:
        """The listing that begins with `page`, and whether it was read to its end."""

        async def count(versions: int) -> None:
            self._versions_read += versions
            await self.progress("reading versions", self._versions_read, None)

        return await read_on(self.store, page, enough, count)

    async def ledger(self, about: str = paths.ROOT) -> Ledger:
        """The whole scope. Authors may be missing for items that were never within `about`."""
        items = await self.live_items()
        versions: dict[str, list[Version]] = {}
        listed: list[Version] = []
        unrelated: set[str] = set()
        if page := await self.first_page_of_scope():
            listed, _ = await self.read_on(page)
            versions = by_item(listed)
        elif not self.keeps_no_history:
            self.note(LEGACY_LIMIT)
            unrelated = {
                item.id
                for item in items
                if item.seq == 1
                and not paths.is_within(item.path, about)
                and paths.without_suffix(item.path) != about
            }
            known = {*self.store.seen_ids, *(item.id for item in items)}
            versions = await self._versions_by_item(known - unrelated)
        return await self._caught_up(versions, items, listed, unrelated)

    async def ledger_of(self, item_ids: set[str], items: list[Item]) -> Ledger:
        """With the history of those items only. `items` are all the live ones."""
        unrelated = {item.id for item in items} - item_ids
        return await self._caught_up(await self._versions_by_item(item_ids), items, [], unrelated)

    async def _caught_up(
        self,
        versions: dict[str, list[Version]],
        items: list[Item],
        listed: list[Version],
        unrelated: set[str],
    ) -> Ledger:
        """Gives history a while to show the present of every item but the `unrelated`."""

        def unfinished(ledger: Ledger) -> list[Timeline]:
            return [t for t in ledger.timelines if not (t.shows_present or t.item_id in unrelated)]

        ledger = Ledger(versions, items, listed)
        if vague := [t.live for t in unfinished(ledger) if t.live and _is_vague(t.live)]:
            items = [*items, *await for_each(vague, self._in_full)]
            ledger = Ledger(versions, items, listed)
        waits = pauses(COMMAND_WAITS)
        while await self._waited_for(behind := unfinished(ledger), waits):
            versions |= await self._versions_by_item([timeline.item_id for timeline in behind])
            ledger = Ledger(versions, items, listed)
        return ledger

    async def _in_full(self, listed: Item) -> Item:
        """All that the service says of it, if it is still where it was listed."""
        whole = await self.store.get(listed.path, with_content=False)
        return whole if whole and whole.id == listed.id else listed

    async def _waited_for(self, timelines: list[Timeline], waits: Iterator[float]) -> bool:
        """Pause if history may be about to show a change, unless the pauses are used up."""
        lasts = [timeline.steps[-1] for timeline in timelines if not timeline.shows_present]
        if not lasts or self.keeps_no_history:
            return False
        long_ago = await self.store.now() - LONGEST_LAG
        # An item that is gone with no deletion, listed or implied, may have gone just now.
        if all(s.version.created_at < long_ago and (s.live or s.is_deletion) for s in lasts):
            return False
        if pause := next(waits, 0):
            await trio.sleep(pause)
        return bool(pause)

    async def content(self, step: HistoryStep) -> bytes | None:
        """None if it is gone. A present version is read from the file, which outlives history."""
        if step.live:
            item = await self.store.get(step.live.path, with_content=True)
            if item and item.sha256 == step.live.sha256:
                return item.content
        if step.version.redacted or not step.version.id:
            return None
        return await self.store.version_content(step.version)

    async def live_items(self) -> list[Item]:
        page = await self.store.list_page(paths.ROOT)
        items = list(page.items)
        while page.next_token:
            await self.progress("listing files", len(items), None)
            page = await self.store.list_page(paths.ROOT, token=page.next_token)
            items += page.items
        return items

    async def first_page_of_scope(
        self,
        session: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> VersionPage | None:
        """None if the service can't list a scope's history."""
        if self.store.dialect is Dialect.LEGACY:
            return None
        try:
            return await self.store.list_versions(session=session, since=since, until=until)
        except StoreError as error:
            # An empty scope doesn't reveal its dialect, but only the legacy one refuses this.
            maybe_legacy = self.store.dialect is None and error.reason is Reason.VALIDATION_FAILED
            if await self._means_no_history(error) or maybe_legacy:
                return None
            raise

    async def _versions_by_item(self, item_ids: Collection[str]) -> dict[str, list[Version]]:
        found: dict[str, list[Version]] = {}

        async def read(item_id: str) -> None:
            found[item_id] = await self.versions_of(item_id)
            await self.progress("reading the history of files", len(found), len(item_ids))

        await for_each(sorted(item_ids), read)
        return found

    async def versions_of(self, item_id: str, enough: Enough = _never) -> list[Version]:
        if self.keeps_no_history:
            return []
        try:
            page = await self.store.list_versions(item_id=item_id)
        except StoreError as error:
            if await self._means_no_history(error):
                return []
            raise
        if self.store.dialect is Dialect.CURRENT:
            return (await self.read_on(page, enough))[0]
        versions, _ = await self.read_on(page)
        if page.next_token and versions and await self._has_new_gap(Timeline(versions)):
            # In this order, a version can show too late for its page, and the next one in time.
            versions += (await self.read_on(await self.store.list_versions(item_id=item_id)))[0]
        return versions

    async def _has_new_gap(self, timeline: Timeline) -> bool:
        gaps = [step.version.created_at for step in timeline.steps if step.follows_gap]
        return bool(gaps) and gaps[-1] >= await self.store.now() - LONGEST_LAG

    async def _means_no_history(self, error: StoreError) -> bool:
        if error.reason is not Reason.VALIDATION_FAILED:
            return False
        if (await self.store.list_page(paths.ROOT, limit=1)).read_only:
            self.keeps_no_history = True
            self.note(NO_HISTORY)
        return self.keeps_no_history

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
