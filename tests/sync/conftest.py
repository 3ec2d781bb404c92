import inspect
import os
import random
import tempfile
from pathlib import Path

import pytest
import trio

from tests.fs.conftest import dialect, run_here  # noqa: F401
from tests.fs.world import ROUND_TRIP
from tests.support.clocks import use_virtual_time
from tests.support.service import in_process_service
from tests.sync.places import Synced


@pytest.fixture
def traits():
    return frozenset()


@pytest.fixture
def home():
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # where fsync is free
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        yield Path(folder)


@pytest.fixture(autouse=True)
def virtual_time(request, monkeypatch):
    if inspect.iscoroutinefunction(request.function):
        monkeypatch.setattr(trio.to_thread, "run_sync", run_here)  # the clock wouldn't wait for it
        use_virtual_time(request)
        # So that a failure repeats: the client's pauses and the order of tasks are random.
        random.seed(request.node.name)
        monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        trio._core._run._r.seed(request.node.name)


@pytest.fixture
def remote(dialect, traits):  # noqa: F811
    """The in-process service."""
    with in_process_service(dialect, delay=ROUND_TRIP, traits=traits) as service:
        yield service


@pytest.fixture
def scope(remote):
    return remote.files


@pytest.fixture
def here(remote, home):
    return Synced(remote, home / "here")


@pytest.fixture
def other(remote, home):
    return Synced(remote, home / "other")
