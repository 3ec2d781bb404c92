import errno

import trio

from tests.fs.kernel import APPEND, OVERWRITE
from tests.fs.world import fails_with
from tests.support import faults


async def test_a_commit_under_way_is_finished_and_new_changes_are_refused(world):
    k = await world.mount()
    world.service.inject(faults.stall(3, applied=False), "AddItem")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(k.save, "/a.md", b"text")
        await trio.sleep(1)
        await k.fs.settle(unmounted=False)
        assert world.files.all() == {"/a.md": b"text"}
    with fails_with(errno.EROFS):
        await k.open("/b.md", OVERWRITE)
    assert k.fs.rescue() == 0


async def test_unflushed_bytes_are_recovered_and_an_open_truncation_is_dropped(world):
    world.files.put_all({"/a.md": "a", "/b.md": "b"})
    k = await world.mount()
    await k.write(await k.open("/a.md", APPEND), b"unflushed")
    await k.open("/b.md", OVERWRITE)
    await k.fs.settle(unmounted=False)
    assert k.fs.rescue() == 1
    assert world.files.all() == {"/a.md": b"a", "/b.md": b"b"}
    assert world.recovered() == [("/a.md", b"unflushed")]


async def test_a_release_that_the_unmount_dropped_is_made_up_for(world):
    k = await world.mount()
    await k.flush(await k.open("/touched.md", OVERWRITE))
    await k.fs.settle(unmounted=True)
    assert (k.fs.rescue(), world.files.all()) == (0, {"/touched.md": b""})


async def test_a_commit_cut_short_is_recovered_as_possibly_stored(world):
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    await k.write(handle, b"text")
    world.service.inject(faults.stall(applied=True), times=None)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(k.flush, handle)
        await trio.sleep(1)
        nursery.cancel_scope.cancel()
    assert k.fs.rescue() == 1
    assert [copy.may_be_stored for copy in world.recovery.copies()] == [True]


async def test_a_failure_that_its_caller_heard_of_does_not_spoil_the_exit(world):
    k = await world.mount()
    with fails_with(errno.EILSEQ):
        await k.save("/a.md", b"\xe4")
    await k.fs.settle(unmounted=True)
    assert (k.fs.rescue(), k.fs.status().failed_saves) == (0, 1)


async def test_a_full_recovery_folder_is_loud(world, caplog):
    world.recovery.size_limit = lambda: 3
    k = await world.mount()
    with fails_with(errno.EILSEQ):
        await k.save("/a.md", b"text \xe4")
    assert k.fs.status().unrecovered_saves == 1
    assert [r.levelname for r in caplog.records if "NOT KEPT" in r.getMessage()] == ["CRITICAL"]
