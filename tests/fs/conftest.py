import inspect

import pytest
import trio
import trio.testing

from agent_memory_fuse.model.items import Dialect
from tests.fs.world import ROUND_TRIP, World
from tests.support.service import in_process_service


def run_on_virtual_time(test, clock, instruments):
    return trio.run(test, clock=trio.testing.MockClock(autojump_threshold=0))


async def run_here(function, *args, **options):
    return function(*args)


@pytest.fixture(autouse=True)
def virtual_time(request, monkeypatch):
    monkeypatch.setattr(trio.to_thread, "run_sync", run_here)  # the clock wouldn't wait for it
    if inspect.iscoroutinefunction(request.function):
        request.node.add_marker(pytest.mark.trio(run=run_on_virtual_time), append=False)


@pytest.fixture(params=list(Dialect), ids=str)
def dialect(request):
    return request.param


@pytest.fixture
async def world(dialect, nursery, tmp_path, caplog):
    with in_process_service(dialect, delay=ROUND_TRIP) as service:
        yield World(service, nursery, tmp_path)
    assert "internal error" not in caplog.text
