"""Finding out what became of a write, from the live item and from history.

A version is ours if it has our effect and our session as its author, and no earlier write of ours
already accounts for it. A write is *absent* only if every version that it could have made is on
show and is somebody else's. Anything in between is unknown.

History may show a write late, and only numbers that rise by one prove that none is missing.
Without that proof, what history lacks counts only once it has had HISTORY_LAG to show.

A credential may be denied history. Items name no author, so then a file that has come to hold our
text counts as our work.
"""

import math
import time
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

import msgspec
import trio

from agent_memory_fuse.client.http.channel import Fields
from agent_memory_fuse.client.http.retry import Retry
from agent_memory_fuse.client.lost_reply.successors import Successors, read_successors
from agent_memory_fuse.client.reader import Reader
from agent_memory_fuse.client.wire import requests
from agent_memory_fuse.client.wire.paging import Cursor, Listing, Pages
from agent_memory_fuse.client.wire.replies import WireVersion
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Item, Operation, sha256

HISTORY_LAG = 2.0
_REMEMBERED_WRITES = 1024
_CLOCK_SLACK = 3.0  # seconds by which the service's machines may disagree, and round down


@dataclass(frozen=True, slots=True)
class Effect:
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
        return requests.guard_holds(self.base, live)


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

    def has_created(self, item_id: str) -> bool:
        return item_id in self._created

    def accounts_for(self, record: WireVersion) -> bool:
        if record.operation is Operation.CREATED:
            return self.has_created(record.item_id)
        names = (record.version_id, record.version_seq)
        return any((record.item_id, name) in self._made for name in names if name)


