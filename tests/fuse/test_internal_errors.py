"""pyfuse3 ends the mount on any exception but FUSEError. These call the handlers directly."""

import errno
import inspect
from unittest.mock import Mock

import pyfuse3
import pytest

from agent_memory_fuse.fuse.operations import ROTATE_XATTR, Operations

HANDLERS = [name for name, value in vars(Operations).items() if inspect.iscoroutinefunction(value)]
# These give one answer, whatever the state.
FIXED = {"forget", "fsyncdir", "getxattr", "listxattr", "removexattr"}


class Broken:
    def __getattr__(self, name):
        raise ZeroDivisionError


@pytest.mark.parametrize("name", sorted(set(HANDLERS) - FIXED))
async def test_a_bug_in_a_handler_is_logged_and_answered_with_eio(name, caplog):
    handler = getattr(Operations(Broken(), Mock(side_effect=ZeroDivisionError)), name)
    special = {"name": ROTATE_XATTR, "flags": 0, "ctx": Mock(uid=0)}
    arguments = [special.get(parameter, 1) for parameter in inspect.signature(handler).parameters]
    with pytest.raises(pyfuse3.FUSEError) as raised:
        await handler(*arguments)
    assert raised.value.errno == errno.EIO
    assert f"internal error in {name}" in caplog.text
