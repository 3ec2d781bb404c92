"""The mount's end of the control socket."""

import logging
import operator
import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial, reduce
from typing import Any, cast

import msgspec
import trio

from agent_memory_fuse.control import protocol
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError, first_error

log = logging.getLogger(__name__)

_LAST_REPLIES = 0.5  # how long the calls in progress get at the end, `umount`'s above all


class CallerGone(Exception):
    """The command was interrupted, or has stopped listening."""


class _SocketCaller:
    """The command at the other end of one call."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._sending = trio.Lock()

    async def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        await self.send(protocol.Progress(label, done, total))

    async def send(self, message: protocol.Message) -> None:
        try:
            async with self._sending:
                with trio.fail_after(protocol.SILENCE_LIMIT):
                    await self._stream.send_all(protocol.line(message))
        except (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError):
            await self._stream.aclose()
            raise CallerGone from None


@asynccontextmanager
async def serving(context: object) -> AsyncIterator[str]:
    """Answer every kind of Request that has been imported, under the fresh name that it yields."""
    source = protocol.SOURCE_PREFIX + secrets.token_hex(8)
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(protocol.address(source))
        bound.listen()
        # A duplicate, so that cancelling leaves the name ours until the mount has gone.
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(bound.dup()))
        async with trio.open_nursery() as calls, trio.open_nursery() as accepting:
            accept = partial(trio.serve_listeners, handler_nursery=calls)
            accepting.start_soon(accept, partial(_converse, context), [listener])
            yield source
            accepting.cancel_scope.cancel()
            calls.cancel_scope.relative_deadline = _LAST_REPLIES


async def _converse(context: object, stream: trio.SocketStream) -> None:
    caller = _SocketCaller(stream)
    outcome: protocol.Message
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_beat, caller)
        try:
            _require_owner_or_root(stream)
            reply = await _decode(await _receive_line(stream)).answer(context, caller)
            outcome = protocol.Success(msgspec.Raw(msgspec.json.encode(reply)))
        except* (StoreError, ConfigError) as failures:
            outcome = protocol.Failure.of(first_error(failures))
        except* CallerGone:
            outcome = protocol.Failure("the command was interrupted")
        except* Exception:
            log.exception("internal error in a control command")
            outcome = protocol.Failure("the command failed; see the mount's log", Reason.UNKNOWN)
        with suppress(CallerGone):
            await caller.send(outcome)
        nursery.cancel_scope.cancel()


def _decode(line: bytes) -> protocol.Request[Any]:
    kinds = reduce(operator.or_, protocol.Request.__subclasses__())
    try:
        return cast(protocol.Request[Any], msgspec.json.decode(line, type=kinds))
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ConfigError(protocol.NOT_UNDERSTOOD) from None


def _require_owner_or_root(stream: trio.SocketStream) -> None:
    if protocol.peer_uid(stream.getsockopt) not in (0, os.geteuid()):
        raise StoreError(Reason.AUTH_REJECTED, "only the mount's owner and root can control it")


async def _receive_line(stream: trio.SocketStream) -> bytes:
    received = bytearray()
    with trio.move_on_after(protocol.SILENCE_LIMIT), suppress(trio.BrokenResourceError):
        async for chunk in stream:
            received += chunk
            if len(received) > protocol.MAX_REQUEST_BYTES:
                raise ConfigError("the request is too large")
            if b"\n" in chunk:
                return bytes(received)
    raise CallerGone


async def _beat(caller: _SocketCaller) -> None:
    with suppress(CallerGone):
        while True:
            await trio.sleep(protocol.HEARTBEAT_INTERVAL)
            await caller.send(protocol.Heartbeat())
