"""Connections, TLS and proxies, against bare listeners on loopback."""

import contextlib
import json
import re
import socket
import ssl
from functools import partial

import httpx
import pytest
import trio
import trustme

from agent_memory_fuse.client.http import retry, transport
from agent_memory_fuse.client.http.endpoint import Route
from agent_memory_fuse.model.errors import Reason
from tests.client.scripted import BASE, connected, fails, item, keyring_of

BODY = json.dumps(item()).encode()
OK = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(BODY), BODY)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


class Listener:
    """Hands each request's connection to `answer`, and counts connections."""

    def __init__(self, tls):
        self.tls, self.accepted, self.open = tls, 0, 0
        self.answer = lambda stream: stream.send_all(OK)

    async def serve(self, stream):
        self.accepted += 1
        self.open += 1
        if self.tls:
            stream = trio.SSLStream(stream, self.tls, server_side=True, https_compatible=True)
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            received = b""
            async for chunk in stream:
                received += chunk
                head, gap, body = received.partition(b"\r\n\r\n")
                length = re.search(rb"content-length: (\d+)", head)
                if gap and len(body) == (int(length[1]) if length else 0):
                    received = b""
                    await self.answer(stream)
        self.open -= 1

    async def all_closed(self):
        with trio.fail_after(20):
            while self.open:
                await trio.sleep(0.01)


@pytest.fixture
async def listener(nursery, authority, tmp_path, monkeypatch):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    listener = Listener(tls)
    [bound] = await nursery.start(partial(trio.serve_tcp, listener.serve, 0, host="127.0.0.1"))
    listener.address = f"127.0.0.1:{bound.socket.getsockname()[1]}"
    listener.connect = partial(connected, endpoint=f"https://{listener.address}")
    return listener


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_WINDOW", 0)
    monkeypatch.setattr(retry, "_FEWEST_TRIES", 0)


async def say_nothing(_stream):
    pass


async def test_a_connection_is_kept_alive_and_closed_at_the_end(listener):
    async with listener.connect() as connection:
        for _ in range(3):
            assert await connection.store.get("/a.md", with_content=False)
    await listener.all_closed()
    assert listener.accepted == 1


async def test_a_connection_that_dies_on_reuse_is_not_a_failure(listener):
    async with listener.connect() as connection:
        await connection.store.get("/a.md", with_content=False)
        listener.answer = lambda s: s.aclose() if listener.accepted == 1 else s.send_all(OK)
        assert await connection.store.get("/a.md", with_content=False)
    assert listener.accepted == 2


@pytest.mark.parametrize("said", [b"", OK[:20], OK[:-5]])
async def test_requests_that_time_out_give_their_connections_back(listener, said):
    listener.answer = lambda stream: stream.send_all(said)
    async with listener.connect() as connection:

        async def call():
            with trio.move_on_after(1), fails(Reason.TIMEOUT):
                await connection.store.get("/a.md", with_content=False)

        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(call)
        await listener.all_closed()
        listener.answer = lambda stream: stream.send_all(OK)
        assert await connection.store.get("/a.md", with_content=False)
    assert connection.counters.errors == {Reason.TIMEOUT: 8}


async def test_an_endless_reply_is_cut_off(listener, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 2**20)

    async def flood(stream):
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            await stream.send_all(b" " * 2**16)

    listener.answer = flood
    async with listener.connect() as connection:
        with fails(Reason.UNKNOWN, match="larger than 1 MiB"):
            await connection.store.list_page("/")
        await listener.all_closed()


async def test_a_certificate_that_does_not_verify_is_not_retried(listener, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    async with listener.connect() as connection:
        with fails(Reason.TLS_MISMATCH, match="SSL_CERT_FILE"):
            await connection.store.update(BASE, b"new")
    assert listener.accepted == 1


async def test_https_to_a_plain_port_is_named(nursery):
    async def complain(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    [bound] = await nursery.start(partial(trio.serve_tcp, complain, 0, host="127.0.0.1"))
    async with connected(endpoint=f"https://127.0.0.1:{bound.socket.getsockname()[1]}") as client:
        with fails(Reason.TLS_MISMATCH, match="handshake"):
            await client.store.list_page("/")


async def test_a_write_that_never_left_is_not_open(no_retries):
    with trio.socket.socket() as unserved:
        await unserved.bind(("127.0.0.1", 0))
        endpoint = f"://127.0.0.1:{unserved.getsockname()[1]}"
        keyring = keyring_of("aksk:id:secret")
        async with connected(endpoint="http" + endpoint, keyring=keyring) as connection:
            with fails(Reason.NETWORK, match="Connection refused"):
                await connection.store.update(BASE, b"new")
        unserved.listen()  # Connecting works now, but nobody answers the TLS handshake.
        async with connected(endpoint="https" + endpoint) as connection:
            with trio.fail_after(1), fails(Reason.TIMEOUT):
                await connection.store.update(BASE, b"new")
        async with trio.SocketStream((await unserved.accept())[0]) as abandoned:
            with trio.fail_after(20):  # It ends only if the client has closed its side.
                assert [hello async for hello in abandoned]


async def test_a_write_that_left_is_open(listener):
    listener.answer = say_nothing
    async with listener.connect() as connection:
        with trio.fail_after(1.5), fails(Reason.TIMEOUT, outcome_open=True):
            await connection.store.update(BASE, b"new")


async def test_a_proxy_that_refuses_is_named_as_the_cause(listener):
    listener.tls = None
    listener.answer = lambda stream: stream.send_all(b"HTTP/1.1 407 Who\r\n\r\n")
    proxy = httpx.Proxy(f"http://{listener.address}")
    route = Route(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), proxy, "the way")
    line = transport.Transport(httpx.URL(f"https://{listener.address}"), route)
    with fails(Reason.NETWORK, match="the way: the proxy answered '407"):
        await line.post("AddItem", {}, b"{}", trio.current_time() + 20)


async def test_the_kernel_is_asked_to_notice_a_dead_peer(listener, monkeypatch):
    options = []

    async def trace(_self, event, details):
        if event == "connection.connect_tcp.complete":
            dialled = details["return_value"].get_extra_info("socket")
            options.append(dialled.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
            options.append(dialled.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT))

    monkeypatch.setattr(transport._Dialled, "trace", trace)
    async with listener.connect() as connection:
        await connection.store.get("/a.md", with_content=False)
    assert options == [1, 8000]
