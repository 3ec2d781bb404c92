"""A store opened in this process: for a mount, a sync, the API or one command."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import trio

from agent_memory_fuse.app.ops.context import OnProgress, OpenScope, Sender, origin_of, unwatched
from agent_memory_fuse.app.runtime.bridge import Bridge
from agent_memory_fuse.app.runtime.connection import connect_with, open_keyring
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.client.connect import Connection
from agent_memory_fuse.control.protocol import Progress, Request
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.read.cache import ContentCache
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery


@dataclass(frozen=True, slots=True)
class OpenStore:
    """What any number of scopes share."""

    target: ConnectionOptions
    settings: Settings
    connection: Connection
    cache: ContentCache
    recovery: RecoveryFolder
    nursery: trio.Nursery

    def scope(self, scope: Scope, session: str) -> OpenScope:
        """Nothing is sent until something is asked, and nothing needs closing."""
        target = replace(self.target, scope=scope, session=session)
        connection = self.connection.to(target.store, scope, session, target.dialect)
        copies = ScopeRecovery(self.recovery, origin_of(target), session)
        memory = Memory(connection.store, self.settings, copies, self.nursery, self.cache)
        return OpenScope(target, connection, connection.store, memory, copies)


@asynccontextmanager
async def open_store(
    target: ConnectionOptions, settings: Settings, state_dir: Path, *, creates: bool = False
) -> AsyncIterator[OpenStore]:
    """If it `creates`, a local store is made where there is none, as for a mount."""
    keyring = await open_keyring(target.credential)
    async with (
        connect_with(target, keyring, settings if creates else None) as connection,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(keyring.keep_fresh)
        cache, recovery = ContentCache(settings.cache_size), RecoveryFolder(state_dir)
        yield OpenStore(target, settings, connection, cache, recovery, nursery)
        nursery.cancel_scope.cancel()


@contextmanager
def direct_sender(target: ConnectionOptions, state_dir: Path) -> Iterator[Sender]:
    """Answers a command's requests, over one connection."""
    # With no flag to say what a deployment allows, the size of a file is for the service to judge.
    settings = replace(target.rules, max_file_size=sys.maxsize)

    @asynccontextmanager
    async def open_scope() -> AsyncIterator[OpenScope]:
        async with open_store(target, settings, state_dir) as store:
            yield store.scope(target.scope, target.session)

    def send(request: Request[Any], on_progress: OnProgress = unwatched, /) -> Any:
        return bridge.call(lambda scope: request.answer(scope, _Caller(on_progress)))

    with closing(Bridge(open_scope)) as bridge:
        bridge.open()
        yield send


@dataclass(frozen=True)
class _Caller:
    on_progress: OnProgress

    async def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        self.on_progress(Progress(label, done, total))
