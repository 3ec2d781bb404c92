import random

import pytest

from agent_memory_fuse.client.http import retry
from agent_memory_fuse.model.items import Dialect
from tests.support.service import in_process_service


@pytest.fixture(autouse=True)
def _seeded_jitter(monkeypatch):
    monkeypatch.setattr(retry, "random", random.Random(0))


@pytest.fixture
def traits():
    return frozenset()


@pytest.fixture(params=Dialect)
def service(request, traits):
    with in_process_service(request.param, traits=traits) as service:
        yield service


@pytest.fixture
async def store(service):
    async with service.connect(session="ours") as connection:
        yield connection.store
