"""Finding out what became of a write, from the live item and from history.

A version is ours if it has our effect and our session as its author, and no earlier write of ours
already accounts for it. A write is *absent* only if every version that it could have made is on
show and is somebody else's. Anything in between is unknown.
"""

import time
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

import msgspec
import trio

from agent_memory_fuse.client.dialects import GRAMMARS, dialect_of
from agent_memory_fuse.client.reader import HistoryPages, Reader
from agent_memory_fuse.client.retry import Retry
from agent_memory_fuse.client.wire import WireVersion
from agent_memory_fuse.model.items import Dialect, Item, Operation

_REMEMBERED_WRITES = 1024
_CLOCK_SLACK = 2.0  # seconds by which the service's machines may disagree


@dataclass(frozen=True, slots=True)
class Change:
    """What a write is to bring about. A creation has no `base`; a deletion changes no field."""

    operation: Operation
    base: Item | None
    path: str
    sha256: str
    size: int

    def guard_holds(self, live: Item | None) -> bool:
        """Whether the service would take the write, were `live` still what it holds."""
        if self.base is None or live is None:
            return self.base is live
        return GRAMMARS[dialect_of(self.base)].guard_holds(self.base, live)


class Verdict(Enum):
    ABSENT = auto()
    UNKNOWN = auto()


class Author:
    """This connection's session, and the versions that it knows it has made."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.since = trio.current_time()
        self._made: deque[tuple[str, str | int | None]] = deque(maxlen=_REMEMBERED_WRITES)
        # Apart, so that a run of updates does not push the creations out.
        self._created: deque[str] = deque(maxlen=_REMEMBERED_WRITES)

    def remember(self, operation: Operation, item: Item) -> None:
        if operation is Operation.CREATED:
            self._created.append(item.id)
        elif operation is Operation.MODIFIED:
            self._made.append((item.id, item.version_id or item.seq))

    def accounts_for(self, record: WireVersion) -> bool:
        if record.operation is Operation.CREATED:
            return record.item_id in self._created
        names = (record.version_id, record.version_seq)
        return any((record.item_id, name) in self._made for name in names)


class Settling:
    """The questions about one write, which was first sent at `began` on trio's clock."""

    def __init__(
        self, reader: Reader, author: Author, change: Change, retry: Retry, began: float
    ) -> None:
        self._reader = reader
        self._author = author
        self._change = change
        self._retry = retry
        self._began = began

    async def live_item(self) -> Item | None:
        """The item that the write would meet now."""
        base = self._change.base
        name = GRAMMARS[dialect_of(base)].name_item(base) if base else {"path": self._change.path}
        return await self._reader.find(name, self._retry)

    async def verdict(self, live: Item | None) -> Item | Verdict:
        """The version that the write had made by the time `live` was read, if it had made one."""
        base = self._change.base
        if base is None:
            return await self._judge_creation(live)
        if live and (live.id, live.seq, live.version_id) == (base.id, base.seq, base.version_id):
            return Verdict.ABSENT

        verdict = await self._judge_successors(base, live)
        if verdict is Verdict.ABSENT and live and live.id != base.id:
            # A legacy write goes by path, so it can also have met the item that is there now.
            stand_in = msgspec.structs.replace(base, id=live.id, seq=1)
            verdict = await self._judge_successors(stand_in, live)
        if verdict is Verdict.UNKNOWN:
            return await self._judge_by_identity(base, live)
        return verdict

    async def _judge_successors(self, base: Item, live: Item | None) -> Item | Verdict:
        history = HistoryPages(self._reader, {"itemId": base.id}, self._retry)
        records, complete = await GRAMMARS[dialect_of(base)].successors(base, live, history)
        return self._judge(records, live, whole=complete)

    async def _judge_by_identity(self, base: Item, live: Item | None) -> Item | Verdict:
        """Without history, the item itself still shows that it was deleted or moved as wanted."""
        if self._change.operation is Operation.DELETED:
            return base if live is None or live.id != base.id else Verdict.UNKNOWN
        if self._change.path != base.path:
            moved = await self._reader.find({"path": self._change.path}, self._retry)
            if moved and (moved.id, moved.seq) == (base.id, base.seq + 1):
                return moved
        return Verdict.UNKNOWN

    async def _judge_creation(self, live: Item | None) -> Item | Verdict:
        verdict = Verdict.ABSENT if live is None else await self._judge_birth(live)
        if isinstance(verdict, Item):
            return verdict
        return await self._find_creation_elsewhere() or verdict

    async def _find_creation_elsewhere(self) -> Item | None:
        """Another writer may have moved or deleted what we created.

        The legacy dialect lists history only by item, so there a deleted one leaves no trace.
        """
        began_ns = self._began_ns()
        if self._reader.dialect is not Dialect.CURRENT:
            for item in await self._reader.created_since(began_ns, self._retry):
                if item.seq > 1 and isinstance(found := await self._judge_birth(item), Item):
                    return found
        if self._reader.dialect is Dialect.LEGACY:
            return None
        by_session = {"sessionId": self._author.session} if self._reader.dialect else {}
        query = by_session | {"operation": Operation.CREATED}
        newest: list[WireVersion] = await anext(HistoryPages(self._reader, query, self._retry), [])
        found = self._judge([r for r in newest if r.created_ns >= began_ns], None, whole=False)
        return found if isinstance(found, Item) else None

    async def _judge_birth(self, item: Item) -> Item | Verdict:
        query = {"itemId": item.id, "operation": Operation.CREATED}
        async for page in HistoryPages(self._reader, query, self._retry):
            if births := [record for record in page if record.operation is Operation.CREATED]:
                return self._judge(births, item, whole=True)
        not_built_on_ours = item.seq == 1 or item.updated_ns < self._began_ns()
        if not_built_on_ours and item.sha256 != self._change.sha256:
            return Verdict.ABSENT
        return Verdict.UNKNOWN

    def _judge(self, shown: list[WireVersion], live: Item | None, *, whole: bool) -> Item | Verdict:
        suspects = [record for record in shown if self._could_be_ours(record)]
        for record in suspects:
            if record.session is not None and not record.redacted:
                return self._item_at(record, live)
        return Verdict.ABSENT if whole and not suspects else Verdict.UNKNOWN

    def _could_be_ours(self, record: WireVersion) -> bool:
        change = self._change
        hides_effect = record.redacted or record.operation is Operation.DELETED
        return (
            record.operation is change.operation
            and record.session in (None, self._author.session)
            and (hides_effect or (record.path, record.sha256) == (change.path, change.sha256))
            and not self._author.accounts_for(record)
        )

    def _item_at(self, record: WireVersion, live: Item | None) -> Item:
        change = self._change
        seq = record.version_seq or (change.base.seq + 1 if change.base else 1)
        if live and (live.id, live.seq, live.sha256) == (record.item_id, seq, change.sha256):
            return live
        version_id = None if self._reader.dialect is Dialect.LEGACY else record.version_id
        return Item(
            record.item_id,
            change.path,
            change.sha256,
            change.size,
            seq,
            version_id,
            record.created_ns,
        )

    def _began_ns(self) -> int:
        """A time on the service's clock before which the write cannot have landed."""
        elapsed = trio.current_time() - self._began
        skew = self._reader.channel.clock_skew or 0
        return int((time.time() + skew - elapsed - _CLOCK_SLACK) * 1e9)
