"""What scans cost, in requests and in round trips of virtual time."""

import random

import pytest
import trio

from agent_memory_fuse.model.items import Dialect
from tests.fs.world import ROUND_TRIP, round_trips
from tests.support import faults

current_only = pytest.mark.parametrize("dialect", [Dialect.CURRENT], ids=str)


def fill(world, folders=40, files=50, size=20):
    contents = {
        f"/{folder:02}/{file:04}.md": f"{folder} {file}".ljust(size).encode()
        for folder in range(folders)
        for file in range(files)
    }
    world.files.put_all(contents)
    return contents


async def cost(world, work):
    world.service.log.clear()
    return await round_trips(work), world.service.count()


@current_only
async def test_grep_cold_warm_and_after_idling(world):
    fill(world)
    k = await world.mount()
    trips, requests = await cost(world, k.grep())
    assert trips <= 30
    assert requests <= 130
    await trio.sleep(1)
    for idle in (0, 15):
        await trio.sleep(idle)
        trips, requests = await cost(world, k.grep())
        assert trips <= 20
        assert requests <= 50


@current_only
async def test_grep_in_one_large_folder_streams_pages(world):
    contents = fill(world, folders=1, files=2000)
    k = await world.mount()
    assert await k.grep() == contents
    assert world.service.count() <= 125


@pytest.mark.parametrize("dialect", [Dialect.LEGACY], ids=str)
async def test_the_legacy_dialect_fetches_in_parallel_and_each_file_once(world):
    fill(world, folders=8)
    k = await world.mount()
    trips, _ = await cost(world, k.grep())
    assert trips <= 400 / 10
    assert world.service.count("GetItem") == 400


@current_only
async def test_the_first_listing_takes_folders_in_parallel(world):
    fill(world)
    start = trio.current_time()
    k = await world.mount()
    assert trio.current_time() - start < 7 * ROUND_TRIP
    assert k.fs.status().files == 2000


async def test_find_after_idling_lists_folders_in_parallel(world):
    fill(world, files=5)
    k = await world.mount()
    await trio.sleep(15)

    async def find():
        for folder in await k.entries("/"):
            await k.entries(folder)

    trips, requests = await cost(world, find())
    assert trips <= 10
    assert requests <= 41


@pytest.mark.parametrize("path", ["/top.md", "/07/0007.md", "/a/b/c/d/e.md"])
async def test_one_cold_cat_takes_two_requests_and_an_idle_mount_none(world, path):
    fill(world, folders=10)
    world.files.put(path, "text")
    k = await world.mount()
    await trio.sleep(600)
    assert world.service.count() == 0
    await k.cat(path)
    await trio.sleep(600)
    assert world.service.count() <= 2


async def test_a_scan_stays_inside_the_folder_that_it_was_given(world):
    fill(world, folders=3)
    k = await world.mount()
    await k.grep("/01")
    await trio.sleep(5)
    assert all(path.startswith("/01/") for entry in world.service.log for path in entry.paths)


async def test_scattered_reads_are_not_taken_for_a_scan(world):
    contents = fill(world)
    k = await world.mount()
    for path in random.Random(1).sample(sorted(contents), 30):
        await k.cat(path)
    await trio.sleep(5)
    assert world.service.count() <= 40


async def test_an_abandoned_scan_costs_a_few_requests_per_file_read(world):
    contents = fill(world, folders=1, files=1000)
    k = await world.mount()
    for path in list(contents)[:5]:
        await k.cat(path)
    await trio.sleep(60)
    assert world.service.count() <= 15


@pytest.mark.parametrize("cache_size", [0, 300_000])
async def test_a_scope_larger_than_the_cache_is_read_whole(world, cache_size):
    contents = fill(world, folders=4, size=5000)
    k = await world.mount(cache_size=cache_size)
    assert await k.grep() == contents
    assert k.fs.status().cache_bytes <= cache_size
    assert world.service.count() <= len(contents) * 1.1


@current_only
async def test_throttling_ends_parallel_requests(world):
    contents = fill(world, folders=10)
    k = await world.mount()
    world.service.inject(faults.throttle())
    in_flight = []
    world.service.choose(
        lambda _: in_flight.append(sum(entry.status is None for entry in world.service.log))
    )
    assert await k.grep() == contents
    assert max(in_flight) <= 2
