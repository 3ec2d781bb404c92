"""The commands that need only a connection, be it a mount's or their own."""

from typing import Any

import trio

from agent_memory_fuse.client.connect import Connection
from agent_memory_fuse.core.clock import deadline
from agent_memory_fuse.daemon import history_requests as requests
from agent_memory_fuse.daemon.connection import connect_with, keyring_for
from agent_memory_fuse.daemon.control import Request
from agent_memory_fuse.daemon.options import ConnectionOptions

READS = (requests.GetTask, requests.GetStore, requests.ListStores)
WRITES = (requests.AddMemories, requests.CreateStore)


async def answer(connection: Connection, request: Request[Any]) -> Any:
    match request:
        case requests.AddMemories(part=part):
            return await connection.conversations.add(
                messages=part.messages,
                text=part.text,
                metadata=request.metadata,
                sync=request.sync,
                reference_time=request.reference_time,
            )
        case requests.GetTask():
            with deadline(request.timeout):
                return await connection.conversations.task(request.request_id)
        case requests.CreateStore():
            return await connection.stores.create(request.store)
        case requests.GetStore():
            return await connection.stores.get(request.name)
        case requests.ListStores():
            return await connection.stores.list_all()
    raise TypeError(f"{type(request).__name__} needs a mount")


class DirectLine:
    """Answers with no mount, from blocking code. The credential is read only once."""

    def __init__(self, options: ConnectionOptions) -> None:
        self._options = options
        self._keyring = trio.run(keyring_for, options)

    def __call__(self, request: Request[Any]) -> Any:
        return trio.run(self._answer, request)

    async def _answer(self, request: Request[Any]) -> Any:
        async with connect_with(self._options, self._keyring) as connection:
            return await answer(connection, request)
