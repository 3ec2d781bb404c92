"""Calls that overlap with each other, with a timer, or with a write whose outcome is open."""

import errno
import os

import pytest
import trio

from agent_memory_fuse.fs.tree.tree import ROOT_INODE
from agent_memory_fuse.model.errors import PosixError
from tests.fs.kernel import APPEND, CREATE, OVERWRITE, UPDATE
from tests.fs.world import LONGER_THAN_ANY_TTL, ROUND_TRIP, fails_with
from tests.support import faults


def lose_the_next_reply_and_go_down(service):
    def go_down():
        service.inject(faults.drop(applied=False), times=None)

    service.inject(faults.after(go_down, then=faults.drop(applied=True)), "AddItem", "UpdateItem")


async def test_a_retried_open_sees_what_was_saved_here_since_its_lookup(world):
    world.files.put("/log.md", b"")
    k = await world.mount()
    superseded = (await k.stat("/log.md")).inode
    world.files.put("/log.md", b"theirs\n")
    await trio.sleep(2)
    with pytest.raises(PosixError):
        await k.fs.open(superseded, APPEND, caller=1)
    found = await k.fs.lookup(ROOT_INODE, b"log.md", caller=1)
    await k.append("/log.md", b"first\n")
    handle = (await k.fs.open(found.inode, APPEND, caller=1)).handle
    await k.write(handle, b"second\n")
    await k.close(handle)
    assert world.files.get("/log.md") == b"theirs\nfirst\nsecond\n"


async def test_an_inode_is_not_given_the_cached_text_of_its_successor(world):
    world.files.put_all({"/a.md": b"old", "/b.md": b"newer"})
    k = await world.mount()
    await k.cat("/b.md")
    superseded = (await k.stat("/a.md")).inode
    world.files.put("/a.md", b"newer")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    await k.fs.opendir(ROOT_INODE)  # which learns of the change, and looks at no file
    with pytest.raises(PosixError) as refusal:
        await k.fs.open(superseded, os.O_RDONLY, caller=1)
    assert refusal.value.errno == errno.ESTALE


async def test_a_rename_that_runs_out_of_time_keeps_the_side_file_in_recovery(world):
    world.files.put("/a.md", b"old")
    k = await world.mount(mutation_timeout=1)
    await k.save("/a.md.tmp", b"new", CREATE)
    world.files.put("/a.md", b"theirs")
    world.service.inject(faults.stall(applied=False), "GetItem", times=None)
    with fails_with(errno.EAGAIN):
        await k.rename("/a.md.tmp", "/a.md")
    await k.unlink("/a.md.tmp")
    assert world.recovered() == [("/a.md", b"new")]


@pytest.mark.parametrize("is_alone", [False, True])
async def test_a_slow_save_shows_no_reader_an_expired_version(world, is_alone):
    world.files.put("/log.md", b"old\n")
    k = await world.mount()
    inode, handle = (await k.stat("/log.md")).inode, await k.open("/log.md", APPEND)
    if not is_alone:
        world.files.put("/log.md", b"old\ntheirs\n")
    await k.write(handle, b"mine\n")
    world.service.inject(faults.stall(applied=is_alone), "UpdateItem")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(k.close, handle)
        await trio.sleep(1.5)
        assert await k.cat("/log.md") == (b"old\nmine\n" if is_alone else b"old\ntheirs\n")
    assert ((await k.stat("/log.md")).inode == inode) is is_alone
    assert (await k.cat("/log.md")).count(b"mine") == 1


async def test_a_log_can_be_rotated_under_a_writer_whose_appends_were_merged(world):
    world.files.put("/log.md", b"")
    k = await world.mount()
    handle = await k.open("/log.md", APPEND)
    world.files.put("/log.md", b"theirs\n")
    await k.write(handle, b"one\n")
    await k.fsync(handle)
    await k.rename("/log.md", "/log.md.1")
    await k.write(handle, b"two\n")
    await k.close(handle)
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert list(world.files.all().values()) == [b"theirs\none\ntwo\n"]
    assert await k.ls() == ["log.md.1"]


