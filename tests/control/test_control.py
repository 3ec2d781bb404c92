"""Both ends of the control socket, with no mount."""

import os
import socket
import threading

import pytest
import trio

from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control import protocol
from agent_memory_fuse.control import server as control_server
from agent_memory_fuse.control.mount_table import FILESYSTEM_TYPE, MountEntry
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError

IDLE = f"{protocol.SOURCE_PREFIX}test-{os.getpid()}"


class Repeat(protocol.Request[list[bytes]], frozen=True):
    content: bytes
    times: int = 1
    pause: float = 0

    async def answer(self, steps, caller):
        try:
            for done in range(self.times):
                await caller.progress("repeating", done, self.times)
                await trio.sleep(self.pause)
        finally:
            steps.put(done)
        return [self.content] * self.times


class Fail(protocol.Request[None], frozen=True):
    how: str

    async def answer(self, steps, caller):
        async with trio.open_nursery():
            raise {
                "store": StoreError(Reason.TIMEOUT, "slow", request_id="r1", outcome_open=True),
                "config": ConfigError("wrong"),
                "bug": KeyError("s3cret"),
            }[self.how]


class Unheard(protocol.Request[None], frozen=True):
    pass


class Steps:
    def __init__(self):
        self._send, self.taken = trio.open_memory_channel(100)
        self.put = self._send.send_nowait


def entry(source):
    return MountEntry("/m", "/", FILESYSTEM_TYPE, source, os.geteuid())


@pytest.fixture
def steps():
    return Steps()


@pytest.fixture
async def served(steps):
    async with control_server.serving(steps) as source:
        yield entry(source)


@pytest.fixture
def listener():
    """It accepts no call by itself."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(protocol.address(IDLE))
        listener.listen()
        yield listener


async def call(*arguments):
    return await trio.to_thread.run_sync(control_client.call, *arguments)


async def test_a_call_streams_progress_and_returns_a_typed_reply(served):
    seen = []
    content = bytes(range(256)) * 4000
    assert await call(served, Repeat(content, 2), seen.append) == [content, content]
    assert seen == [protocol.Progress("repeating", 0, 2), protocol.Progress("repeating", 1, 2)]


async def test_errors_arrive_as_they_were_raised(served):
    with pytest.raises(ConfigError, match="wrong"):
        await call(served, Fail("config"))
    with pytest.raises(StoreError, match="slow") as raised:
        await call(served, Fail("store"))
    error = raised.value
    assert (error.reason, error.request_id, error.outcome_open) == (Reason.TIMEOUT, "r1", True)


async def test_a_bug_or_an_unknown_command_fails_only_its_own_call(served, caplog):
    with pytest.raises(StoreError, match="see the mount's log"):
        await call(served, Fail("bug"))
    assert "internal error" in caplog.text
    with pytest.raises(ConfigError, match="another version"):
        await call(served, Unheard())
    assert await call(served, Repeat(b"x")) == [b"x"]


async def test_an_interrupted_command_stops_its_handler_at_the_next_step(served, steps):
    def interrupt(progress):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        await call(served, Repeat(b"", times=500, pause=0.01), interrupt)
    assert await steps.taken.receive() < 499


async def test_heartbeats_carry_a_call_past_the_silence_limit(served, monkeypatch):
    monkeypatch.setattr(protocol, "SILENCE_LIMIT", 1)
    monkeypatch.setattr(protocol, "HEARTBEAT_INTERVAL", 0.05)
    assert await call(served, Repeat(b"x", pause=1.2)) == [b"x"]


async def test_an_oversized_request_is_refused_before_it_is_sent(served, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_REQUEST_BYTES", 1 << 20)
    with pytest.raises(ConfigError, match="up to 1 MiB"):
        await call(served, Repeat(bytes(1 << 20)))


async def test_the_server_refuses_another_user(served, monkeypatch):
    def peer_uid(credentials):
        in_server = threading.current_thread() is server_thread
        return os.geteuid() + 1 if in_server else os.geteuid()

    server_thread = threading.current_thread()
    monkeypatch.setattr(protocol, "peer_uid", peer_uid)
    with pytest.raises(StoreError, match="owner and root") as raised:
        await call(served, Repeat(b"x"))
    assert raised.value.reason is Reason.AUTH_REJECTED


def test_a_silent_process_is_given_up_on(listener, monkeypatch):
    monkeypatch.setattr(protocol, "SILENCE_LIMIT", 0.05)
    with pytest.raises(StoreError) as raised:
        control_client.call(entry(IDLE), Unheard())
    assert raised.value.reason is Reason.TIMEOUT


def test_nothing_is_sent_to_a_listener_of_another_user(listener, monkeypatch):
    monkeypatch.setattr(protocol, "peer_uid", lambda credentials: os.geteuid() + 1)
    with pytest.raises(control_client.Unreachable, match="another user"):
        control_client.call(entry(IDLE), Repeat(b"s3cret"))
    with listener.accept()[0] as connection:
        assert connection.recv(100) == b""
