import os

import pytest

import agent_memory_fuse as amf
from tests.support.api import keywords


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AGENT_MEMORY_")]:
        monkeypatch.delenv(name)
    for kind in ("CONFIG", "DATA", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind.lower()))


@pytest.fixture
def store(service):
    with amf.connect(**keywords(service)) as opened:
        yield opened


@pytest.fixture
def memory(store):
    return store.scope()
