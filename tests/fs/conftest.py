import pytest
import trio

from agent_memory_fuse.model.items import Dialect
from tests.fs.world import ROUND_TRIP, World
from tests.support.clocks import use_virtual_time
from tests.support.service import in_process_service


async def run_here(function, *args, **options):
    return function(*args)


@pytest.fixture(autouse=True)
def virtual_time(request, monkeypatch):
    monkeypatch.setattr(trio.to_thread, "run_sync", run_here)  # the clock wouldn't wait for it
    use_virtual_time(request)


@pytest.fixture(params=list(Dialect), ids=str)
def dialect(request):
    return request.param


@pytest.fixture
def traits():
    return ()


@pytest.fixture
async def world(dialect, traits, nursery, tmp_path, caplog):
    with in_process_service(dialect, delay=ROUND_TRIP, traits=traits) as service:
        yield World(service, nursery, tmp_path)
    assert "internal error" not in caplog.text
