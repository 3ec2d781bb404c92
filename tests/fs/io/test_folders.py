"""A folder moves whole, lasts while the kernel holds it, and shows when its names change."""

import errno

import pytest
import trio

from tests.fs.world import LONGER_THAN_ANY_TTL, fails_with
from tests.support import faults

NAMES = [f"{number:02}.md" for number in range(30)]


@pytest.fixture
async def k(world):
    world.files.put_all({f"/proj/{name}": name for name in NAMES})
    return await world.mount()


async def test_a_log_that_is_appended_to_during_the_move_stays_in_one_piece(world, k):
    await k.append("/proj/log.md", b"0\n")
    folder = (await k.stat("/proj")).inode

    async def log_from_inside():
        for number in range(1, 30):
            await k.append_at(folder, "log.md", b"%d\n" % number)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(log_from_inside)
        await k.rename("/proj", "/done", replace=False)
    assert sorted(world.files.all()) == [f"/done/{name}" for name in [*NAMES, "log.md"]]
    assert world.files.get("/done/log.md").split() == [b"%d" % number for number in range(30)]


async def test_what_another_client_changes_or_adds_during_the_move_moves_too(world, k):
    def meddle():
        world.files.put_all({"/proj/00.md": "changed", "/proj/sub/new.md": "new"})

    world.service.inject(faults.before(meddle), "UpdateItem", skip=5)
    await k.rename("/proj", "/done", replace=False)
    assert sorted(world.files.all()) == [f"/done/{name}" for name in [*NAMES, "sub/new.md"]]
    assert await k.cat("/done/00.md") == b"changed"


async def test_files_move_side_by_side_and_a_refusal_leaves_none_in_doubt(world):
    world.files.put_all({f"/proj/{number:03}.md": "" for number in range(300)})
    k = await world.mount()
    world.service.inject(faults.refuse(403, "OTSAuthFailed"), "UpdateItem", skip=250)
    began = trio.current_time()
    with fails_with(errno.EACCES):
        await k.rename("/proj", "/done", replace=False)
    assert trio.current_time() - began < 50 * world.service.delay
    assert all(exchange.status for exchange in world.service.log)
    assert 250 < sum(path.startswith("/done") for path in world.files.all()) < 290


async def test_a_move_that_cannot_finish_fails_and_is_no_trap_for_mv(world, k):
    world.service.inject(faults.throttle(), "UpdateItem", skip=10, times=None)
    with fails_with(errno.EAGAIN):
        await k.rename("/proj", "/done", replace=False)
    world.service.heal()
    with fails_with(errno.EAGAIN):  # what GNU mv tries next, since the target now exists
        await k.rename("/proj", "/done/proj", replace=False)
    assert sorted(path.split("/", 2)[2] for path in world.files.all()) == NAMES

    await k.rename("/proj", "/done")
    assert sorted(world.files.all()) == [f"/done/{name}" for name in NAMES]


async def test_a_working_folder_outlasts_its_last_file(world):
    world.files.put("/work/a.md", "a")
    k = await world.mount()
    folder = (await k.stat("/work")).inode
    world.files.delete("/work/a.md")
    await k.fs.refresh()
    world.files.put("/work/b.md", "b")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert (await k.fs.lookup(folder, b"b.md")).size == 1
    assert (await k.stat("/work")).inode == folder


async def test_a_folder_that_the_kernel_has_forgotten_is_freed(world):
    world.files.put_all({f"/{number}/a.md": "a" for number in range(5)})
    k = await world.mount()
    await k.grep()
    for path in world.files.all():
        world.files.delete(path)
    k.drop_caches()
    await k.fs.refresh()
    assert k.fs.status().inodes == 1


CHANGES = {
    "mkdir": lambda k: k.mkdir("/proj/other"),
    "rmdir": lambda k: k.rmdir("/proj/empty"),
    "create": lambda k: k.save("/proj/new.md", b"new"),
    "side file": lambda k: k.save("/proj/.a.md.swp", b"new"),
    "unlink": lambda k: k.unlink("/proj/00.md"),
    "rename away": lambda k: k.rename("/proj/00.md", "/00.md"),
}
OTHERS_CHANGES = {
    "create": lambda files: files.put("/proj/new.md", "new"),
    "new folder": lambda files: files.put("/proj/sub/new.md", "new"),
    "delete": lambda files: files.delete("/proj/00.md"),
}


async def times(k):
    found = await k.stat("/proj")
    return found.mtime_ns, found.ctime_ns


@pytest.mark.parametrize("change", CHANGES)
async def test_times_move_when_a_name_comes_or_goes_here(k, change):
    await k.mkdir("/proj/empty")
    before = await times(k)
    await CHANGES[change](k)
    assert all(now > then for now, then in zip(await times(k), before, strict=True))


@pytest.mark.parametrize("change", OTHERS_CHANGES)
async def test_a_stat_alone_shows_another_clients_names_within_the_ttl(world, k, change):
    before = await times(k)
    world.files.put("/proj/01.md", "only its content changes")
    await trio.sleep(5.1)
    assert await times(k) == before
    OTHERS_CHANGES[change](world.files)
    await trio.sleep(5.1)
    assert all(now > then for now, then in zip(await times(k), before, strict=True))
