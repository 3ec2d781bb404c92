"""Fixtures for tests on real mounts. tests/support/mounts.py has the helpers."""

import gc
import os

import pytest

pytest.register_assert_rewrite("tests.support")

from agent_memory_fuse.model.items import Dialect  # noqa: E402
from tests.support.machine import private_machine  # noqa: E402
from tests.support.mounts import Mounts  # noqa: E402
from tests.support.service import ACCESS_KEY, loopback_service  # noqa: E402


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk thousands of tests


@pytest.fixture
def dialect():
    """Parametrize it, as `both_dialects` does, to change the service's."""
    return Dialect.CURRENT


@pytest.fixture
def credential():
    """Parametrize it to change what the service accepts."""
    return ACCESS_KEY


@pytest.fixture
def service(dialect, credential):
    with loopback_service(dialect, credential) as harness:
        yield harness


@pytest.fixture
def mounts(tmp_path):
    with Mounts(tmp_path) as started:
        yield started


@pytest.fixture
def mount(service, mounts):
    """The service's empty scope, mounted with default flags."""
    return mounts.start(service)


@pytest.fixture
def machine():
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    with private_machine() as view:
        yield view