@dataclass(slots=True)
class Inquiry:
    """The questions about one write."""

    reader: Reader
    author: Author
    change: Effect
    retry: Retry
    began: float  # when it was first sent, on trio's clock
    _trusted_from: float = -math.inf  # when history has had time to show every copy
    _newcomers: list[Item] | None = None  # items that may be our creation, moved

    def note_copy_in_doubt(self) -> None:
        self._trusted_from = trio.current_time() + HISTORY_LAG

    async def live_item(self) -> Item | None:
        """The item that the write would meet now."""
        base, self._newcomers = self.change.base, None
        name = requests.name_item(base) if base else {"path": self.change.path}
        return await self.reader.find(name, self.retry)

    async def verdict(self, live: Item | None) -> Item | Verdict:
        """The version that the write had made by the time `live` was read, if it had made one.

        Raises the denial of history if only that could tell, since waiting won't help.
        """
        try:
            return await self._judge_by_history(live)
        except StoreError as error:
            if error.reason is not Reason.AUTH_REJECTED:
                raise
            if (verdict := await self._judge_by_items(live)) is Verdict.UNKNOWN:
                raise
            return verdict

    async def _judge_by_items(self, live: Item | None) -> Item | Verdict:
        change, base = self.change, self.change.base
        if base is None:
            return await self._judge_new_items(live)
        if live is None or live.id != base.id:
            return await self._judge_by_identity(base, live)
        if change.operation is Operation.DELETED:
            return Verdict.ABSENT
        if (live.path, live.sha256) == (change.path, change.sha256):
            return live
        if base.seq and live.seq == base.seq + 1:  # the only version since, and it isn't ours
            return Verdict.ABSENT
        # Unless we added text, the file may have begun with it all along.
        return (change.size > base.size and await self._ours_within(live)) or Verdict.UNKNOWN

    async def _judge_new_items(self, live: Item | None) -> Item | Verdict:
        """A creation that has left no trace counts as absent, though it may have been deleted."""
        began_ns, is_known = self._began_ns(), self.author.has_created
        is_new = live and not is_known(live.id) and (live.updated_ns or began_ns) >= began_ns
        if live and is_new and (live.seq != 1 or live.sha256 == self.change.sha256):
            return await self._ours_within(live) or Verdict.UNKNOWN
        for item in await self.reader.created_since(self.began, began_ns, self.retry):
            if item.seq != 1 and not is_known(item.id) and await self._ours_within(item):
                return Verdict.UNKNOWN  # ours after a move, or another file with the same text
        return Verdict.ABSENT

    async def _ours_within(self, item: Item) -> Item | None:
        """Our version, if `item` has our text, or begins with it in whole lines."""
        change = self.change
        if (item.path, item.sha256) == (change.path, change.sha256):
            return item
        if item.sha256 != change.sha256:
            name = {"path": item.path}
            is_longer = item.size > change.size
            full = is_longer and await self.reader.find(name, self.retry, with_content=True)
            start = (full.content or b"")[: change.size] if full and full.id == item.id else b""
            if not (start.endswith(b"\n") and sha256(start) == change.sha256):
                return None
        return Item(item.id, change.path, change.sha256, change.size, None, None, None)

    async def _judge_by_history(self, live: Item | None) -> Item | Verdict:
        base = self.change.base
        trusted = trio.current_time() >= self._trusted_from
        if base is None:
            return await self._judge_creation(live, trusted=trusted)
        same = live if live and live.id == base.id else None
        if same and (same.version_id or same.seq) == (base.version_id or base.seq):
            return Verdict.ABSENT

        verdict = await self._judge_successors(base, same, trusted=trusted)
        if verdict is Verdict.ABSENT and live and not same and live.seq != 1:
            # A legacy write goes by path, so it can also have met the item that is there now.
            stand_in = msgspec.structs.replace(base, id=live.id, seq=1)
            verdict = await self._judge_successors(stand_in, live, trusted=trusted)
        if verdict is Verdict.UNKNOWN and trusted:
            return await self._judge_by_identity(base, live)
        return verdict

    async def _judge_successors(
        self, base: Item, live: Item | None, *, trusted: bool
    ) -> Item | Verdict:
        found = await read_successors(base, live, self._history({"itemId": base.id}))
        is_unchanged = found.start is not None and live is not None and found.start.is_of(live)
        verdict = self._judge(found.versions, live)
        if verdict is not Verdict.ABSENT or found.gapless or is_unchanged:
            return verdict
        if trusted and found.start and found.end and not await self._suspects_gap(base, found):
            return verdict
        return Verdict.UNKNOWN

    async def _suspects_gap(self, base: Item, found: Successors) -> bool:
        """Whether anything hints at a version that doesn't show, although later ones do."""
        if found.skips_first_number:
            # One counter for the whole scope would have given every other file a higher number.
            page = await self.reader.list_page(paths.ROOT)
            others = [item.seq for item in page.items if item.id != base.id]
            is_alone = not others and not page.next_token
            if is_alone or any(seq and seq <= (base.seq or 0) for seq in others):
                return True
        size = self.change.size
        may_be_append = self.change.sha256 != base.sha256 and size >= base.size
        if not (may_be_append and found.next and size < (found.next.content_size_bytes or 0)):
            return False
        # An append that was built on ours begins with all that we wrote.
        content = await self.reader.version_content(found.next.to_version(), self.retry)
        return content is None or sha256(content[:size]) == self.change.sha256

    async def _judge_by_identity(self, base: Item, live: Item | None) -> Item | Verdict:
        """Without history, the item itself still shows that it was deleted or moved as wanted."""
        if self.change.operation is Operation.DELETED:
            return base if live is None or live.id != base.id else Verdict.UNKNOWN
        if self.change.path != base.path:
            moved = await self.reader.find({"path": self.change.path}, self.retry)
            if moved and (moved.id, moved.sha256) == (base.id, base.sha256):
                return moved
        return Verdict.UNKNOWN

    async def _judge_creation(self, live: Item | None, *, trusted: bool) -> Item | Verdict:
        """Another writer may have moved or deleted what we created."""
        verdicts = [await self._judge_birth(live)] if live else []
        if verdicts and isinstance(verdicts[0], Item):
            return verdicts[0]
        began_ns = self._began_ns()
        if self._newcomers is None:
            listed = await self.reader.created_since(self.began, began_ns, self.retry)
            # Numbers are positive and grow, so an item at 1 has never moved.
            self._newcomers = [i for i in listed if i.seq != 1 and not (live and live.id == i.id)]
        # The legacy dialect lists history only by item, so there a deleted one leaves no trace.
        has_births = self.reader.dialect is not Dialect.LEGACY
        births = await self._latest_births(began_ns, self._newcomers) if has_births else {}
        for item in list(self._newcomers):
            verdict = await self._judge_birth(item, births.get(item.id), not_before_ns=began_ns)
            verdicts.append(verdict)
            if isinstance(verdict, Item):
                return verdict
            if verdict is Verdict.ABSENT:
                self._newcomers.remove(item)
        if has_births:
            # One that is redacted may be any file's, but then its author tells.
            recent = [b for b in births.values() if b.session or not b.redacted]
            verdict = self._judge([b for b in recent if b.created_ns >= began_ns], None)
            if isinstance(verdict, Item):
                return verdict
            verdicts.append(verdict if trusted else Verdict.UNKNOWN)
        return Verdict.UNKNOWN if Verdict.UNKNOWN in verdicts else Verdict.ABSENT

    async def _latest_births(self, began_ns: int, items: list[Item]) -> dict[str, WireVersion]:
        """By item: all since `began_ns`, and more while that beats asking for `items` singly."""
        births: dict[str, WireVersion] = {}
        extra_pages = 0
        # Not filtered by session, since a version may have no author.
        async for page in self._history({"operation": Operation.CREATED}):
            births |= {v.item_id: v for v in page if v.operation is Operation.CREATED}
            if page and page[-1].created_ns < began_ns:
                extra_pages += 1
                if extra_pages >= sum(item.id not in births for item in items):
                    break
        return births

    async def _birth_of(self, item: Item) -> WireVersion | None:
        query = {"itemId": item.id, "operation": Operation.CREATED}
        async for page in self._history(query):
            for record in page:
                if record.operation is Operation.CREATED:
                    return record
        return None

    async def _judge_birth(
        self, item: Item, birth: WireVersion | None = None, *, not_before_ns: int = 0
    ) -> Item | Verdict:
        if birth := birth or await self._birth_of(item):
            is_too_old = birth.created_ns < not_before_ns  # such as an earlier file of ours
            return Verdict.ABSENT if is_too_old else self._judge([birth], item)
        if item.updated_ns is None:
            item = await self.reader.find({"path": item.path}, self.retry) or item
        is_older = item.updated_ns is not None and item.updated_ns < self._began_ns()
        is_ours_unchanged = (item.path, item.sha256) == (self.change.path, self.change.sha256)
        if (item.seq == 1 or is_older) and not is_ours_unchanged:
            return Verdict.ABSENT
        return Verdict.UNKNOWN

    def _judge(self, shown: list[WireVersion], live: Item | None) -> Item | Verdict:
        """ABSENT here only says that the write is none of these."""
        suspects = [record for record in shown if self._could_be_ours(record)]
        for record in suspects:
            if record.session is not None and not record.redacted:
                return self._item_at(record, live)
        return Verdict.UNKNOWN if suspects else Verdict.ABSENT

    def _could_be_ours(self, record: WireVersion) -> bool:
        change = self.change
        hides_effect = record.redacted or record.operation is Operation.DELETED
        return (
            record.operation is change.operation
            and record.session in (None, self.author.session)
            and (hides_effect or (record.path, record.sha256) == (change.path, change.sha256))
            and not self.author.accounts_for(record)
        )

    def _item_at(self, record: WireVersion, live: Item | None) -> Item:
        if live and record.is_of(live):
            return live
        change, seq = self.change, record.version_seq
        version_id = None if self.reader.dialect is Dialect.LEGACY else record.version_id
        what = (change.path, change.sha256, change.size)
        return Item(record.item_id, *what, seq, version_id, record.created_ns)

    def _history(self, query: Fields) -> Pages[WireVersion]:
        async def fetch(cursor: Cursor) -> Listing[WireVersion]:
            try:
                return await self.reader.history_page(cursor, self.retry)
            except StoreError as error:
                if error.reason is Reason.VALIDATION_FAILED:
                    return Listing([])  # The answer for files that have no history.
                raise

        return Pages({"limit": requests.COMMON_PAGE_SIZE} | query, fetch)

    def _began_ns(self) -> int:
        """A time on the service's clock before which the write cannot have landed."""
        elapsed = trio.current_time() - self.began
        skew = self.reader.channel.clock_skew or 0
        return int((time.time() + skew - elapsed - _CLOCK_SLACK) * 1e9)