async def test_a_file_that_is_moved_aside_during_its_folders_rename_goes_along(world):
    world.files.put_all({f"/d/sub/{name}.md": name.encode() for name in "abcdef"})
    k = await world.mount()
    folder = (await k.stat("/d/sub")).inode

    async def move_aside():
        await trio.sleep(1.5 * ROUND_TRIP)
        await k.fs.rename((folder, b"a.md"), (folder, b"a.md~"), replace=True)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(move_aside)
        await k.rename("/d", "/e")
    assert await k.ls() == ["e"]
    assert await k.cat("/e/sub/a.md~") == b"a"
    assert all(path.startswith("/e/") for path in world.files.all())


async def temporary_file_that_may_be_stored(world):
    k = await world.mount(mutation_timeout=3)
    await k.save("/other.json", b"")  # so that the mount knows which names the service takes
    await k.unlink("/other.json")
    await k.save("/a.md.tmp", b"new", CREATE)
    lose_the_next_reply_and_go_down(world.service)
    await trio.sleep(6)
    world.service.heal()
    assert list(world.files.all().values()) == [b"new"]
    return k


async def test_a_temporary_file_that_may_be_stored_is_gone_once_removed(world):
    k = await temporary_file_that_may_be_stored(world)
    await k.unlink("/a.md.tmp")
    assert world.files.all() == {}


async def test_a_temporary_file_that_may_be_stored_is_gone_once_renamed(world):
    k = await temporary_file_that_may_be_stored(world)
    await k.rename("/a.md.tmp", "/a.md")
    assert world.files.all() == {"/a.md": b"new"}


async def test_settling_a_write_after_a_rename_does_not_bring_the_old_name_back(world):
    world.files.put("/a.md", b"old\n")
    k = await world.mount(mutation_timeout=3)
    handle = await k.open("/a.md", APPEND)
    await k.write(handle, b"new\n")
    lose_the_next_reply_and_go_down(world.service)
    with fails_with(errno.EAGAIN):
        await k.fsync(handle)
    world.service.heal()
    assert await k.cat("/a.md") == b"old\nnew\n"
    await k.rename("/a.md", "/b.md")
    await k.close(handle)
    assert world.files.all() == {"/b.md": b"old\nnew\n"}
    assert await k.ls() == ["b.md"]


async def test_a_rename_does_not_lay_a_truncation_over_another_writers_change(world):
    world.files.put_all({"/a.md": b"old", "/b.md": b"target"})
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    world.files.put("/a.md", b"theirs")
    await k.rename("/a.md", "/b.md")
    await k.close(handle)
    assert world.files.all() == {"/b.md": b"theirs"}


async def test_a_folder_rename_keeps_a_new_file_whose_name_was_taken_meanwhile(world):
    world.files.put("/d/a.md", b"")
    k = await world.mount()
    handle = await k.open("/d/log.md", APPEND)
    await k.write(handle, b"ours\n")
    world.files.put("/d/log.md", b"theirs\n")
    await k.rename("/d", "/e")
    await k.close(handle)
    assert world.files.all() == {"/e/a.md": b"", "/e/log.md": b"theirs\nours\n"}


async def test_a_folder_rename_does_not_displace_a_file_that_it_has_moved(world):
    world.files.put("/d/sub/a.md", b"")
    k = await world.mount()
    await k.save("/d/sub/z.tmp", b"first")

    async def write_it_again():
        await trio.sleep(1.5 * ROUND_TRIP)
        with pytest.raises(PosixError, match="exists"):
            await k.fs.create(folder, b"z.tmp", CREATE)

    folder = (await k.stat("/d/sub")).inode
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_it_again)
        await k.rename("/d", "/e")
    assert await k.cat("/e/sub/z.tmp") == b"first"


async def test_an_append_that_begins_a_rotated_log_anew_loses_to_nobody(world):
    world.files.put("/log.md", b"old\n")
    k = await world.mount()
    await k.rename("/log.md", "/log.md.1")
    world.files.put("/log.md", b"old\ntheirs\n")
    await k.append("/log.md", b"new\n")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert await k.grep() == {"/log.md": b"new\n", "/log.md.1": b"old\ntheirs\n"}


