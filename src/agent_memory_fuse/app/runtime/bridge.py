"""The way from blocking code to a trio loop, for the commands and the Python API."""

import errno
import math
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar, cast
from weakref import WeakSet

import trio

from agent_memory_fuse.model.errors import first_error

T = TypeVar("T")
ResourceT = TypeVar("ResourceT")
Opener = Callable[[], AbstractAsyncContextManager[ResourceT]]
# For a result or an error. Unlike a Future, it has no lock that KeyboardInterrupt could leave held.
Reply = SimpleQueue[tuple[Any, BaseException | None]]

_WORKER_THREADS = 8
_LONGEST_STEP = 5.0  # that a fork waits for the loop to finish
_CLOSED_MEANWHILE = "the store was closed during the call, which may have been made"


class Bridge(Generic[ResourceT]):
    """Runs calls from any thread on a resource, which the first call opens in a loop of its own.

    A forked child opens it anew. So does the parent if it `closes_for_fork`, as an SQLite file
    must: a child would believe that it held the parent's locks.
    """

    def __init__(self, opener: Opener[ResourceT], *, closes_for_fork: bool = False) -> None:
        self._opener = opener
        self._closes_for_fork = closes_for_fork
        self._lock = threading.RLock()
        self._loop: _Loop[ResourceT] | None = None
        self._is_closed = False
        with _forking:
            _bridges.add(self)

    def open(self) -> None:
        """Raises now what would keep the first call from being made."""
        self.call(lambda _: trio.lowlevel.checkpoint())

    def call(self, work: Callable[[ResourceT], Awaitable[T]]) -> T:
        reply = Reply()
        with self._lock:
            if self._is_closed or sys.is_finalizing():  # when no other thread runs any more
                raise OSError(errno.EBADF, "the store is closed; connect again")
            if self._loop is None or self._loop.end:
                self._loop = _Loop(self._opener)
            loop = self._loop
            loop.owed.add(reply)
            loop.soon(loop.calls.send_nowait, partial(_answer, work, reply))
        if loop.end:  # perhaps before it knew of this call
            reply.put((None, loop.end))
        try:
            result, error = reply.get()
        finally:
            loop.owed.remove(reply)
        if error:
            raise error
        return cast(T, result)

    def stop(self) -> None:
        """Cancel the calls under way, and begin to close. It never waits."""
        self._is_closed = True
        if loop := self._loop:
            loop.soon(loop.lifetime.cancel)

    def close(self) -> None:
        with self._lock:
            self.stop()
        if (loop := self._loop) and not sys.is_finalizing():
            loop.thread.join()

    @contextmanager
    def _at_rest(self) -> Iterator[None]:
        """Around a fork. In mid-step, a loop may hold a C library's lock that the child needs."""
        parent, resting, resume = os.getpid(), threading.Event(), threading.Event()

        def rest() -> None:
            resting.set()
            resume.wait()

        with self._lock:
            loop = self._loop
            if loop and self._closes_for_fork:
                loop.soon(loop.calls.close)  # so it ends after the calls under way
                loop.thread.join()
            elif loop and not self._is_closed and not loop.end:
                loop.soon(rest)
                resting.wait(_LONGEST_STEP)
            yield
            if os.getpid() == parent:
                resume.set()
            else:
                _inherited.append(loop)
                self._loop = None


class _Loop(Generic[ResourceT]):
    def __init__(self, opener: Opener[ResourceT]) -> None:
        self.end: BaseException | None = None  # once it has ended: what unanswered calls raise
        self.owed = set[Reply]()
        self.lifetime = trio.CancelScope()
        self.calls, self._waiting = trio.open_memory_channel[Callable[..., Any]](math.inf)
        started = SimpleQueue[trio.lowlevel.TrioToken | None]()
        # A daemon, so that a program that forgets to close still exits.
        self.thread = threading.Thread(target=self._run, args=[opener, started.put], daemon=True)
        self.thread.start()
        self._token = started.get()

    def soon(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(trio.RunFinishedError):
            if self._token:
                self._token.run_sync_soon(function, *arguments)

    def _run(self, opener: Opener[ResourceT], started: Callable[[Any], None]) -> None:
        try:
            trio.run(self._serve, opener, started)
            self.end = OSError(errno.EBADF, _CLOSED_MEANWHILE)
        except BaseException as error:
            self.end = first_error(error)
        started(None)  # in case trio didn't, such as with no file descriptor left
        for reply in self.owed.copy():
            reply.put((None, self.end))

    async def _serve(self, opener: Opener[ResourceT], started: Callable[[Any], None]) -> None:
        started(trio.lowlevel.current_trio_token())
        trio.to_thread.current_default_thread_limiter().total_tokens = _WORKER_THREADS
        with self.lifetime:
            async with opener() as resource, trio.open_nursery() as nursery:
                async for call in self._waiting:
                    nursery.start_soon(call, resource)
                    del call  # or it would keep its caller's objects alive


async def _answer(work: Callable[[Any], Awaitable[T]], reply: Reply, resource: object) -> None:
    try:
        reply.put((await work(resource), None))
    except Exception as error:
        reply.put((None, first_error(error)))


_bridges = WeakSet[Bridge[Any]]()
_inherited: list[object] = []  # a parent's loops, which a child must neither use nor clean up
_forking = threading.RLock()
_held_for_fork = ExitStack()


def _before_fork() -> None:
    _forking.acquire()
    for bridge in list(_bridges):
        _held_for_fork.enter_context(bridge._at_rest())


def _after_fork() -> None:
    _held_for_fork.close()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
