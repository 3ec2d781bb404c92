"""A hidden file waits as a temporary one does, until it is read."""

import errno
import os

import pytest
import trio

from tests.fs.guard.test_missing import two_agents
from tests.fs.kernel import CREATE, OVERWRITE, READ, UPDATE
from tests.fs.world import fails_with

H = "/.notes"


@pytest.mark.parametrize("by_rename", [False, True])
async def test_an_append_during_a_readers_save_is_kept(world, by_rename):
    writer, appender = await two_agents(world)
    if by_rename:
        await appender.save("/.x8Qz", b"- a\n", CREATE)
        await appender.rename("/.x8Qz", "/.y")
        await appender.rename("/.y", H)
    else:
        await appender.save(H, b"- a\n")
    text = await writer.cat(H)
    handle = await writer.open(H, OVERWRITE)
    await appender.append(H, b"- appended\n")
    await writer.write(handle, text + b"- mine\n")
    await writer.close(handle)
    assert await writer.cat(H) == b"- a\n- mine\n- appended\n"


async def test_an_edit_of_a_log_that_two_mounts_begin_keeps_the_lines_of_both(world):
    one, other = [(await world.mount()).called_by(world.process(n)) for n in (10, 11)]
    await other.append(H, b"- theirs\n")
    await trio.sleep(1)
    await one.append(H, b"- a\n")
    await one.save(H, await one.cat(H) + b"- b\n")
    await trio.sleep(5)
    assert (await other.cat(H), world.recovered()) == (b"- a\n- b\n- theirs\n", [])


@pytest.mark.parametrize(
    ("path", "flags", "is_closed"),
    [("/.x8Qz", CREATE, True), ("/.a.md.x8Qz", OVERWRITE, True), (H, OVERWRITE, False)],
    ids=["made as by mkstemp", "named as a side file", "still being written"],
)
async def test_a_read_stores_no_side_file_and_no_half_text(world, path, flags, is_closed):
    writer, reader = await two_agents(world)
    handle = await writer.open(path, flags)
    await writer.write(handle, b"- a")
    if is_closed:
        await writer.close(handle)
    assert (await reader.cat(path), world.files.all()) == (b"- a", {})


@pytest.mark.parametrize("is_locked", [False, True])
async def test_editors_of_a_side_file_take_turns_under_its_lock(world, is_locked):
    one, other = await two_agents(world)
    await one.save("/n.tmp", b"0")
    await one.write(await one.open("/n.tmp", UPDATE), b"1")
    handle = await other.open("/n.tmp", UPDATE)
    world.show_lock(other.pid, (await other.stat("/n.tmp")).inode)
    assert other.read(handle) == b"1"
    if is_locked:
        await other.write(handle, b"2")
        assert await one.cat("/n.tmp") == b"2"
    else:
        world.show_lock(other.pid, 77)
        with fails_with(errno.ESTALE):
            await other.write(handle, b"2")


async def test_editors_that_create_it_on_two_mounts_keep_the_lines_of_both(world):
    for agent in [(await world.mount()).called_by(world.process(n)) for n in (10, 11)]:
        await agent.save(H, b"- %d\n" % agent.pid, UPDATE | os.O_CREAT)
        await trio.sleep(0.5)
    await trio.sleep(5)
    assert (await agent.cat(H), world.recovered()) == (b"- 10\n- 11\n", [])


async def test_a_second_reader_waits_until_it_is_stored(world, nursery):
    one, other = await two_agents(world)
    await one.save(H, b"- a\n")
    nursery.start_soon(one.cat, H)
    await trio.sleep(0.001)
    await other.open(H, READ)
    assert list(world.files.all().values()) == [b"- a\n"]
