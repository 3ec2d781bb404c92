"""The mount's end of the control socket."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import trio

from agent_memory_fuse.control import protocol
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError, first_error

log = logging.getLogger(__name__)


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


class ControlSocket:
    def __init__(self, listener: socket.socket, source: str) -> None:
        self._listener = listener
        self.source = source
        self._calls = 0

    async def serve(self, context: object) -> None:
        """Answer every kind of Request that has been imported, until cancelled."""

        async def converse(stream: Any) -> None:
            self._calls += 1
            try:
                await _converse(context, stream)
            finally:
                self._calls -= 1

        # A duplicate, so that cancelling leaves the name ours until the mount has gone.
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._listener.dup()))
        await trio.serve_listeners(converse, [listener])

    async def let_calls_finish(self) -> None:
        """Give the calls in progress, `umount`'s above all, a moment to send their replies."""
        with trio.move_on_after(0.5):
            while self._calls:
                await trio.sleep(0.005)


@contextmanager
def listening() -> Iterator[ControlSocket]:
    """Bind a fresh name. Do so before mounting, which publishes it."""
    source = protocol.SOURCE_PREFIX + secrets.token_hex(8)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(protocol.address(source))
        listener.listen()
        yield ControlSocket(listener, source)


async def _converse(context: object, stream: trio.SocketStream) -> None:
    caller = _SocketCaller(stream)
    outcome: protocol.Message
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_beat, caller)
        try:
            _require_owner_or_root(stream)
            reply = await _decode(await _receive_line(stream)).answer(context, caller)
            outcome = protocol.Success(protocol.raw(reply))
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
    kinds = {kind.__name__: kind for kind in protocol.Request.__subclasses__()}
    try:
        envelope = msgspec.json.decode(line, type=protocol.Envelope)
        return msgspec.json.decode(envelope.request, type=kinds[envelope.command])
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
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
