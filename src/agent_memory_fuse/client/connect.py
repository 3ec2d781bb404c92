"""Putting a client together."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.conversations import Conversations
from agent_memory_fuse.client.http.channel import Channel
from agent_memory_fuse.client.http.endpoint import find_route, parse_endpoint, region_of
from agent_memory_fuse.client.http.transport import Transport
from agent_memory_fuse.client.store import HttpStore
from agent_memory_fuse.client.stores import Stores
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope

_NAME = re.compile(r"[A-Za-z0-9_.-]+")


class Connection:
    """Everything that can be asked of the service, over one set of sockets and counters."""

    def __init__(
        self, channel: Channel, store: str, scope: Scope, session: str, dialect: Dialect | None
    ) -> None:
        self.channel = channel
        self.store = HttpStore(channel, store, scope, session, dialect)
        self.conversations = Conversations(channel, store, scope)
        self.stores = Stores(channel)
        self.counters = channel.counters

    def to(self, store: str, scope: Scope, session: str, dialect: Dialect | None) -> "Connection":
        """Another scope or author, over the same sockets."""
        return Connection(self.channel, store, scope, session, dialect)


@asynccontextmanager
async def connect(
    *,
    endpoint: str,
    instance: str,
    store: str,
    scope: Scope,
    session: str,
    keyring: Keyring,
    region: str | None = None,
    dialect: Dialect | None = None,
    allow_insecure_http: bool = False,
    transport: httpx.AsyncBaseTransport | None = None,
) -> AsyncIterator[Connection]:
    """Check the settings, or raise ConfigError. Nothing is sent until something is asked.

    A given `transport` takes the place of the network and its rules. Closing it must do nothing.
    """
    url = parse_endpoint(endpoint)
    instance = _header_name("instance", instance)
    region = _header_name("region", region).lower() if region else region_of(url)
    if not (session := session.strip()):
        raise ConfigError("the session is empty, but every write needs an author")
    if transport is None and url.scheme == "http":
        keyring.forbid_api_keys()
    via = transport or find_route(url, allow_insecure_http=allow_insecure_http)
    channel = Channel(Transport(url, via), keyring, instance, region)
    try:
        yield Connection(channel, store, scope, session, dialect)
    finally:
        await channel.transport.hang_up()


def _header_name(what: str, text: str) -> str:
    if not _NAME.fullmatch(name := text.strip()):
        raise ConfigError(f"the {what} must be a name of letters, digits and hyphens, not {text!r}")
    return name
