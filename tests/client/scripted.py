"""A service that says whatever a test tells it to, for replies that a sound one never gives."""

import inspect
import json
from contextlib import asynccontextmanager, contextmanager

import httpx
import pytest
import trio

from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.connect import connect
from agent_memory_fuse.model.credentials import parse_credential
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Item, sha256
from agent_memory_fuse.model.scope import Scope

API_KEY = "key-3f9a1c"
BASE = Item("item-1", "/a.md", sha256(b"text"), 4, 1, "version-1", 0)


def item(path="/a.md", text="text", **fields):
    """An item as the current dialect sends it. A field given as None is left out."""
    fields = {
        "type": "memoryfile",
        "itemId": "item-1",
        "path": path,
        "contentSha256": sha256(text.encode()),
        "contentSizeBytes": len(text.encode()),
        "latestSeq": 1,
        "latestVersionId": "version-1",
        "createdAt": "2026-01-02T03:04:05Z",
        "updatedAt": "2026-01-02T03:04:05Z",
    } | fields
    return {name: value for name, value in fields.items() if value is not None}


def listing(*items, **fields):
    return {"type": "memoryfile", "items": list(items), **fields}


def error(status, code=None, message="no", **headers):
    body = {"code": code, "message": message, "requestId": "from-body"}
    return httpx.Response(status, json=body, headers=headers)


class Script(httpx.AsyncBaseTransport):
    """Gives its replies in order, and the last one for ever.

    A reply is a JSON object, a response, an exception, or a function from the request to one.
    """

    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []

    @property
    def actions(self):
        return [request.url.path[1:] for request in self.requests]

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.requests]

    async def handle_async_request(self, request):
        await request.aread()
        await trio.lowlevel.checkpoint()
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            reply = reply(request)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, httpx.Response) else httpx.Response(200, json=reply)


async def silence(_request):
    await trio.sleep_forever()


def keyring_of(text):
    return Keyring(parse_credential(text.encode()))


def connected(transport=None, **settings):
    defaults = {
        "endpoint": "https://service.invalid",
        "instance": "local",
        "store": "files",
        "scope": Scope(),
        "session": "ours",
        "keyring": keyring_of(API_KEY),
    }
    return connect(transport=transport, **defaults | settings)


@asynccontextmanager
async def scripted_store(*replies, **settings):
    script = Script(*replies)
    async with connected(script, **settings) as connection:
        yield connection.store, script


@contextmanager
def fails(reason, *, outcome_open=False, match=None):
    with pytest.raises(StoreError, match=match) as caught:
        yield caught
    assert (caught.value.reason, caught.value.outcome_open) == (reason, outcome_open)
