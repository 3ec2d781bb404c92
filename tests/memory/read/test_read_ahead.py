"""What scans cost, in requests and in round trips of virtual time."""

import itertools
import random
from functools import partial

import pytest
import trio

from agent_memory_fuse.model.items import Dialect
from tests.fs import walkers
from tests.fs.kernel import CREATE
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
@pytest.mark.parametrize(
    ("pace", "stall", "most"),
    [(0, None, 105), (0.005, None, 105), (0.02, None, 105), (0.002, (500, 1.2), 150)],
)
async def test_one_large_folder_costs_the_same_on_a_slow_machine(world, pace, stall, most):
    contents = fill(world, folders=1, files=2000)
    k = await world.mount()
    assert await walkers.grep(k, pace=pace, stall=stall) == contents
    assert world.service.count() <= most


@current_only
async def test_a_stall_far_into_a_folder_costs_only_the_pages_that_expired(world):
    contents = fill(world, folders=1, files=800)
    k = await world.mount()
    await k.grep()
    await trio.sleep(40)
    world.service.log.clear()
    assert await walkers.grep(k, pace=0.005, stall=(110, 0.45)) == contents
    assert world.service.count() <= 3 * 800 / 100  # the listing, then each page at most twice


@current_only
async def test_rg_reads_a_folder_larger_than_the_cache_by_pages(world):
    contents = fill(world, folders=1, files=400, size=500)
    k = await world.mount(cache_size=200_000)
    assert await walkers.rg(k, 2, pace=0.002) == contents
    assert world.service.count() <= 60


@current_only
@pytest.mark.parametrize("is_refused", [False, True])
async def test_a_page_asked_for_again_shows_changes_and_hides_no_file(world, is_refused):
    contents = fill(world, folders=1, files=550)
    k = await world.mount()
    await k.grep()
    await trio.sleep(2)
    gone, changed, *rest = sorted(contents)[510:]
    world.files.delete(gone)
    world.files.put_all({changed: "new", rest[-1]: "new"})
    world.service.log.clear()
    if is_refused:
        world.service.inject(faults.refuse(400, "OTSParameterInvalid"), "ListItems")
    found = {path: await k.cat(path) for path in [*sorted(contents)[500:510], changed, *rest]}
    assert found == {path: world.files.get(path) for path in found}
    assert world.service.count() <= 15
    assert set(await k.entries("/00")) >= set(contents) - {gone}


@current_only
@pytest.mark.parametrize("pace", [0.0003, 0.008])
async def test_many_folders_cost_the_same_on_a_slow_machine(world, pace):
    fill(world, folders=12)
    k = await world.mount()
    for requests in (1 + 12 * 3, 1 + 12):
        assert (await cost(world, walkers.grep(k, pace=pace)))[1] == requests
        await trio.sleep(15)


@current_only
@pytest.mark.parametrize(("threads", "steals", "most"), [(2, False, 85), (8, True, 115)])
async def test_rg_is_followed_in_reverse_and_in_each_thread(world, threads, steals, most):
    fill(world, folders=20)
    k = await world.mount()
    for most_trips, most_requests in ((27, most), (19, 25)):  # 15 trips are its own work
        await trio.sleep(15)
        search = walkers.rg(k, threads, pace=0.0003 * threads, steals=steals)
        trips, requests = await cost(world, search)
        assert trips <= most_trips
        assert requests <= most_requests


@current_only
async def test_rg_is_followed_through_folders_that_hold_only_folders(world):
    names = itertools.product(range(4), range(4), range(3), range(8))
    contents = {"/{}/{}/{}/{}.md".format(*name): str(name).encode() for name in names}
    world.files.put_all(contents)
    k = await world.mount()
    await trio.sleep(2)
    start = trio.current_time()
    assert await walkers.rg(k, 2, pace=0.0006) == contents
    assert trio.current_time() - start <= 16 * ROUND_TRIP


@current_only
async def test_two_searches_at_once_are_both_followed(world):
    world.files.put_all(
        {f"/{top}/{n // 50:02}/{n:03}.md": f"{top} {n}" for top in "ab" for n in range(500)}
    )
    k = await world.mount()

    async def both():
        async with trio.open_nursery() as nursery:
            for top in ("/a", "/b"):
                nursery.start_soon(partial(walkers.grep, k, top, pace=0.0006))

    trips, requests = await cost(world, both())
    assert trips <= 15 + 8
    assert requests <= 68


@current_only
async def test_a_walker_that_only_stats_is_followed_too(world):
    fill(world, folders=20)
    k = await world.mount()
    await trio.sleep(2)

    async def find_ls():
        for folder in await k.entries("/"):
            for path, entry in (await k.entries(folder)).items():
                if not entry.name_ttl:
                    await k.stat(path)

    trips, requests = await cost(world, find_ls())
    assert trips <= 10
    assert requests <= 25


@current_only
async def test_a_search_fetches_only_what_has_changed(world):
    contents = fill(world, folders=6)
    k = await world.mount()
    await k.grep()
    changes = {"/02/0007.md": b"changed", "/04/new.md": b"new"}
    world.files.put_all(changes)
    world.files.delete("/03/0001.md")
    del contents["/03/0001.md"]
    await trio.sleep(15)
    world.service.log.clear()
    assert await walkers.grep(k, pace=0.0003) == contents | changes
    assert (world.service.count("ListItems"), world.service.count("GetItem")) == (7, 2)


