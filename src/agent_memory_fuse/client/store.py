"""`model.store.Store` over HTTP."""

from agent_memory_fuse.client import wire
from agent_memory_fuse.client.channel import Channel, Fields
from agent_memory_fuse.client.reader import Reader
from agent_memory_fuse.client.settling import Author, Change
from agent_memory_fuse.client.writer import Turns, Write
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Item, Operation, Version, sha256
from agent_memory_fuse.model.scope import Scope


class HttpStore(Reader):
    """A Reader that also writes. `model.store.Store` states the contract."""

    def __init__(
        self, channel: Channel, store: str, scope: Scope, session: str, dialect: Dialect | None
    ) -> None:
        super().__init__(channel, store, scope, dialect)
        self._author = Author(session)
        self._turns = Turns()

    async def create(self, path: str, content: bytes, *, again: bool = False) -> Item:
        path = paths.normalise(path)
        change = Change(Operation.CREATED, None, path, sha256(content), len(content))
        fields = {"path": path, "content": _text(content)}
        return await self._write("AddItem", change, fields, again=again)

    async def update(self, base: Item, content: bytes, *, again: bool = False) -> Item:
        change = Change(Operation.MODIFIED, base, base.path, sha256(content), len(content))
        return await self._write("UpdateItem", change, {"content": _text(content)}, again=again)

    async def rename(self, base: Item, path: str) -> Item:
        path = paths.normalise(path)
        change = Change(Operation.MODIFIED, base, path, base.sha256, base.size)
        fields = self.detector.grammar_to_guard(base).rename_to(path)
        return await self._write("UpdateItem", change, fields)

    async def delete(self, base: Item) -> None:
        change = Change(Operation.DELETED, base, base.path, base.sha256, base.size)
        await self._write("DeleteItem", change, {})

    async def redact(self, version: Version) -> None:
        fields = self.name_version(version, with_content=False)
        fields["sessionId"] = self._author.session
        # Redaction is idempotent, so it is repeated like a read.
        await self.channel.read(self.request("RedactItemVersion", fields, _read_redaction))

    async def _write(
        self, action: str, change: Change, fields: Fields, *, again: bool = False
    ) -> Item:
        fields = fields | {"sessionId": self._author.session}
        if base := change.base:
            grammar = self.detector.grammar_to_guard(base)
            fields |= grammar.name_item(base) | grammar.guard(base)
        request = self.request(action, fields, lambda body: _read_result(change, body))
        write = Write(self, self._author, self._turns, change, request, again=again)
        item = await write.carry_out()
        self._author.remember(change.operation, item)
        self.detector.learn([item])
        return item


def _text(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        message = f"the content is not UTF-8 text (at byte {error.start})"
        raise StoreError(Reason.INVALID_ENCODING, message) from None


def _read_result(change: Change, body: bytearray) -> Item:
    if change.base and change.operation is Operation.DELETED:
        if not wire.decode(wire.Deletion, body).deleted:
            raise ValueError("it says that nothing was deleted")
        return change.base
    item = wire.decode(wire.Entry, body).to_item(with_content=False)
    if (item.path, item.sha256) != (change.path, change.sha256):
        raise ValueError("it has another path or hash than what was written")
    return item


def _read_redaction(body: bytearray) -> None:
    wire.decode(dict, body)  # Its fields are not documented.
