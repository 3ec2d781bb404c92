"""All that we use of pyfuse3 beyond its documentation. tests/fuse/test_pyfuse3_hook.py checks it.

- It reaches trio through its module attribute `trio`, which its own asyncio mode replaces too.
- Each of its tasks takes a `Lock`, awaits `wait_readable`, reads one call and starts the handler,
  with no other await in between.
- It waits again when a signal interrupts the read.
- A task leaves its loop, with no error, when `wait_readable` raises `trio.ClosedResourceError`.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pyfuse3
import trio


@contextmanager
def waiting_through(wait: Callable[[int], Awaitable[None]]) -> Iterator[None]:
    """Make `pyfuse3.main` await `wait(fd)` before each read, in several tasks at once."""
    lowlevel = SimpleNamespace(**vars(trio.lowlevel) | {"wait_readable": wait})
    stand_in = SimpleNamespace(**vars(trio) | {"lowlevel": lowlevel, "Lock": nullcontext})
    vars(pyfuse3)["trio"] = stand_in
    try:
        yield
    finally:
        vars(pyfuse3)["trio"] = trio
