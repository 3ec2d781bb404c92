import errno

import pytest
import trio

from agent_memory_fuse.model.items import Dialect
from tests.fs.kernel import OVERWRITE, READ
from tests.fs.world import LONGER_THAN_ANY_TTL, fails_with, round_trips
from tests.support import faults


async def seconds_until(is_seen):
    start = trio.current_time()
    while True:
        asked_at = trio.current_time()
        if await is_seen():
            return asked_at - start
        await trio.sleep(0.1)


async def exists(k, path):
    try:
        return bool(await k.stat(path))
    except FileNotFoundError:
        return False


@pytest.mark.parametrize("age", [0, 0.7, 4.5, 9.5])
async def test_each_flag_bounds_the_total_age_of_an_answer(world, age):
    world.files.put_all({"/c/a.md": "old", "/m/a.md": "old", "/l/a.md": "", "/n/a.md": ""})
    k = await world.mount()
    await trio.sleep(age)
    await k.grep()
    await exists(k, "/n/new")
    world.files.put_all({"/c/a.md": "new", "/m/a.md": "longer", "/l/b.md": "", "/n/new/a.md": ""})

    async def content():
        return await k.cat("/c/a.md") == b"new"

    async def metadata():
        return (await k.stat("/m/a.md")).size == len("longer")

    async def listing():
        return "b.md" in await k.ls("/l")

    async def within(bound, is_seen):
        assert await seconds_until(is_seen) <= bound + 0.1

    async with trio.open_nursery() as nursery:
        nursery.start_soon(within, 1, content)
        nursery.start_soon(within, 1, lambda: exists(k, "/n/new"))
        nursery.start_soon(within, 5, metadata)
        nursery.start_soon(within, 10, listing)


async def test_a_content_ttl_of_zero_makes_every_open_ask(world):
    k = await world.mount(content_ttl=0)
    await k.save("/a.md", b"")
    for content in (b"1", b"22", b"3"):
        world.files.put("/a.md", content)
        assert await k.cat("/a.md") == content


async def test_another_writers_version_gets_a_new_inode_and_old_handles_keep_theirs(world):
    world.service.service.clock = lambda: 1_800_000_000
    world.files.put("/a.md", "old")
    k = await world.mount()
    before, handle = await k.stat("/a.md"), await k.open("/a.md", READ)
    world.files.put("/a.md", "new")
    await trio.sleep(1)
    assert (await k.cat("/a.md"), k.read(handle)) == (b"new", b"old")
    after = await k.stat("/a.md")
    assert after.inode != before.inode
    assert after.mtime_ns != before.mtime_ns


async def test_an_open_succeeds_although_the_file_changes_at_every_request(world):
    world.files.put("/a.md", "0")
    k = await world.mount(content_ttl=0, metadata_ttl=0, read_guard=0)
    change = faults.before(lambda: world.files.put("/a.md", str(len(world.service.log))))
    world.service.inject(change, "GetItem", times=None)
    assert int(await k.cat("/a.md")) > 0
    await k.save("/a.md", b"ours")
    assert world.files.get("/a.md") == b"ours"


async def test_a_commit_does_not_move_the_mtime_that_a_writer_saw(world):
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    await k.write(handle, b"x")
    seen = (await k.stat("/a.md")).mtime_ns
    await k.close(handle)
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert (await k.stat("/a.md")).mtime_ns == seen


async def test_a_slow_listing_never_undoes_a_newer_write(world):
    world.files.put_all({"/changed.md": "old", "/deleted.md": "", "/d/a.md": ""})
    k = await world.mount(directory_ttl=0, metadata_ttl=60, negative_ttl=60, content_ttl=60)
    world.service.inject(faults.stall(3, applied=True), "ListItems")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(k.ls)
        await trio.sleep(0.1)
        await k.save("/changed.md", b"new")
        await k.save("/created.md", b"new")
        await k.unlink("/deleted.md")
        await k.unlink("/d/a.md")
        await k.rmdir("/d")
    with world.service.down():
        assert await k.cat("/changed.md") == await k.cat("/created.md") == b"new"
        assert not await exists(k, "/deleted.md")
        assert not await exists(k, "/d")


async def test_a_folder_found_by_one_page_is_then_listed_whole(world):
    k = await world.mount()
    world.files.put_all({f"/new/deep/{number}.md": "" for number in range(600)})
    await trio.sleep(1)
    assert len(await k.ls("/new/deep")) == 600


async def test_a_folder_hides_a_file_of_the_same_name(world, caplog):
    world.files.put_all({"/a.md": "hidden", "/a.md/b.md": "shown"})
    k = await world.mount()
    assert await k.grep() == await k.grep() == {"/a.md/b.md": b"shown"}
    assert caplog.text.count("hidden by a folder") == 1


async def test_a_folder_outlives_its_last_file_only_if_that_was_removed_here(world):
    world.files.put_all({"/ours/a.md": "", "/theirs/a.md": ""})
    k = await world.mount()
    await k.unlink("/ours/a.md")
    world.files.delete("/theirs/a.md")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert await k.ls() == ["ours"]


async def test_a_failed_request_is_never_a_missing_file_or_a_short_listing(world):
    world.files.put("/d/a.md", "text")
    k = await world.mount()
    await k.grep()
    await trio.sleep(LONGER_THAN_ANY_TTL)
    with world.service.down():
        for call in (k.cat("/d/a.md"), k.stat("/other.md"), k.ls()):
            with fails_with(errno.EAGAIN), trio.fail_after(7):
                await call
    assert await k.cat("/d/a.md") == b"text"


