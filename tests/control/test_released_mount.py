"""A mount outlives an upgrade, so today's commands must get on with the released version's.

calls-1.0.0.jsonl is what went over the control socket of a mount that version 1.0.0 ran.
"""

import os
import socket
import threading
from pathlib import Path

import pytest

from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control import protocol
from agent_memory_fuse.control.mount_table import FILESYSTEM_TYPE, MountEntry
from agent_memory_fuse.daemon.requests import AwaitShutdown, GetStatus, RotateCredential

RECORDED = Path(__file__).with_name("calls-1.0.0.jsonl").read_bytes()


@pytest.fixture
def released():
    """Answers one request, if it is a recorded one."""

    def replay():
        with listener.accept()[0] as connection, connection.makefile("rb") as requests:
            replies = RECORDED.partition(requests.readline())[2]
            connection.sendall(replies.partition(b'{"command"')[0])

    source = f"{protocol.SOURCE_PREFIX}released-{os.getpid()}"
    with socket.create_server(protocol.address(source), family=socket.AF_UNIX) as listener:
        listener.settimeout(protocol.SILENCE_LIMIT)
        (thread := threading.Thread(target=replay)).start()
        yield MountEntry("/m", "/", FILESYSTEM_TYPE, source, os.geteuid())
        thread.join()


def test_status(released):
    status = control_client.call(released, GetStatus())
    assert (status.version, status.filesystem.files, status.problem) == ("1.0.0", 1, None)


def test_rotate_credential(released):
    assert control_client.call(released, RotateCredential(b"aksk:id:one")) is None


def test_umount(released):
    steps = []
    assert control_client.call(released, AwaitShutdown(), steps.append) == 0
    assert steps == [protocol.Progress("watching")]
