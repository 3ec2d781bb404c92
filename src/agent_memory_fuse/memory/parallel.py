"""Small worker pools."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from agent_memory_fuse.model.errors import StoreError, first_error

T = TypeVar("T")
R = TypeVar("R")


async def for_each(
    things: Sequence[T], work: Callable[[T], Awaitable[R]], at_once: int = 8
) -> list[R]:
    """The results, in order. The first StoreError ends it all, and is raised as it is."""
    import trio  # here, since commands that only call a mount import `history` too

    waiting, results = enumerate(things), dict[int, R]()

    async def worker() -> None:
        for place, thing in waiting:
            results[place] = await work(thing)

    try:
        async with trio.open_nursery() as nursery:
            for _ in things[:at_once]:
                nursery.start_soon(worker)
    except* StoreError as failures:
        raise first_error(failures) from None
    return [results[place] for place in range(len(things))]


async def write_each(
    things: Iterable[T],
    work: Callable[[T], Awaitable[None]],
    names: Callable[[T], Sequence[str]],
    at_once: Callable[[], int],
) -> None:
    """In order, but several at once where their `names` don't meet.

    After an error no more is begun. What is under way ends first, since a cancelled write would
    leave its outcome open.
    """
    import trio

    in_use: list[Sequence[str]] = []
    failures: list[Exception] = []
    ended = trio.lowlevel.ParkingLot()

    async def run(thing: T, own: Sequence[str]) -> None:
        try:
            await work(thing)
        except Exception as error:
            failures.append(error)
        in_use.remove(own)
        ended.unpark()

    async with trio.open_nursery() as nursery:
        for thing in things:
            own = names(thing)
            while len(in_use) >= at_once() or any(names_meet(own, other) for other in in_use):
                await ended.park()
            if failures:
                break
            in_use.append(own)
            nursery.start_soon(run, thing, own)
    if failures:
        raise max(failures, key=lambda error: isinstance(error, StoreError) and error.outcome_open)


def names_meet(some: Sequence[str], others: Sequence[str]) -> bool:
    """Whether one begins with another, as a path does with its folder, or NAME.amf.md with NAME."""
    return any(one.startswith(other) or other.startswith(one) for one in some for other in others)