async def test_reads_end_in_time_when_the_service_never_answers(world):
    world.files.put("/a.md", "text")
    k = await world.mount(metadata_ttl=600)
    await trio.sleep(LONGER_THAN_ANY_TTL)
    world.service.inject(faults.stall(applied=False), times=None)
    # The first must allow for the slowest reply. The others know of the outage.
    for call, bound in ((k.cat("/a.md"), 32), (k.ls(), 1), (k.stat("/other.md"), 1)):
        with fails_with(errno.EAGAIN), trio.fail_after(bound):
            await call


async def test_an_answer_from_just_before_the_silence_hides_no_outage(world):
    world.files.put_all({"/a.md": "text", "/b.md": "other"})
    k = await world.mount(metadata_ttl=600)
    await trio.sleep(LONGER_THAN_ANY_TTL)
    world.service.inject(faults.stall(applied=False), path="/a.md", times=None)

    async def read_last():
        await trio.sleep(0.1)
        assert await k.cat("/b.md") == b"other"
        world.service.inject(faults.stall(applied=False), times=None)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_last)
        with fails_with(errno.EAGAIN):
            await k.cat("/a.md")
    with fails_with(errno.EAGAIN), trio.fail_after(1):
        await k.stat("/other.md")


async def test_stale_if_error_serves_what_is_young_enough(world):
    world.files.put_all({"/d/a.md": "text", "/d/unread.md": "other"})
    k = await world.mount(stale_if_error=60)
    await k.cat("/d/a.md")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    with world.service.down():
        assert await k.ls("/d") == ["a.md", "unread.md"]
        with trio.fail_after(1):
            assert await k.cat("/d/a.md") == b"text"
        for call in (k.cat("/d/unread.md"), k.open("/d/a.md", OVERWRITE)):
            with fails_with(errno.EAGAIN):
                await call
        await trio.sleep(60)
        with fails_with(errno.EAGAIN):
            await k.cat("/d/a.md")


@pytest.mark.parametrize(
    ("fault", "error"),
    [(faults.truncate(), errno.EIO), (faults.refuse(404, "OTSObjectNotExist"), errno.ENOENT)],
)
async def test_nothing_stale_is_served_for_a_failure_that_is_not_retryable(world, fault, error):
    world.files.put("/a.md", "text")
    k = await world.mount(stale_if_error=600)
    await k.cat("/a.md")
    await trio.sleep(2)
    world.service.inject(fault, times=None)
    for _ in range(2):
        with fails_with(error):
            await k.cat("/a.md")
    assert k.fs.status().service_failing


async def test_nothing_stale_is_served_after_a_refused_credential(world):
    world.files.put("/a.md", "text")
    k = await world.mount(stale_if_error=600)
    await k.cat("/a.md")
    await trio.sleep(2)
    world.service.accept("aksk:another:credential")
    with fails_with(errno.EACCES):
        await k.cat("/a.md")
    with world.service.down(), fails_with(errno.EAGAIN):
        await k.cat("/a.md")


@pytest.mark.parametrize("name", ["missing.md", "missing"])
@pytest.mark.parametrize("size", [3, 600])
async def test_a_miss_waits_one_round_trip_whatever_the_folders_size(world, size, name):
    world.files.put_all({f"/{number}.md": "" for number in range(size)})
    k = await world.mount()
    await trio.sleep(2)
    assert await round_trips(exists(k, f"/{name}")) == 1
    assert await round_trips(exists(k, f"/{name}")) == 0


async def test_a_burst_of_new_files_costs_one_request_each(world):
    world.files.put("/d/a.md", "")
    k = await world.mount()
    await trio.sleep(2)
    for number in range(10):
        await k.save(f"/d/{number}.md", b"x")
    assert (world.service.count("ListItems"), world.service.count()) == (1, 11)


async def test_concurrent_callers_share_one_request(world):
    world.files.put("/a.md", "text")
    k = await world.mount(metadata_ttl=600)
    await trio.sleep(LONGER_THAN_ANY_TTL)
    for call, args in ((k.cat, ["/a.md"]), (k.ls, [])):
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(call, *args)
    assert [request.action for request in world.service.log] == ["GetItem", "ListItems"]


async def test_only_the_folder_asked_for_is_listed(world, dialect):
    world.files.put_all({f"/{folder}/{n}.md": "" for folder in "ab" for n in range(60)})
    k = await world.mount()
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert await round_trips(k.ls("/a")) == 1
    assert [request.body["pathPrefix"] for request in world.service.log] == ["/a/"]
    await k.ls("/")
    assert world.service.log[-1].body.get("depth") == (1 if dialect is Dialect.CURRENT else None)


async def test_what_other_writers_create_and_remove_leaves_nothing_behind(world):
    k = await world.mount()
    for generation in range(12):
        churn = [f"/{generation}-{number}/a.md" for number in range(100)]
        world.files.put_all(dict.fromkeys(churn, ""))
        await trio.sleep(LONGER_THAN_ANY_TTL)
        assert len(await k.grep()) == len(churn)
        for path in churn:
            world.files.delete(path)
        k.drop_caches()
    assert k.fs.status().inodes < 1000
