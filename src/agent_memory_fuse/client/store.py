"""`model.store.WritableStore` over HTTP."""

import math
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import trio
from cachetools import LRUCache

from agent_memory_fuse.client.http.channel import Channel, Request
from agent_memory_fuse.client.http.limiter import WriteLimiter
from agent_memory_fuse.client.http.retry import Retry
from agent_memory_fuse.client.lost_reply.verdict import Author, Effect, Inquiry
from agent_memory_fuse.client.reader import Reader
from agent_memory_fuse.client.wire import replies, requests
from agent_memory_fuse.client.writer import GuardedWrite, left_open
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Item, Operation, Version, sha256
from agent_memory_fuse.model.scope import Scope, ScopeRange
from agent_memory_fuse.model.store import Denial

_MOST_OPEN_WRITES = 4096
_ACTIONS = {
    Operation.CREATED: "AddItem",
    Operation.MODIFIED: "UpdateItem",
    Operation.DELETED: "DeleteItem",
}


@dataclass(slots=True)
class _FirstTry:
    """What is needed to settle a write in a later call."""

    began: float
    sent: Effect | None = None  # with the base that guarded it


class HttpStore(Reader):
    """A Reader that also writes. `model.store.WritableStore` states the contract."""

    def __init__(
        self, channel: Channel, store: str, scope: Scope, session: str, dialect: Dialect | None
    ) -> None:
        super().__init__(channel, store, scope, dialect)
        self._store, self._scope = store, scope
        self._author = Author(session)
        self._limiter = channel.limiters.setdefault((store, scope), WriteLimiter())
        self._open_writes = LRUCache[Effect, _FirstTry](_MOST_OPEN_WRITES)

    @property
    def writes_at_once(self) -> int:
        return self._limiter.worth_starting

    async def create(self, path: str, content: bytes, *, again: bool = False) -> Item:
        path = paths.normalise(path)
        change = Effect(Operation.CREATED, None, path, sha256(content), len(content))
        return await self._write(change, _text(content), again=again)

    async def update(self, base: Item, content: bytes, *, again: bool = False) -> Item:
        change = Effect(Operation.MODIFIED, base, base.path, sha256(content), len(content))
        return await self._write(change, _text(content), again=again)

    async def rename(self, base: Item, path: str) -> Item:
        path = paths.normalise(path)
        return await self._write(Effect(Operation.MODIFIED, base, path, base.sha256, base.size))

    async def delete(self, base: Item) -> None:
        await self._write(Effect(Operation.DELETED, base, base.path, base.sha256, base.size))

    async def redact(self, version: Version, more_follow: bool = False) -> None:
        fields = requests.name_version(self.dialect, version, with_content=False)
        fields["sessionId"] = self._author.session
        if more_follow and self.channel.erases_any_scope:  # Only our own service knows the field.
            fields["moreFollow"] = True
        request, retry = self.request("RedactItemVersion", fields, _read_redaction), Retry()
        while True:  # It is idempotent, so a lost reply needs no settling.
            try:
                async with self._limiter.take(retry.deadline):
                    return await self.channel.send(request, retry.deadline)
            except StoreError as error:
                error.outcome_open = False
                await retry.pause_after(error)

    async def erase_range(self, scopes: ScopeRange) -> None:
        """To repeat it deletes nothing else, so it is retried like a read."""
        fields = requests.on_items(self._store, scopes) | {"deleteVersions": True}
        read = partial(replies.decode, replies.Begun)
        await self.channel.read(Request("DeleteItem", fields, read))

    def of_scope(self, scope: Scope) -> "HttpStore":
        """The same store, or its like for another scope."""
        if scope == self._scope:
            return self
        return HttpStore(self.channel, self._store, scope, self._author.session, self.dialect)

    def resumed(self, session: str, age: float) -> "HttpStore":
        """In the place of an ended `session`, as if it had begun to write `age` seconds ago.

        A write that is tried `again` is then looked for under that author and since that time.
        """
        store = HttpStore(self.channel, self._store, self._scope, session, None)
        store.detector = self.detector
        store._author.since -= age
        return store

    async def _write(self, change: Effect, text: str | None = None, *, again: bool = False) -> Item:
        base = change.base and msgspec.structs.replace(change.base, content=None)
        key = change = replace(change, base=base)
        first = self._open_writes.get(key) if again else None
        if first:
            change, again = first.sent or change, first.sent is not None
        else:
            first = _FirstTry(self._author.since if again else trio.current_time())
            if not again:
                self._open_writes[key] = first
        retry = Retry(math.inf)
        try:
            if change.base and not self.detector.can_guard(change.base):
                change = replace(change, base=await self._look_up(change.base, retry, again=again))
            first.sent = change
            inquiry = Inquiry(self, self._author, change, retry, first.began)
            write = GuardedWrite(inquiry, self._write_request(change, text), self._limiter)
            item = await write.carry_out(again=again)
        except StoreError as error:
            if not error.outcome_open:
                self._open_writes.pop(key, None)
            if error.reason in (Reason.AUTH_REJECTED, Reason.READ_ONLY_STORE):
                admission = self.channel.admission
                raise Denial(error, lambda: self.channel.admission == admission) from None
            raise
        self._open_writes.pop(key, None)
        self._author.remember(change.operation, item)
        return item

    async def _look_up(self, listed: Item, retry: Retry, *, again: bool) -> Item:
        """The whole of an item whose listing left out what a guard needs."""
        try:
            live = await self.find({"path": listed.path}, retry)
            is_same = live and (live.id, live.sha256) == (listed.id, listed.sha256)
            if not (live and is_same and listed.seq in (None, live.seq)):
                raise StoreError(Reason.STALE_VERSION, "another writer has changed the file")
            if not self.detector.can_guard(live):
                message = "the service gave this file no version, so a write cannot be guarded"
                raise StoreError(Reason.STALE_VERSION, message)
        except StoreError as error:
            if not again:
                raise
            # The earlier try may be what changed it, and nothing says where to look for that.
            raise left_open(error, error) from None
        return live

    def _write_request(self, change: Effect, text: str | None) -> Request[Item]:
        base = change.base
        fields = requests.name_item(base) | requests.guard(base) if base else {"path": change.path}
        fields |= {"content": text, "sessionId": self._author.session}
        if base and change.operation is Operation.MODIFIED and text is None:
            fields |= requests.rename(base, change.path)

        def read(body: bytearray) -> Item:
            item = _read_result(change, body)
            self.detector.learn(item)
            self.note_seen(item)
            return item

        return self.request(_ACTIONS[change.operation], fields, read)


def _text(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        message = f"the content is not UTF-8 text (at byte {error.start})"
        raise StoreError(Reason.INVALID_ENCODING, message) from None


def _read_result(change: Effect, body: bytearray) -> Item:
    if change.base and change.operation is Operation.DELETED:
        if not replies.decode(replies.Deletion, body).deleted:
            raise ValueError("it says that nothing was deleted")
        return change.base
    item = replies.decode(replies.Entry, body).to_item(with_content=False)
    if (item.path, item.sha256) != (change.path, change.sha256):
        raise ValueError("it has another path or hash than what was written")
    return item


def _read_redaction(body: bytearray) -> None:
    replies.decode(dict, body)  # Its fields are not documented.
