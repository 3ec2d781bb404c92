"""A small worker pool."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from agent_memory_fuse.model.errors import StoreError, first_error

T = TypeVar("T")


async def for_each(
    things: Sequence[T], work: Callable[[T], Awaitable[None]], at_once: int = 8
) -> None:
    """The first StoreError ends it all, and is raised as it is."""
    import trio  # here, since commands that only call a mount import `history` too

    waiting = iter(things)

    async def worker() -> None:
        for thing in waiting:
            await work(thing)

    try:
        async with trio.open_nursery() as nursery:
            for _ in things[:at_once]:
                nursery.start_soon(worker)
    except* StoreError as failures:
        raise first_error(failures) from None
