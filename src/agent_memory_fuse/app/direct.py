"""Operations in the command's own process, with no mount."""

from typing import Any

import trio

from agent_memory_fuse.app.connection import connect_with, keyring_for
from agent_memory_fuse.app.context import Connected
from agent_memory_fuse.app.options import ConnectionOptions
from agent_memory_fuse.control.protocol import Request


class DirectSender:
    """Answers from blocking code. The credential is read only once."""

    def __init__(self, target: ConnectionOptions) -> None:
        self._target = target
        self._keyring = trio.run(keyring_for, target)

    def __call__(self, request: Request[Any]) -> Any:
        return trio.run(self._answer, request)

    async def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        """These operations have no steps to report."""

    async def _answer(self, request: Request[Any]) -> Any:
        async with connect_with(self._target, self._keyring) as connection:
            return await request.answer(Connected(target=self._target, connection=connection), self)
