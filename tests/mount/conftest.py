"""A mount takes longer to start than most of these tests take to run, so they share a few."""

import itertools
import os
from contextlib import ExitStack

import pytest

from tests.support.mounts import Mounts, assert_no_bug
from tests.support.place import Place
from tests.support.service import loopback_service

_numbers = itertools.count(1)


def heal(place):
    """A mount remembers a denied save until its credential is replaced, even by the same."""
    place.service.heal()
    if "auth_rejected" in place.log or "read_only_store" in place.log:
        rotate = "user.agent-memory-fuse.rotate-credential"
        os.setxattr(place.mount.path, rotate, place.service.credential.encode())


@pytest.fixture(scope="session")
def shared_mount(tmp_path_factory):
    """From a dialect and flags to a service and its mount, started at first use."""
    started = {}

    def get(dialect, flags):
        if (dialect, flags) not in started:
            service = stack.enter_context(loopback_service(dialect))
            mounts = stack.enter_context(Mounts(tmp_path_factory.mktemp("shared")))
            started[dialect, flags] = service, mounts.start(service, *flags)
        return started[dialect, flags]

    with ExitStack() as stack:
        yield get


@pytest.fixture
def flags():
    """Override it in a module, or parametrize it, to change the flags of `here`."""
    return ()


@pytest.fixture
def here(shared_mount, dialect, flags):
    """A new, empty folder in a shared mount."""
    service, mount = shared_mount(dialect, flags)
    place = Place(service, mount, f"test{next(_numbers)}")
    yield place
    heal(place)
    print(place.log)  # pytest shows it if the test has failed
    assert_no_bug(place.log)
    assert mount.process.poll() is None
