"""What the server does with requests that no SDK would send."""

import http.client
import json
import socket
from contextlib import closing

import pytest

from agent_memory_fuse.local import server
from tests.support.service import ACCESS_KEY, API_KEY, loopback_service

POST = b"POST /ListItems HTTP/1.1\r\nhost: x\r\n"


@pytest.fixture(scope="module")
def service():
    with loopback_service() as service:
        service.accept(ACCESS_KEY, API_KEY)
        yield service


def connect(service):
    return closing(http.client.HTTPConnection("127.0.0.1", service.port, timeout=30))


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"\x16\x03\x01 a TLS greeting", 400),
        (POST + b"x: " + b"y" * 200_000, 400),
        (POST + b"content-length: -1\r\n\r\n", 400),
        (POST + b"content-length: 99999999999\r\n\r\n", 413),
        (POST + b"content-length: 2\r\nexpect: 100-continue\r\n\r\n", 100),
        (POST + b"x-ots-apikey: \xff\r\n\r\n", 403),
        (b"POST /ListItems HTTP/1.0\r\n\r\n", 403),
        (b"GET / HTTP/1.1\r\nhost: x\r\n\r\n", 405),
        (b"HEAD / HTTP/1.1\r\nhost: x\r\n\r\n", 405),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_odd_requests_get_a_prompt_answer(service, caplog, sent, status):
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as raw:
        raw.sendall(sent)
        assert raw.recv(4096).startswith(b"HTTP/1.1 %d " % status)
    assert not caplog.records


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused_in_a_way_that_its_sender_sees(service, chunked):
    body = b"x" * 2 * service.service.limits.max_request_size
    with connect(service) as connection:
        connection.request("POST", "/AddItem", iter([body]) if chunked else body)
        assert json.load(connection.getresponse())["code"] == "CONTENT_TOO_LARGE"


def test_an_api_key_is_refused_over_plain_http(service):
    headers = {"x-ots-instancename": "local", "x-ots-apikey": "test-api-key"}
    with connect(service) as connection:
        connection.request("POST", "/ListMemoryStores", b"{}", headers)
        assert json.load(connection.getresponse())["message"] == "an API key needs HTTPS"


def test_a_connection_outlives_refusals_and_other_connections_trouble(service):
    async def crash(exchange):
        raise RuntimeError

    with connect(service) as lasting, connect(service) as doomed:
        lasting.connect()
        first = lasting.sock
        service.inject(crash)
        doomed.request("POST", "/ListItems")
        with pytest.raises(ConnectionError):
            doomed.getresponse()
        for _ in range(3):
            lasting.request("POST", "/ListItems", b"{}")
            assert json.load(lasting.getresponse())["code"] == "OTSAuthFailed"
        assert lasting.sock is first


def test_a_client_that_falls_silent_is_cut_off(service, monkeypatch):
    monkeypatch.setattr(server, "PATIENCE", 0.01)
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as raw:
        assert raw.recv(1) == b""
