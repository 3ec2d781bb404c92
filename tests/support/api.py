"""For tests of the Python API."""

import errno
from contextlib import contextmanager

import pytest


def keywords(service):
    """What connects the API to a loopback service."""
    names = ("endpoint", "instance", "store", "credential")
    return {name: getattr(service, name) for name in names}


@contextmanager
def fails(name, match=None):
    with pytest.raises(OSError, match=match) as raised:
        yield
    assert errno.errorcode[raised.value.errno] == name
