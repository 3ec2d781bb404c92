"""Turns and spins, on a pipe, and on a clock that moves 10 µs whenever it is read."""

import itertools
import os
import select
from unittest.mock import Mock

import pytest
import trio

from agent_memory_fuse.fuse import waiting


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(waiting, "monotonic", itertools.count(1, 10e-6).__next__)
    monkeypatch.setattr(waiting, "signal", Mock())  # pytest-timeout has the real alarm


@pytest.fixture
def flooded():
    reading, writing = os.pipe()
    os.write(writing, b"a call is always waiting")
    yield reading
    os.close(reading)
    os.close(writing)


async def calls_per_step(fd, *, tasks=2, beside=trio.sleep_forever):
    """How many calls are taken in each of the first steps that take any."""
    waiter = waiting.CallWaiter()
    steps = [0]

    class Steps(trio.abc.Instrument):
        def after_task_step(self, task):
            if steps[-1]:
                steps.append(0)

    async def read():
        while len(steps) < 10 and steps[-1] < 10_000:
            await waiter.wait(fd)
            steps[-1] += 1
        nursery.cancel_scope.cancel()

    trio.lowlevel.add_instrument(waiter)
    trio.lowlevel.add_instrument(Steps())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(beside)
        for _ in range(tasks):
            nursery.start_soon(read)
    return steps[:9]


async def test_calls_are_taken_without_the_scheduler_for_2_ms_at_a_time(flooded):
    assert await calls_per_step(flooded) == pytest.approx([200] * 9, abs=2)


async def test_nobody_gets_a_turn_while_another_task_has_work(flooded):
    async def work():
        while True:
            await trio.lowlevel.checkpoint()

    assert await calls_per_step(flooded, beside=work) == [1] * 9


async def test_nobody_gets_a_turn_without_a_task_in_reserve(flooded):
    assert await calls_per_step(flooded, tasks=1) == [1] * 9


def test_spinning_all_but_stops_while_it_is_in_vain_and_then_resumes(monkeypatch):
    class Device:
        def __init__(self):
            self.register = Mock()
            self.polls = 0
            self.polls_until_call = 1000

        def poll(self, timeout):
            self.polls += 1
            return timeout > 0 or self.polls >= self.polls_until_call

    def spins_in(calls):
        spins = 0
        for _ in range(calls):
            device.polls = 0
            assert poller.call_comes(3)
            spins += device.polls > 2
        return spins

    device = Device()
    monkeypatch.setattr(select, "poll", lambda: device)
    poller = waiting.Poller()
    assert spins_in(2000) < 20
    device.polls_until_call = 4
    spins_in(256)
    assert spins_in(100) == 100
