import errno
from contextlib import nullcontext

import pytest
import trio

from tests.fs.world import fails_with


async def overwrite(k):
    await k.save("/a.md", b"ours")


async def through_temporary(k):
    await k.save("/a.md.tmp", b"ours")
    await k.rename("/a.md.tmp", "/a.md")


async def move_other(k):
    await k.rename("/other.md", "/a.md")


async def truncate(k):
    await k.truncate("/a.md", 2)


@pytest.fixture
async def k(world):
    """Has read a file that someone else then changed."""
    world.files.put_all({"/a.md": "read", "/other.md": "ours"})
    kernel = await world.mount()
    await kernel.cat("/a.md")
    world.files.put("/a.md", "theirs")
    return kernel


@pytest.mark.parametrize("replace", [overwrite, through_temporary, move_other, truncate])
async def test_replacing_is_refused_until_the_file_is_read_again(world, k, replace):
    for _ in range(2):
        with fails_with(errno.ESTALE):
            await replace(k)
    assert await k.cat("/a.md") == b"theirs"
    await replace(k)
    assert world.files.get("/a.md") in (b"ours", b"th")


@pytest.mark.parametrize("flag", [{}, {"read_guard": 600}], ids=["by default", "if told to"])
async def test_a_read_expires_only_if_told_to(world, flag):
    world.files.put("/a.md", "read")
    k = await world.mount(**flag)
    await k.cat("/a.md")
    world.files.put("/a.md", "theirs")
    await trio.sleep(601)
    with nullcontext() if flag else fails_with(errno.ESTALE):
        await overwrite(k)
    assert world.files.get("/a.md") == (b"ours" if flag else b"theirs")


async def test_an_append_goes_through_but_does_not_lift_the_guard(world, k):
    await k.append("/a.md", b"+")
    assert world.files.get("/a.md") == b"theirs+"
    with fails_with(errno.ESTALE):
        await overwrite(k)


async def test_unlink_is_refused_until_the_file_is_read_again(world, k):
    with fails_with(errno.ESTALE):
        await k.unlink("/a.md")
    assert await k.cat("/a.md") == b"theirs"
    await k.unlink("/a.md")
    assert world.files.get("/a.md") is None


async def test_the_guard_follows_a_rename(k):
    await k.rename("/a.md", "/b.md")
    with fails_with(errno.ESTALE):
        await k.save("/b.md", b"ours")


async def test_an_editor_is_refused_before_it_moves_the_file_aside(world, k):
    with fails_with(errno.ESTALE):
        await k.rename("/a.md", "/a.md~")
    await trio.sleep(3)
    assert world.files.contents("/a.md") == [b"read", b"theirs"]


async def test_our_own_saves_carry_the_guard_forward(world, k):
    await trio.sleep(1)
    await k.cat("/a.md")
    await k.append("/a.md", b"+")
    await overwrite(k)
    world.files.put("/a.md", "theirs again")
    with fails_with(errno.ESTALE):
        await overwrite(k)


async def test_zero_turns_the_guard_off(world):
    world.files.put("/a.md", "read")
    k = await world.mount(read_guard=0)
    await k.cat("/a.md")
    world.files.put("/a.md", "theirs")
    await through_temporary(k)
    assert world.files.get("/a.md") == b"ours"


async def test_a_commands_edit_counts_as_someone_elses(k):
    await k.cat("/a.md")
    await k.memory.fresh.current("/a.md")
    await k.put_by_command("/a.md", b"restored")
    assert (await k.stat("/a.md")).size == len(b"restored")
    with fails_with(errno.ESTALE):
        await overwrite(k)
