"""Real mounts of a service with every trait but slowness."""

import json

import pytest

from tests.support.mounts import both_dialects
from tests.support.service import loopback_service
from tests.support.traits import ALL_IN_REAL_TIME


@pytest.fixture
def service(dialect):
    with loopback_service(dialect, traits=ALL_IN_REAL_TIME) as harness:
        yield harness


@both_dialects
def test_the_session_in_the_readme(service, mount):
    file = mount.path / "user.md"
    mount.sh("echo 'Prefers short answers.' > user.md; sed -i 's/short/brief/' user.md")
    versions = json.loads(mount.cli("history", file, "--since", "2m", "--json").stdout)
    assert [version["operation"] for version in versions] == ["modified", "created"]
    changes = mount.cli("diff", file, code=None).stdout
    assert "-Prefers short answers.\n+Prefers brief answers.\n" in changes
    mount.cli("umount", mount.path)
    assert mount.wait() == 0


def test_remember_waits_for_a_task_that_shows_late(service, mounts):
    service.create_store("chat", "messages")
    arguments = ["--store", "chat", "--text", "said", "--wait", "--reference-time", "2m", "--json"]
    [sent] = json.loads(mounts.cli("remember", *service.flags, *arguments).stdout)
    assert sent["status"] == "completed"
    assert service.count("AddMemories") == 1
