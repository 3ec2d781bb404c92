"""Processes of one mount are separate writers. Each takes its turn one call at a time, at random.

An edit reads the file and saves it with one more line. Whatever was acknowledged must be there at
the end, once. And where nobody else has changed the file since the read, no save may be refused.
"""

import errno
import itertools
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest
import trio

from tests.fs.guard.test_merging import M, by_rename, in_place
from tests.fs.kernel import UPDATE

_pids = itertools.count(100)


async def over_the_old_text(k, text):
    handle = await k.open(M, UPDATE)
    try:
        await k.write(handle, text)
        await k.ftruncate(handle, len(text))
    finally:
        await k.close(handle)


async def remove_and_create(k, text):
    await k.unlink(M)
    await k.save(M, text)


async def move_aside(k, text):
    backup = f"{M}.{k.pid}~"
    await k.rename(M, backup)
    await k.save(M, text)
    await k.unlink(backup)


AT_ONCE = [in_place, by_rename, over_the_old_text]
# While the name is free, another may take it.
IN_TURN = [*AT_ONCE, remove_and_create, move_aside]


class Agent:
    def __init__(self, world, k, rng, *, has_shells):
        self.k = k.called_by(world.process(next(_pids), parent=2))
        self._world, self._rng, self._has_shells = world, rng, has_shells
        self.lines = []
        self.has_read_at = None

    @asynccontextmanager
    async def command(self):
        """Itself, or a short-lived shell's child."""
        if not self._has_shells:
            yield self.k
            return
        shell = self._world.process(next(_pids), parent=self.k.pid)
        child = self._world.process(next(_pids), parent=shell)
        try:
            yield self.k.called_by(child)
        finally:
            self._world.end_process(child)
            self._world.end_process(shell)

    async def read(self):
        async with self.command() as k:
            self.text = await k.cat(M)

    async def save(self, ways):
        """Returns whether it was acknowledged."""
        line = b"- %d.%d\n" % (self.k.pid, next(_pids))
        try:
            async with self.command() as k:
                if self._rng.random() < 0.2:
                    await k.append(M, line)
                else:
                    await self._rng.choice(ways)(k, self.text + line)
        except OSError as error:
            assert error.errno == errno.ESTALE
            return False
        self.lines.append(line)
        self.text += line
        return True


async def start(world, seed, merge):
    rng = random.Random(seed)
    world.files.put(M, "# Notes\n")
    world.process(2)
    k = await world.mount(merge=merge)
    return rng, [Agent(world, k, rng, has_shells=bool(number % 2)) for number in range(4)]


def assert_nothing_lost(world, agents):
    stored = world.files.get(M).splitlines(keepends=True)
    wanted = [b"# Notes\n", *(line for agent in agents for line in agent.lines)]
    assert (Counter(wanted) - Counter(stored), Counter(stored) - Counter(wanted)) == ({}, {})


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("seed", range(3))
async def test_a_save_is_refused_only_after_anothers_and_none_is_lost(world, seed, merge):
    rng, agents = await start(world, seed, merge)
    for agent in agents:
        await agent.read()
    for _ in range(60):
        agent = rng.choice(agents)
        is_up_to_date = agent.text == world.files.get(M)
        if rng.random() < 0.4:
            await agent.read()
        else:
            assert await agent.save(IN_TURN) or not is_up_to_date
        assert_nothing_lost(world, agents)


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("seed", range(3))
async def test_saves_that_overlap_lose_nothing(world, seed, merge):
    rng, agents = await start(world, seed, merge)

    async def work(agent):
        while len(agent.lines) < 8:
            await agent.read()
            await trio.sleep(rng.choice([0, 0.01, 0.05]))
            await agent.save(AT_ONCE)

    async with trio.open_nursery() as nursery:
        for agent in agents:
            nursery.start_soon(work, agent)
    assert_nothing_lost(world, agents)
