"""The service inside the client's own process, for `--local`: no port and no credential."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import httpx
import trio

from agent_memory_fuse.local.auth import Request
from agent_memory_fuse.local.call import Limits
from agent_memory_fuse.local.gateway import Gateway, Handler
from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.local.service import Service
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError
from agent_memory_fuse.model.items import Dialect

_REASONS = {
    Code.BUSY: Reason.THROTTLED,
    Code.QUOTA_EXCEEDED: Reason.QUOTA_EXCEEDED,
}


class InProcessTransport(httpx.AsyncBaseTransport):
    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await trio.lowlevel.checkpoint()  # A read never waits, yet others must get their turn.
        action = request.url.path.removeprefix("/")
        headers, body = dict(request.headers.items()), await request.aread()
        reply = await self._handler(Request(action, headers, body, secure=True))
        stream = httpx.ByteStream(reply.body)
        return httpx.Response(reply.status, headers=reply.headers, stream=stream)


@asynccontextmanager
async def open_embedded(
    path: Path,
    *,
    create_store: str | None = None,
    dialect: Dialect | None = None,
    limits: Limits | None = None,
) -> AsyncIterator[InProcessTransport]:
    """Raises ConfigError or StoreError. Replies are unsigned, so connect with any API key."""
    if not create_store and not os.path.exists(path):  # with no store, nothing could be asked
        raise ConfigError(
            f"there is no database at {path}; "
            "`mount`, `run`, `sync`, `mcp`, `serve` and `store create` make one"
        )
    with closing(await trio.to_thread.run_sync(Database, path)) as database:
        service = Service(database, dialect or Dialect.CURRENT, limits)
        if create_store:
            try:
                await trio.to_thread.run_sync(service.ensure_store, create_store)
            except ApiError as refusal:
                reason = _REASONS.get(refusal.code, Reason.VALIDATION_FAILED)
                raise StoreError(reason, f"can't create the store: {refusal}") from None
        yield InProcessTransport(Gateway(service, guard=None).handle)
