"""Calls that overlap with each other, with a timer, or with a write whose outcome is open."""

import errno
import os

import pytest
import trio

from agent_memory_fuse.core.refusal import Refusal
from agent_memory_fuse.core.tree import ROOT_INODE
from tests.core.kernel import APPEND, CREATE
from tests.core.world import LONGER_THAN_ANY_TTL, ROUND_TRIP, fails_with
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
    with pytest.raises(Refusal):
        await k.fs.open(superseded, APPEND, caller=1)
    found = await k.fs.lookup(ROOT_INODE, b"log.md", caller=1)
    await k.append("/log.md", b"first\n")
    handle, _ = await k.fs.open(found.inode, APPEND, caller=1)
    await k.write(handle, b"second\n")
    await k.close(handle)
    assert world.files.get("/log.md") == b"theirs\nfirst\nsecond\n"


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


async def test_a_folder_rename_takes_along_a_file_that_is_moved_aside_meanwhile(world, nursery):
    world.files.put_all({f"/d/sub/{name}.md": name.encode() for name in "abcdef"})
    k = await world.mount()
    folder = (await k.stat("/d/sub")).inode

    async def move_aside():
        await trio.sleep(1.5 * ROUND_TRIP)
        await k.fs.rename(folder, b"a.md", folder, b"a.md~", replace=True)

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
    handle = await k.open("/a.md", os.O_WRONLY | os.O_TRUNC)
    world.files.put("/a.md", b"theirs")
    await k.rename("/a.md", "/b.md")
    await k.close(handle)
    assert world.files.all() == {"/b.md": b"theirs"}
