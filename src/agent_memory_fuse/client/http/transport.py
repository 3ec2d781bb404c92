"""One HTTP exchange, bounded in time and size. A failure says whether the request left."""

import functools
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple, Protocol

import httpx
import trio

from agent_memory_fuse.client.http.endpoint import Route
from agent_memory_fuse.model.errors import Reason, StoreError

REPLY_TIMEOUT = 31.0  # The service may take 30 s.
CONNECT_TIMEOUT = 6.0
MAX_REPLY_BYTES = 32 * 2**20  # A full page whose every byte is escaped has 12 MiB.
_MAX_IDLE_CONNECTIONS = 64
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=50)
# A slow service's host still acknowledges packets, so the kernel can tell it from a dead one.
# Outside Linux some of these are missing, and REPLY_TIMEOUT notices instead.
_TCP_OPTIONS = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": 8000}
_NOTICE_DEATH = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _TCP_OPTIONS.items()
    if hasattr(socket, name)
]
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_HUNG_UP = (ssl.SSLEOFError, ssl.SSLSyscallError, ssl.SSLZeroReturnError)


class _Closable(Protocol):
    async def aclose(self) -> None: ...


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]  # by lower-case name
    body: bytearray


class UnusableReply(StoreError):
    """A reply that cannot be trusted or understood, so it says nothing of what was done."""

    def __init__(self, action: str, objection: str) -> None:
        message = f"the reply to {action} is unusable: {objection}"
        super().__init__(Reason.UNKNOWN, message, outcome_open=True)


class Silence(StoreError):
    """A request that left, and got no reply in all the time that it had."""


class _Body(httpx.AsyncByteStream):
    """A request's body, which notes when it is taken: until then the service cannot act.

    It is no generator, because httpcore abandons those when it is cancelled.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._pending = False
        self.taken = False

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._pending = True
        return self

    async def __anext__(self) -> bytes:
        if not self._pending:
            raise StopAsyncIteration
        self._pending, self.taken = False, True
        return self._data


class _Dialled:
    """The socket that a request opened. httpcore leaks it if cancelled in the TLS handshake."""

    def __init__(self) -> None:
        self.socket: _Closable | None = None

    async def trace(self, event: str, details: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            self.socket = details["return_value"]


class Transport:
    """Posts to one endpoint, over the network or through a given httpx transport.

    Each request in flight has a connection to itself, held by a bare httpx transport.
    A shared pool costs several times the CPU under concurrency. A bare transport also follows no
    redirect and decompresses nothing, so the bound on a reply is a bound on memory.
    """

    def __init__(self, url: httpx.URL, via: Route | httpx.AsyncBaseTransport) -> None:
        self._via = via
        self._description = via.description if isinstance(via, Route) else "the service"
        self._idle: list[httpx.AsyncBaseTransport] = []
        self._url_of = functools.cache(
            lambda action: httpx.URL(f"{url}".rstrip("/") + f"/{action}")
        )
        self._headers = {
            "host": url.netloc.decode(),
            "content-type": "application/json",
            "accept-encoding": "identity",
        }

    async def post(
        self,
        action: str,
        headers: dict[str, str],
        data: bytes,
        deadline: float,
        timeout: float = REPLY_TIMEOUT,
    ) -> Reply:
        """Raises StoreError, with `outcome_open` if the service may have got the request.

        `timeout` bounds each silence, and `deadline` the whole.
        """
        body, dialled = _Body(data), _Dialled()
        headers = self._headers | headers | {"content-length": str(len(data))}
        request = httpx.Request("POST", self._url_of(action), headers=headers, stream=body)
        request.extensions["trace"] = dialled.trace
        request.extensions["timeout"] = {"connect": CONNECT_TIMEOUT}
        connection = self._idle.pop() if self._idle else _dial(self._via)
        reply, cause = None, None
        try:
            reply = await _exchange(connection, request, deadline, timeout)
        except httpx.TransportError as error:
            cause = error
        finally:
            if reply is not None and len(self._idle) < _MAX_IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                await _close(connection)
            if reply is None and dialled.socket:
                await _close(dialled.socket)
        if reply is None:
            # What broke this connection has probably broken the idle ones too.
            await self.hang_up()
            raise self._failure(action, cause, body.taken and not isinstance(cause, _NEVER_SENT))
        if len(reply.body) > MAX_REPLY_BYTES:
            raise UnusableReply(action, f"it is larger than {MAX_REPLY_BYTES // 2**20} MiB")
        return reply

    async def hang_up(self) -> None:
        """Close the idle connections. The next request opens a new one."""
        idle, self._idle = self._idle, []
        for connection in idle:
            await _close(connection)

    def _failure(self, action: str, cause: Exception | None, sent: bool) -> StoreError:
        where = self._description
        if cause is None or isinstance(cause, httpx.TimeoutException):
            message = f"{action} timed out waiting for {where}"
            kind = Silence if sent and cause is None else StoreError
            return kind(Reason.TIMEOUT, message, outcome_open=sent)
        causes = list(_causes(cause))
        for error in causes:
            if isinstance(error, ssl.SSLCertVerificationError):
                return StoreError(
                    Reason.TLS_MISMATCH,
                    f"the TLS certificate of {where} does not verify ({error.verify_message}); "
                    "check the endpoint and the clock, or name its authority in SSL_CERT_FILE",
                )
            if isinstance(error, ssl.SSLError) and not sent and not isinstance(error, _HUNG_UP):
                message = f"the TLS handshake with {where} failed ({error.reason}); is it HTTPS?"
                return StoreError(Reason.TLS_MISMATCH, message)
        # A protocol error's own text quotes what was on the wire, so only its kind is named.
        details = (e.strerror for e in causes if isinstance(e, OSError) and e.strerror)
        detail = next(details, type(cause).__name__)
        if isinstance(cause, httpx.ProxyError):
            detail = f"the proxy answered {str(cause)[:60]!r}"
        problem = "lost its connection to" if sent else "could not connect to"
        return StoreError(
            Reason.NETWORK, f"{action} {problem} {where}: {detail}", outcome_open=sent
        )


def _dial(via: Route | httpx.AsyncBaseTransport) -> httpx.AsyncBaseTransport:
    if not isinstance(via, Route):
        return via
    return httpx.AsyncHTTPTransport(
        via.tls, proxy=via.proxy, limits=_ONE_CONNECTION, socket_options=_NOTICE_DEATH
    )


async def _exchange(
    connection: httpx.AsyncBaseTransport, request: httpx.Request, deadline: float, timeout: float
) -> Reply | None:
    """None after too long a silence. A body past the limit is cut just beyond it."""
    body = bytearray()
    with trio.move_on_at(min(deadline, trio.current_time() + timeout)) as silence:
        response = await connection.handle_async_request(request)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        try:
            async for chunk in response.stream:
                if len(body) > MAX_REPLY_BYTES:
                    silence.cancel()  # Unlike `break`, this unwinds httpx's nested generators.
                else:
                    body += chunk
                    silence.deadline = min(deadline, trio.current_time() + timeout)
        finally:
            await response.stream.aclose()
    if silence.cancelled_caught and len(body) <= MAX_REPLY_BYTES:
        return None
    headers = {
        name.decode("latin-1").lower(): value.decode("latin-1")
        for name, value in response.headers.raw
    }
    return Reply(response.status_code, headers, body)


async def _close(resource: _Closable) -> None:
    with trio.move_on_after(1, shield=True):
        await resource.aclose()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        # Trio groups the failures of a host's several addresses.
        first = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = first or error.__cause__ or error.__context__