async def test_appends_that_fail_one_after_another_are_in_recovery_once(world):
    world.files.put("/log.md", b"")
    k = await world.mount()
    handle = await k.open("/log.md", APPEND)
    world.service.inject(faults.throttle(), times=None)
    for line in b"one\n", b"two\n":
        await k.write(handle, line)
        with fails_with(errno.EAGAIN):
            await k.fsync(handle)
    assert world.recovered() == [("/log.md", b"one\ntwo\n")]
    assert k.fs.status().failed_saves == 1


async def test_a_service_that_was_put_back_to_an_earlier_state_is_believed(world):
    world.files.put("/a.md", b"backed up")
    backup = {}
    world.service.inject(faults.rewrite(lambda reply: backup.update(reply) or reply), "GetItem")
    await (await world.mount()).cat("/a.md")
    world.files.put("/a.md", b"later")
    k = await world.mount()
    world.service.inject(faults.rewrite(lambda reply: backup), "GetItem", times=5)
    assert await k.cat("/a.md") == b"backed up"


async def test_saving_just_what_someone_else_stored_does_not_pass_the_read_guard(world):
    world.files.put("/count.md", b"5")
    first, second = await world.mount(), await world.mount()
    for k in first, second:
        await k.cat("/count.md")
        await k.save("/count.md.tmp", b"6", CREATE)
    await first.rename("/count.md.tmp", "/count.md")
    with fails_with(errno.ESTALE):
        await second.rename("/count.md.tmp", "/count.md")
    assert (world.recovered(), second.fs.status().failed_saves) == ([("/count.md", b"6")], 1)


async def test_a_rename_that_is_tried_again_after_a_lost_reply_finds_its_own_save(world):
    world.files.put("/a.md", b"old")
    k = await world.mount(mutation_timeout=1)
    await k.cat("/a.md")
    await k.save("/a.md.tmp", b"new", CREATE)
    lose_the_next_reply_and_go_down(world.service)
    with fails_with(errno.EAGAIN):
        await k.rename("/a.md.tmp", "/a.md")
    world.service.heal()
    world.files.put("/a.md", b"new, and theirs")
    await k.rename("/a.md.tmp", "/a.md")
    assert (await k.grep(), world.recovered()) == ({"/a.md": b"new, and theirs"}, [])


async def test_a_forced_unmount_does_not_store_what_a_writer_had_written_so_far(world):
    world.files.put("/a.md", b"whole")
    k = await world.mount()
    await k.write(await k.open("/a.md", OVERWRITE), b"the start of")
    await k.fs.settle(unmounted=True)
    assert (k.fs.rescue(), world.files.all()) == (1, {"/a.md": b"whole"})
    assert [copy.incomplete for copy in world.recovery.copies()] == [True]


@pytest.mark.parametrize("flags", [OVERWRITE, UPDATE | os.O_TRUNC])
async def test_an_open_that_waits_for_a_new_file_s_failed_save_gets_no_dead_file(world, flags):
    async def fail_to_save():
        with fails_with(errno.ESTALE):
            await k.close(first)

    async def let_the_release_come_first():
        async with k.memory.locks.paths("/a.md"):
            await trio.sleep(ROUND_TRIP)

    world.files.put("/a.md", b"old")
    k = await world.mount()
    await k.stat("/a.md")
    world.files.delete("/a.md")
    first = await k.open("/a.md", OVERWRITE)  # on the kernel's second try, so the next seems one
    await k.write(first, b"first")
    world.files.put("/a.md", b"theirs")
    async with trio.open_nursery() as nursery:
        for task in (fail_to_save, let_the_release_come_first):
            nursery.start_soon(task)
            await trio.sleep(ROUND_TRIP / 10)
        await k.save("/a.md", b"second", flags)
    assert world.files.get("/a.md") == b"second"
