"""Rules that only an unlucky moment puts to the test: locks, guarded deletes, durable copies."""

import errno
import os
from contextlib import suppress

import pytest
import trio

from agent_memory_fuse.model.changes import Delete, Exact, Move, Write
from agent_memory_fuse.model.errors import StoreError
from tests.fs.kernel import CREATE, OVERWRITE
from tests.fs.world import LONGER_THAN_ANY_TTL, fails_with
from tests.support import faults

STALL = 1.0
MOMENT = STALL / 4


def stall_updates(world, times=1):
    world.service.inject(faults.stall(STALL, applied=False), "UpdateItem", times=times)


def lose_the_next_reply_and_go_down(world):
    def go_down():
        world.service.inject(faults.drop(applied=False), times=None)

    lost_reply = faults.after(go_down, then=faults.drop(applied=True))
    world.service.inject(lost_reply, "AddItem", "UpdateItem")


async def test_renames_in_opposite_directions_do_not_deadlock(world):
    world.files.put_all({"/a.md": b"a", "/b.md": b"b"})
    k = await world.mount()
    stall_updates(world, times=2)

    async def rename(source, target):
        with suppress(FileNotFoundError):
            await k.rename(source, target)

    with trio.fail_after(3 * STALL):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(k.save, "/a.md", b"new a")
            nursery.start_soon(k.save, "/b.md", b"new b")
            await trio.sleep(MOMENT)
            nursery.start_soon(rename, "/a.md", "/b.md")
            nursery.start_soon(rename, "/b.md", "/a.md")
    assert len(world.files.all()) == 1


@pytest.mark.parametrize("direction", [1, -1], ids=["forward", "backward"])
async def test_a_rename_that_waits_for_its_first_path_does_not_hold_its_second(world, direction):
    k = await world.mount()
    for number in range(8):  # several, since an arbitrary order is right half of the time
        first, second = pair = f"/a{number}.md", f"/b{number}.md"
        for path in pair:
            await k.save(path, b"old")
        stall_updates(world)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(k.save, first, b"slow")
            await trio.sleep(MOMENT)
            nursery.start_soon(k.rename, *pair[::direction])
            await trio.sleep(MOMENT)
            with trio.fail_after(MOMENT):
                await k.save(second, b"quick")


async def test_a_save_that_waited_for_a_rename_locks_the_new_name(world):
    world.files.put("/a.md", b"old")
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    world.service.inject(faults.stall(STALL, applied=False), times=2)  # the rename, and the save
    async with trio.open_nursery() as nursery:
        nursery.start_soon(k.rename, "/a.md", "/b.md")
        await trio.sleep(MOMENT)
        nursery.start_soon(k.fsync, handle)
        await trio.sleep(STALL + MOMENT)
        assert world.files.all() == {"/b.md": b"old"}
        await k.write(handle, b"written during the save")
        assert world.files.all() == {"/b.md": b""}
    await k.close(handle)
    assert world.files.all() == {"/b.md": b"written during the save"}


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(lambda base: Write("/a.md", b"restored", base=base), id="update"),
        pytest.param(lambda base: Move("/a.md", "/b.md", base), id="rename"),
        pytest.param(lambda base: Delete("/a.md", base), id="delete"),
    ],
)
async def test_a_commands_write_waits_for_a_save_of_the_same_file(world, command):
    world.files.put("/a.md", b"old")
    k = await world.mount()
    base = (await k.memory.fresh.current("/a.md")).item
    stall_updates(world)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(k.save, "/a.md", b"saved")
        await trio.sleep(MOMENT)
        with pytest.raises(StoreError) as caught:
            await k.memory.apply(command(Exact.at(base)))
    assert caught.value.is_conflict
    assert world.files.all() == {"/a.md": b"saved"}


async def test_a_delete_that_was_held_back_spares_another_writers_change(world):
    world.files.put("/a.md", b"old")
    k = await world.mount()
    await k.rename("/a.md", "/a.md~")
    world.files.put("/a.md", b"theirs")
    await k.unlink("/a.md~")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert world.files.all() == await k.grep() == {"/a.md": b"theirs"}


async def test_removing_a_file_that_may_be_stored_spares_another_writers_text(world):
    k = await world.mount(mutation_timeout=3)
    handle = await k.open("/a.md", CREATE)
    await k.write(handle, b"ours")
    lose_the_next_reply_and_go_down(world)
    with fails_with(errno.EAGAIN):
        await k.fsync(handle)
    world.service.heal()
    world.files.put("/a.md", b"theirs")
    await k.unlink("/a.md")
    assert world.files.all() == {"/a.md": b"theirs"}


@pytest.mark.parametrize("reply_lost", [True, False], ids=["reply lost", "refused"])
async def test_a_failed_renames_copy_says_whether_it_may_be_stored(world, reply_lost):
    world.files.put("/a.md", b"old")
    k = await world.mount(mutation_timeout=1)
    await k.save("/a.md.tmp", b"new", CREATE)
    if reply_lost:
        lose_the_next_reply_and_go_down(world)
    else:
        world.service.inject(faults.refuse(403, "OTSAuthFailed"), "UpdateItem", times=None)
    with fails_with(errno.EAGAIN if reply_lost else errno.EACCES):
        await k.rename("/a.md.tmp", "/a.md")
    [copy] = world.recovery.copies()
    assert (copy.path, copy.may_be_stored) == ("/a.md", reply_lost)


async def test_a_copy_is_on_disk_before_its_save_fails(world, monkeypatch):
    synced_sizes, synced_names = {}, {}  # by inode: what a power cut would leave
    fsync = os.fsync

    def note_and_fsync(descriptor):
        status = os.fstat(descriptor)
        synced_sizes[status.st_ino] = status.st_size
        with suppress(NotADirectoryError):
            synced_names[status.st_ino] = os.listdir(descriptor)
        fsync(descriptor)

    k = await world.mount(mutation_timeout=1)
    monkeypatch.setattr(os, "fsync", note_and_fsync)
    world.service.inject(faults.throttle(), "AddItem", times=None)
    with fails_with(errno.EAGAIN):
        await k.save("/a.md", b"text")
    [copy] = world.recovery.copies()
    data = world.recovery.data_path(copy)
    for path in data, data.with_suffix(".json"):
        assert synced_sizes.get(path.stat().st_ino) == path.stat().st_size
        assert path.name in synced_names.get(path.parent.stat().st_ino, [])
