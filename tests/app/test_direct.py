from dataclasses import replace

import pytest

from agent_memory_fuse.app.ops.context import origin_of
from agent_memory_fuse.app.runtime.direct import direct_sender
from agent_memory_fuse.app.runtime.options import (
    ConnectionOptions,
    CredentialOptions,
    LocalService,
    RemoteService,
)
from agent_memory_fuse.control.protocol import Progress
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.scope import Scope

CLOUD = RemoteService(
    endpoint="https://demo.invalid",
    instance="demo",
    region=None,
    allow_insecure_http=False,
    credential=CredentialOptions(),
)


def options(service):
    return ConnectionOptions(service=service, store="s", scope=Scope(), session="me", dialect=None)


class Probe:
    def __init__(self, error=None):
        self.error = error

    async def answer(self, scope, caller):
        await caller.progress("working", 1, 2)
        if self.error:
            raise ExceptionGroup("from a nursery", [self.error])
        return scope.connection


def test_a_commands_calls_share_a_connection_and_report_progress(tmp_path):
    shown = []
    (tmp_path / "db").touch()
    with direct_sender(options(LocalService(tmp_path / "db")), tmp_path) as send:
        connection = send(Probe(), shown.append)
        with pytest.raises(ConfigError, match="refused"):
            send(Probe(ConfigError("refused")))
        assert send(Probe()) is connection
    assert shown == [Progress("working", 1, 2)]


def test_a_service_is_the_same_however_it_is_spelt(tmp_path):
    def name(service):
        return origin_of(options(service)).service

    assert name(replace(CLOUD, endpoint="HTTPS://Demo.invalid:443/")) == name(CLOUD)
    assert name(CLOUD) == "demo at https://demo.invalid"
    assert name(replace(CLOUD, instance="other")) != name(CLOUD)
    (tmp_path / "link").symlink_to("db")
    assert name(LocalService(tmp_path / "link")) == name(LocalService(tmp_path / "db"))
    assert name(LocalService(tmp_path / "other")) != name(LocalService(tmp_path / "db"))
