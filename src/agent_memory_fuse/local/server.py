"""The service over HTTP/1.1. h11 speaks the protocol; an ASGI server would triple the CPU cost."""

import logging
import math
import ssl
from http.client import responses
from pathlib import Path

import h11
import trio

from agent_memory_fuse.local.auth import Request
from agent_memory_fuse.local.gateway import Handler, Response, refuse
from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.model.errors import ConfigError

logger = logging.getLogger(__name__)

# For one whole request, the idle time before it included, or for one whole reply.
PATIENCE = 120.0
_LINGER = 2.0


async def serve_http(
    handler: Handler,
    host: str,
    port: int,
    *,
    tls: ssl.SSLContext | None,
    max_request_size: int,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled. Starts with the URL, or raises ConfigError if it can't listen."""
    try:
        listeners = await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "that is not a host name"
        raise ConfigError(f"can't listen on {host} port {port}: {cause}") from None

    async def converse(plain: trio.SocketStream) -> None:
        stream = (
            trio.SSLStream(plain, tls, server_side=True, https_compatible=True) if tls else plain
        )
        try:
            await _Connection(stream, max_request_size).serve(handler)
        except trio.BrokenResourceError:
            logger.debug("a connection broke")
        except Exception:  # One connection's trouble must not end the others.
            logger.exception("internal error in a connection to the local service")

    address, port = listeners[0].socket.getsockname()[:2]
    address = f"[{address}]" if ":" in address else address
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, converse, listeners)
        task_status.started(f"{'https' if tls else 'http'}://{address}:{port}")


def load_certificate(certificate: Path, key: Path | None) -> ssl.SSLContext:
    """Raises ConfigError. Without `key`, the certificate's file holds that too."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    files = f"{certificate} and {key}" if key else str(certificate)
    try:
        context.load_cert_chain(certificate, key, password="")  # never prompt for one
    except ssl.SSLError:
        raise ConfigError(
            f"{files} must hold a PEM certificate and its private key, with no passphrase"
        ) from None
    except OSError as error:
        raise ConfigError(f"can't read {files}: {error.strerror}") from None
    return context


class _Connection:
    def __init__(self, stream: trio.abc.Stream, max_request_size: int) -> None:
        self._stream = stream
        self._max_request_size = max_request_size
        self._http = h11.Connection(h11.SERVER)
        self._wants_body = True
        self._patience = trio.CancelScope()  # Moving one deadline costs less than making new ones.

    async def serve(self, handler: Handler) -> None:
        with self._patience:
            await self._answer_all(handler)

    async def _answer_all(self, handler: Handler) -> None:
        try:
            while request := await self._receive():
                await self._send(await handler(request))
                if self._http.our_state is not h11.DONE:
                    return
                self._http.start_next_cycle()
        except h11.RemoteProtocolError:
            await self._turn_away(ApiError(Code.BAD_REQUEST, "the request is not valid HTTP"))
        except ApiError as refusal:
            await self._turn_away(refusal)

    async def _receive(self) -> Request | None:
        """None once the client has hung up."""
        self._patience.relative_deadline = PATIENCE
        head = await self._next_event()
        if not isinstance(head, h11.Request):
            return None
        if head.method != b"POST":
            self._wants_body = head.method != b"HEAD"
            raise ApiError(Code.METHOD_NOT_ALLOWED, "every request is a POST to /ACTION")
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self._check_size(int(headers.get("content-length", 0)))
        if self._http.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(status_code=100, headers=[])
            await self._stream.send_all(self._http.send(go_on))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            self._check_size(len(body))
        self._patience.deadline = math.inf  # The handler has deadlines of its own.
        action = head.target.decode("latin-1").removeprefix("/")
        return Request(action, headers, bytes(body), isinstance(self._stream, trio.SSLStream))

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(bytes(await self._stream.receive_some()))
        return event

    def _check_size(self, size: int) -> None:
        if size > self._max_request_size:
            raise ApiError(Code.TOO_LARGE, f"a request has at most {self._max_request_size} bytes")

    async def _send(self, response: Response) -> None:
        head = h11.Response(
            status_code=response.status,
            reason=responses.get(response.status, ""),
            headers=[*response.headers.items(), ("content-length", str(len(response.body)))],
        )
        data = self._http.send(head)
        if self._wants_body:
            data += self._http.send(h11.Data(response.body))
        data += self._http.send(h11.EndOfMessage())
        self._patience.relative_deadline = PATIENCE
        await self._stream.send_all(data)

    async def _turn_away(self, refusal: ApiError) -> None:
        response = refuse(refusal)
        response.headers["connection"] = "close"
        await self._send(response)
        # Closing with input unread resets the connection, and the client would miss the reply.
        with trio.move_on_after(_LINGER):
            while await self._stream.receive_some():
                pass
