"""The contents of many versions, in few requests: `current` lists 20 at a time with theirs."""

from collections.abc import Sequence

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.timeline import HistoryStep, end_of
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect

_FEWEST_LISTED = 4  # below this, a page would mostly bring what isn't wanted


class Contents:
    """`steps` are of one file or of the scope, in the order of time or its reverse.

    Take them in that order, and only about a page of them is held at once.
    """

    def __init__(self, archive: Archive, steps: Sequence[HistoryStep]) -> None:
        self._archive = archive
        self._steps = steps
        self._waiting = {step.version.id: index for index, step in enumerate(steps)}
        self._fetched: dict[str, bytes | None] = {}

    async def take(self, step: HistoryStep) -> bytes | None:
        """None if it is gone."""
        index = self._waiting[step.version.id]
        if step.version.id not in self._fetched:
            await self._archive.progress("reading contents", index, len(self._steps))
            await self._fetch(self._steps[index : index + FULL_PAGE_SIZE])
        del self._waiting[step.version.id]
        return self._fetched.pop(step.version.id)

    async def _fetch(self, batch: Sequence[HistoryStep]) -> None:
        if len(batch) >= _FEWEST_LISTED and self._archive.store.dialect is Dialect.CURRENT:
            await self._list(batch)
        rest = {step.version.id: step for step in batch if step.version.id not in self._fetched}
        contents = await for_each(list(rest.values()), self._archive.content)
        self._fetched.update(zip(rest, contents, strict=True))

    async def _list(self, batch: Sequence[HistoryStep]) -> None:
        times = [step.version.created_at for step in batch]
        item_id, *others = {step.version.item_id for step in batch}
        missing = {step.version.id for step in batch} - self._fetched.keys()
        token = None
        for _ in range(len(missing)):  # never more requests than asking for each would take
            page = await self._archive.store.list_versions(
                item_id=None if others else item_id,
                since=min(times),
                until=end_of(max(times)),
                with_content=True,
                token=token,
            )
            self._fetched |= {v: text for v, text in page.contents.items() if v in self._waiting}
            missing -= {version.id for version in page.versions}
            if not (missing and (token := page.next_token)):
                return
