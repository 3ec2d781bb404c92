"""Operations in the command's own process, with no mount."""

import sys
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trio

from agent_memory_fuse.app.ops.context import OnProgress, OpenScope, Sender, origin_of, unwatched
from agent_memory_fuse.app.runtime.connection import connect_with, keyring_for
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.control.protocol import Progress, Request
from agent_memory_fuse.memory.memory import open_memory
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.errors import first_error
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery


@asynccontextmanager
async def open_scope(
    target: ConnectionOptions, keyring: Keyring, state_dir: Path
) -> AsyncIterator[OpenScope]:
    """Nothing is listed, or sent at all, until something is asked."""
    # With no flag to say what a deployment allows, the size of a file is for the service to judge.
    settings = Settings(read_only=target.read_only, max_file_size=sys.maxsize)
    recovery = ScopeRecovery(RecoveryFolder(state_dir), origin_of(target), target.session)
    async with connect_with(target, keyring) as connection:
        store = connection.store
        async with open_memory(store, settings, recovery) as memory:
            yield OpenScope(
                target=target, connection=connection, store=store, memory=memory, copies=recovery
            )


@contextmanager
def direct_sender(target: ConnectionOptions, state_dir: Path) -> Iterator[Sender]:
    """Answers from blocking code, over one connection, which lives in a thread of its own."""
    # Here, where Ctrl-C can end the wait for a credential.
    keyring = trio.run(keyring_for, target)
    started = Future[_Loop]()
    arguments = (_serve, target, keyring, state_dir, started)
    thread = threading.Thread(target=trio.run, args=arguments, daemon=True)
    thread.start()
    loop = started.result()
    try:
        yield loop.send
    finally:
        with suppress(trio.RunFinishedError):
            loop.token.run_sync_soon(loop.nursery.cancel_scope.cancel)
        thread.join()


@dataclass(frozen=True)
class _Loop:
    scope: OpenScope
    nursery: trio.Nursery
    token: trio.lowlevel.TrioToken

    def send(self, request: Request[Any], on_progress: OnProgress = unwatched, /) -> Any:
        reply = Future[Any]()

        async def answer() -> None:
            try:
                reply.set_result(await request.answer(self.scope, _Caller(on_progress)))
            except Exception as error:
                reply.set_exception(first_error(error))
            finally:
                reply.cancel()  # if there is no reply by now, none will come

        self.token.run_sync_soon(self.nursery.start_soon, answer)
        return reply.result()


@dataclass(frozen=True)
class _Caller:
    on_progress: OnProgress

    async def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        self.on_progress(Progress(label, done, total))


async def _serve(
    target: ConnectionOptions, keyring: Keyring, state_dir: Path, started: Future[_Loop]
) -> None:
    try:
        async with open_scope(target, keyring, state_dir) as scope, trio.open_nursery() as nursery:
            nursery.start_soon(keyring.keep_fresh)
            started.set_result(_Loop(scope, nursery, trio.lowlevel.current_trio_token()))
            await trio.sleep_forever()
    except Exception as error:
        if started.done():
            raise
        started.set_exception(first_error(error))