@current_only
async def test_a_listing_in_another_order_costs_little_more(world):
    contents = fill(world, folders=1, files=400)
    k = await world.mount()
    assert await walkers.rg(k, 1, pace=0.001) == contents
    assert world.service.count() <= 400 / 20 + 15


@current_only
async def test_a_refused_page_costs_a_search_no_file(world):
    contents = fill(world, folders=2, files=100)
    k = await world.mount()
    world.service.inject(faults.refuse(400, "OTSParameterInvalid"), "ListItems", skip=2, times=2)
    assert await walkers.grep(k, pace=0.001) == contents
    assert world.service.count() <= 25


async def test_listing_folders_after_a_search_fetches_no_content(world):
    fill(world, folders=12, files=20)
    k = await world.mount()
    await k.grep("/00")
    world.service.log.clear()
    for folder in await k.entries("/"):
        await k.entries(folder)
    await trio.sleep(5)
    assert world.service.count() == 0


async def test_polling_a_few_files_is_not_taken_for_a_scan(world):
    fill(world, folders=3)
    k = await world.mount()
    for _ in range(50):
        for path in ("/00/0001.md", "/00/0002.md", "/02/0003.md"):
            await k.cat(path)
        await trio.sleep(0.1)
    assert world.service.count() <= 3 * 7
    assert world.service.count("ListItems") <= 1  # in place of the second file's first request


async def test_sed_in_place_is_one_request_a_file_after_the_first_few(world):
    contents = fill(world, folders=1, files=10)
    k = await world.mount()
    await trio.sleep(2)

    async def sed():
        for path in contents:
            await k.save("/00/sedAb12Cd", await k.cat(path) + b"edited", CREATE)
            await k.rename("/00/sedAb12Cd", path)

    trips, _ = await cost(world, sed())
    assert world.service.count("UpdateItem") == 10
    assert trips <= (13 if world.service.dialect is Dialect.CURRENT else 15)


@current_only
@pytest.mark.parametrize(
    ("numbers", "size", "expected"),
    [
        ((7, 3, 12), 100, {"GetItem": 1, "ListItems": 1}),
        ((7, 30), 100, {"GetItem": 2, "ListItems": 0}),
        ((7, 3), 10_000, {"GetItem": 2, "ListItems": 0}),
    ],
    ids=["neighbours", "beyond the first page", "large files"],
)
async def test_a_second_file_brings_a_small_page_in_place_of_its_own_request(
    world, numbers, size, expected
):
    contents = {f"/00/{number:04}.md": f"{number:{size}}".encode() for number in range(50)}
    world.files.put_all(contents)
    k = await world.mount()
    for path in (f"/00/{number:04}.md" for number in numbers):
        assert await k.cat(path) == contents[path]
    await trio.sleep(60)
    assert {action: world.service.count(action) for action in expected} == expected


@current_only
@pytest.mark.parametrize("hindrance", ["subfolders", "tiny cache", "slow reply"])
async def test_three_files_never_cost_more_than_three_requests(world, hindrance):
    contents = fill(world, folders=1, files=5)
    if hindrance == "subfolders":
        world.files.put_all({f"/00/0-{number}/a.md": "a" for number in range(20)})
        world.files.put_all({f"/00/{number}/a.md": "a" for number in ("0", "00", "000")})
    k = await world.mount(content_ttl=60, **{"cache_size": 1000} if "cache" in hindrance else {})
    if hindrance == "slow reply":
        world.service.inject(faults.stall(trio.current_time() + 2, applied=True), "ListItems")
    for path in list(contents)[1:4]:
        assert await k.cat(path) == contents[path]
    assert world.service.count() <= 3


@current_only
async def test_a_refused_first_page_costs_its_reader_no_file(world):
    contents = fill(world, folders=1, files=5)
    k = await world.mount()
    world.service.inject(faults.refuse(400, "OTSParameterInvalid"), "ListItems", times=None)
    assert [await k.cat(path) for path in list(contents)[:3]] == list(contents.values())[:3]


async def test_an_append_after_a_search_is_one_request_though_files_share_content(world):
    logs = [f"/{number}/log.md" for number in range(10)]
    world.files.put_all(dict.fromkeys(logs, "# Log\n"))
    k = await world.mount()
    await k.grep()
    world.service.log.clear()
    for path in logs:
        await k.append(path, path.encode())
    assert [request.action for request in world.service.log] == ["UpdateItem"] * 10


async def test_the_cache_does_not_keep_the_past_of_a_log(world):
    k = await world.mount()
    for _ in range(20):
        await k.append("/log.md", b"x" * 1000)
    assert k.fs.status().cache_bytes < 21_000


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


@pytest.mark.parametrize(
    "search", [walkers.grep, partial(walkers.rg, threads=2)], ids=["grep", "rg"]
)
@pytest.mark.parametrize("cache_size", [0, 300_000])
async def test_a_scope_larger_than_the_cache_is_read_whole(world, cache_size, search):
    contents = fill(world, folders=4, size=5000)
    k = await world.mount(cache_size=cache_size)
    assert await search(k) == contents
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
