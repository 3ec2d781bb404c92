"""A stat and the open after it see one version, whoever the callers are."""

import errno
import itertools
import os
import random

import pytest
import trio

from agent_memory_fuse.fs.tree.tree import ROOT_INODE
from agent_memory_fuse.model.errors import PosixError
from tests.fs.world import fails_with
from tests.support.traits import Trait

UNKNOWN_CALLER = 0


def text(number):
    return b"%d" % number + b"." * (number * 7 % 23)


@pytest.mark.parametrize("pid", [None, UNKNOWN_CALLER], ids=["threads", "another namespace"])
@pytest.mark.parametrize("settings", [{}, {"cache_size": 0}, {"metadata_ttl": 0.3}], ids=str)
async def test_they_agree_and_keep_to_the_ttls_while_another_client_writes(world, pid, settings):
    world.files.put("/a.md", text(0))
    k, rng = (await world.mount(**settings)).called_by(pid), random.Random(1)
    written_at = [trio.current_time()]

    async def keep_writing():
        while True:
            await trio.sleep(rng.uniform(0, 0.8))
            world.files.put("/a.md", text(len(written_at)))
            written_at.append(trio.current_time())

    async def archive():
        for _ in range(60):
            await trio.sleep(rng.choice([0, 0.05, 0.3, 0.9, 3]))
            if rng.random() < 0.3:
                await k.ls()
            size = (await k.stat("/a.md")).size
            await trio.sleep(rng.uniform(0, 0.1))
            began, content = trio.current_time(), await k.cat("/a.md")
            assert len(content) == size
            replaced_at = written_at[int(content.rstrip(b".")) + 1 :]
            assert not replaced_at or replaced_at[0] >= began - 1

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_writing)
        async with trio.open_nursery() as readers:
            for _ in range(3):
                readers.start_soon(archive)
        nursery.cancel_scope.cancel()


async def test_callers_that_cannot_be_told_apart_all_store_what_they_write(world):
    world.files.put("/a.md", "old")
    k = (await world.mount(read_guard=0)).called_by(UNKNOWN_CALLER)
    for turn in range(5):
        await k.stat("/a.md")
        world.files.put("/a.md", f"theirs {turn}")
        async with trio.open_nursery() as nursery:
            for agent in range(4):
                nursery.start_soon(k.save, "/a.md", b"%d by %d" % (turn, agent))
        mine = {b"%d by %d" % (turn, agent) for agent in range(4)}
        assert set(world.files.contents("/a.md")[-4:]) == mine


async def test_a_refusal_reaches_each_caller_that_cannot_be_told_apart(world):
    world.files.put("/a.md", "old")
    k = (await world.mount()).called_by(UNKNOWN_CALLER)
    await k.cat("/a.md")
    world.files.put("/a.md", "theirs")

    async def overwrite():
        with fails_with(errno.ESTALE):
            await k.save("/a.md", b"mine")

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(overwrite)
    assert world.files.get("/a.md") == b"theirs"


@pytest.mark.parametrize("change", ["a merged append", "a command"])
async def test_they_agree_after_a_change_here_while_a_reader_holds_the_old_version(world, change):
    world.files.put("/a.md", "old\n")
    k = await world.mount()
    await k.open("/a.md", os.O_RDONLY)
    if change == "a command":
        await k.put_by_command("/a.md", b"restored text\n")
    else:
        world.files.put("/a.md", "old\ntheirs\n")
        await k.append("/a.md", b"mine\n")
    size, content = (await k.stat("/a.md")).size, await k.cat("/a.md")
    assert size == len(content)
    assert change == "a command" or content.endswith(b"mine\n")

    await k.append("/a.md", b"later\n")
    await k.stat("/a.md")
    assert await k.cat("/a.md") == world.files.get("/a.md")


@pytest.mark.parametrize("traits", [frozenset(), frozenset({Trait.LATE_HISTORY})])
async def test_the_version_of_a_stat_is_found_though_the_file_was_made_anew(world):
    world.files.put("/a.md", b"the old text")
    k = await world.mount()
    await k.ls()
    world.files.delete("/a.md")
    world.files.put("/a.md", b"new")
    assert (await k.stat("/a.md")).size == len(await k.cat("/a.md")) == len(b"the old text")


@pytest.mark.parametrize("settings", [{}, {"cache_size": 0}], ids=str)
@pytest.mark.parametrize("is_absence_seen", [False, True])
@pytest.mark.parametrize("gap", [0.01, 0.03, 0.05, 0.07])
async def test_they_agree_though_the_file_is_gone_for_a_moment_between_them(
    world, nursery, settings, is_absence_seen, gap
):
    async def make_anew():
        await trio.sleep(gap)
        world.files.put("/a.md", b"new")
        await k.memory.fresh.current("/a.md")

    world.files.put("/a.md", b"the old text")
    k = await world.mount(**settings)
    size = (await k.stat("/a.md")).size
    world.files.delete("/a.md")
    if is_absence_seen:
        await k.memory.fresh.current("/a.md")
        with pytest.raises(PosixError):  # another caller, whose kernel name has expired
            await k.fs.lookup(ROOT_INODE, b"a.md", UNKNOWN_CALLER)
        await make_anew()
    else:
        nursery.start_soon(make_anew)
    assert len(await k.cat("/a.md")) == size


@pytest.mark.parametrize("pid", [None, UNKNOWN_CALLER], ids=["threads", "another namespace"])
@pytest.mark.parametrize("seed", range(3))
async def test_no_stat_is_refused_twice_while_listings_find_version_after_version(world, pid, seed):
    world.files.put("/a.md", text(0))
    k, rng = (await world.mount(directory_ttl=0)).called_by(pid), random.Random(seed)

    async def keep_writing():
        for number in itertools.count(1):
            await trio.sleep(rng.choice([0.01, 0.03, 0.1]))
            world.files.put("/a.md", text(number))

    async def keep_listing():
        while True:
            await trio.sleep(0.015)
            await k.ls()

    async def archive():
        for _ in range(60):
            await trio.sleep(rng.uniform(0, 0.03))
            size = (await k.stat("/a.md")).size
            await trio.sleep(rng.choice([0, 0.03]))
            assert len(await k.cat("/a.md")) == size

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_writing)
        nursery.start_soon(keep_listing)
        async with trio.open_nursery() as readers:
            for _ in range(3):
                readers.start_soon(archive)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("pid", [None, UNKNOWN_CALLER], ids=["threads", "another namespace"])
async def test_they_agree_while_a_reader_holds_a_version_that_a_listing_found_replaced(world, pid):
    world.files.put("/a.md", b"first")
    k = (await world.mount(directory_ttl=0)).called_by(pid)
    await k.cat("/a.md")
    world.files.put("/a.md", b"the old text")
    await k.append("/a.md", b"mine")  # so the kernel may not cache the name
    await k.open("/a.md", os.O_RDONLY)
    await k.stat("/a.md")
    world.files.put("/a.md", b"new")
    changed_at = trio.current_time()
    await k.ls()
    for _ in range(10):
        size = (await k.stat("/a.md")).size
        await trio.sleep(0.06)
        assert len(await k.cat("/a.md")) == size
    await trio.sleep_until(changed_at + 1)
    assert await k.cat("/a.md") == b"new"
