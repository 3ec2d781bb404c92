"""The mount's end of the control socket."""

import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

import msgspec
import trio

from agent_memory_fuse.daemon import control
from agent_memory_fuse.daemon.failures import first_error
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError

log = logging.getLogger(__name__)

ContextT = TypeVar("ContextT")
RequestT = TypeVar("RequestT", bound=control.Request[Any])


class CallerGone(Exception):
    """The command was interrupted, or has stopped listening."""


class Caller:
    """The command at the other end of one call."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._sending = trio.Lock()

    async def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        """Report a step. If the caller has gone, the handler ends here, never in mid-write."""
        await self.send(control.Progress(label, done, total))

    async def send(self, message: control.Message) -> None:
        try:
            async with self._sending:
                with trio.fail_after(control.SILENCE_LIMIT):
                    await self._stream.send_all(control.line(message))
        except (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError):
            await self._stream.aclose()
            raise CallerGone from None


Handler = Callable[[ContextT, RequestT, Caller], Awaitable[object]]


class Handlers(Generic[ContextT]):
    """Commands by name. A handler sets its own deadlines, and raises StoreError or ConfigError."""

    def __init__(self, *others: "Handlers[ContextT]") -> None:
        self._table: dict[str, tuple[type[control.Request[Any]], Handler[ContextT, Any]]] = {}
        for other in others:
            self._table |= other._table

    def of(
        self, request_type: type[RequestT]
    ) -> Callable[[Handler[ContextT, RequestT]], Handler[ContextT, RequestT]]:
        """A decorator for `async def handler(context, request, caller) -> reply`."""

        def register(handler: Handler[ContextT, RequestT]) -> Handler[ContextT, RequestT]:
            self._table[request_type.__name__] = request_type, handler
            return handler

        return register

    async def dispatch(self, context: ContextT, line: bytes, caller: Caller) -> object:
        try:
            envelope = msgspec.json.decode(line, type=control.Envelope)
            request_type, handler = self._table[envelope.command]
            request = msgspec.json.decode(envelope.request, type=request_type)
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
            raise ConfigError(
                "the mount doesn't understand this request; if it runs another version, mount again"
            ) from None
        return await handler(context, request, caller)


class ControlSocket:
    def __init__(self, listener: socket.socket, source: str) -> None:
        self._listener = listener
        self.source = source
        self._calls = 0

    async def serve(self, handlers: Handlers[ContextT], context: ContextT) -> None:
        """Answer calls until cancelled."""

        async def converse(stream: Any) -> None:
            self._calls += 1
            try:
                await _converse(handlers, context, stream)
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
    source = control.SOURCE_PREFIX + secrets.token_hex(8)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(control.address(source))
        listener.listen()
        yield ControlSocket(listener, source)


async def _converse(
    handlers: Handlers[ContextT], context: ContextT, stream: trio.SocketStream
) -> None:
    caller = Caller(stream)
    outcome: control.Message
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_beat, caller)
        try:
            _require_owner_or_root(stream)
            reply = await handlers.dispatch(context, await _receive_line(stream), caller)
            outcome = control.Success(control.raw(reply))
        except* (StoreError, ConfigError) as failures:
            outcome = control.Failure.of(first_error(failures))
        except* CallerGone:
            outcome = control.Failure("the command was interrupted")
        except* Exception:
            log.exception("internal error in a control command")
            outcome = control.Failure("the command failed; see the mount's log", Reason.UNKNOWN)
        with suppress(CallerGone):
            await caller.send(outcome)
        nursery.cancel_scope.cancel()


def _require_owner_or_root(stream: trio.SocketStream) -> None:
    if control.peer_uid(stream.getsockopt(*control.PEER_OPTION)) not in (0, os.geteuid()):
        raise StoreError(Reason.AUTH_REJECTED, "only the mount's owner and root can control it")


async def _receive_line(stream: trio.SocketStream) -> bytes:
    received = bytearray()
    with trio.move_on_after(control.SILENCE_LIMIT), suppress(trio.BrokenResourceError):
        async for chunk in stream:
            received += chunk
            if len(received) > control.MAX_REQUEST_BYTES:
                raise ConfigError("the request is too large")
            if b"\n" in chunk:
                return bytes(received)
    raise CallerGone


async def _beat(caller: Caller) -> None:
    with suppress(CallerGone):
        while True:
            await trio.sleep(control.HEARTBEAT_INTERVAL)
            await caller.send(control.Heartbeat())
