import errno

import pytest
import trio

from agent_memory_fuse.fs.io import limits
from agent_memory_fuse.model import names, paths
from tests.fs.kernel import CREATE, OVERWRITE
from tests.fs.world import fails_with


def shown(world):
    return {paths.without_suffix(path): data for path, data in world.files.all().items()}


@pytest.mark.parametrize(
    "name",
    [".a.md.swp", "a.md~", "a.md.gawk.X", "a.md.1f.tmp", "x.tmp.12", "a.md.lock", ".gitignore"],
)
def test_temporary_names(name):
    assert names.is_temporary(f"/d/{name}")


@pytest.mark.parametrize("name", ["a.md", ".a.md", "a.tmp.md", "state.json", "LICENSE", "a~\n"])
def test_lasting_names(name):
    assert not names.is_temporary(f"/.d.tmp/{name}")


def test_a_name_without_a_dot_is_temporary_only_with_o_excl():
    assert names.is_temporary("/d.d/sedAb12Cd", exclusive=True)
    assert not names.is_temporary("/run.py", exclusive=True)


async def test_write_then_rename_is_one_version_of_the_same_item(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    await k.save("/sedAb12Cd", b"new", CREATE)
    inode = (await k.stat("/sedAb12Cd")).inode
    await k.rename("/sedAb12Cd", "/a.md")
    await trio.sleep(3)
    assert world.files.contents("/a.md") == [b"old", b"new"]
    assert len(world.files.history()) == 2
    assert (await k.stat("/a.md")).inode == inode


@pytest.mark.parametrize(("content", "error"), [(b"\xff", errno.EILSEQ), (b"x" * 11, errno.EFBIG)])
async def test_a_side_file_takes_any_bytes_until_it_is_renamed(world, content, error):
    k = await world.mount(max_file_size=10)
    await k.save("/a.md.tmp", content)
    with fails_with(error):
        await k.rename("/a.md.tmp", "/a.md")
    assert (await k.ls(), world.recovered()) == (["a.md.tmp"], [("/a.md", content)])


async def test_side_files_are_limited_each_and_together(world):
    k = await world.mount()
    for number in range(4):
        handle = await k.open(f"/{number}.tmp", OVERWRITE)
        await k.ftruncate(handle, limits.SIDE_FILE_LIMIT)
    with fails_with(errno.EFBIG):
        await k.write(handle, b"x", limits.SIDE_FILE_LIMIT)
    with fails_with(errno.ENOSPC):
        await k.save("/more.tmp", b"x")


async def test_one_that_stays_is_stored_even_while_open_and_is_ordinary_from_then_on(world):
    k = await world.mount()
    handle = await k.open("/.gitignore", OVERWRITE)
    await k.write(handle, b"one")
    await k.fsync(handle)
    await trio.sleep(1.9)
    assert shown(world) == {}
    await trio.sleep(0.3)
    assert shown(world) == {"/.gitignore": b"one"}
    await k.write(handle, b"two")
    await k.close(handle)
    assert shown(world) == {"/.gitignore": b"two"}


async def test_one_that_stays_through_an_outage_is_stored_afterwards(world):
    k = await world.mount()
    await k.save("/.gitignore", b"text")
    with world.service.down():
        await trio.sleep(10)
    assert world.recovered() == [("/.gitignore", b"text")]
    await trio.sleep(20)
    assert (shown(world), world.recovered()) == ({"/.gitignore": b"text"}, [])


async def test_one_whose_name_was_taken_gives_way(world):
    k = await world.mount()
    await k.save("/.gitignore", b"ours")
    await (other := await world.mount()).save("/x.md", b"theirs")
    await other.put_by_command("/.gitignore", b"theirs")
    await trio.sleep(3)
    assert await k.cat("/.gitignore") == b"theirs"
    assert world.recovered() == [("/.gitignore", b"ours")]


async def test_at_unmount_text_is_stored_binary_recovered_and_locks_dropped(world):
    k = await world.mount()
    await k.save("/.binary", b"\xff")
    await trio.sleep(3)
    assert k.fs.status().unstorable_files == ["/.binary"]
    for path in ("/a.md.lock", "/.a.md.swp", "/.gitkeep"):
        await k.save(path, b"x")
    await k.fs.settle(unmounted=True)
    assert k.fs.rescue() == 1
    assert (shown(world), world.recovered()) == ({"/.gitkeep": b"x"}, [("/.binary", b"\xff")])


async def test_link_saves_a_side_file_as_an_independent_file(world):
    world.files.put("/taken.md", "")
    k = await world.mount()
    await k.save("/a.tmp", b"text")
    await k.link("/a.tmp", "/a.md")
    await k.save("/a.tmp", b"changed")
    assert await k.cat("/a.md") == world.files.get("/a.md") == b"text"
    with fails_with(errno.EPERM):
        await k.link("/a.md", "/b.md")
    world.files.put("/late.md", "theirs")
    for taken in ("/taken.md", "/late.md"):
        with fails_with(errno.EEXIST):
            await k.link("/a.tmp", taken)


async def test_move_aside_write_anew_and_delete_is_one_update(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    await k.rename("/a.md", "/a.md~")
    assert (await k.ls(), await k.cat("/a.md~")) == (["a.md~"], b"old")
    await k.save("/a.md", b"new")
    await k.unlink("/a.md~")
    await trio.sleep(3)
    assert world.files.contents("/a.md") == [b"old", b"new"]
    assert len(world.files.history()) == 2


async def test_a_file_left_aside_is_renamed_and_keeps_its_history(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    await k.rename("/a.md", "/a.md.bak")
    await k.append("/a.md.bak", b"+")
    await trio.sleep(3)
    assert shown(world) == {"/a.md.bak": b"old+"}
    assert len({version.item_id for version in world.files.history()}) == 1


async def test_repeated_saves_with_a_backup_keep_the_files_identity(world):
    world.files.put("/a.md", "0")
    k = await world.mount()
    for content in (b"1", b"2"):
        await k.save("/sedX", content, CREATE)
        await k.rename("/a.md", "/a.md.bak")
        await k.rename("/sedX", "/a.md")
        await trio.sleep(3)
    assert shown(world) == {"/a.md": b"2", "/a.md.bak": b"1"}
    assert world.files.contents("/a.md") == [b"0", b"1", b"2"]


async def test_a_file_moved_aside_and_on_is_renamed(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    await k.rename("/a.md", "/a.md~")
    await k.rename("/a.md~", "/b.md")
    assert shown(world) == {"/b.md": b"old"}
    assert len({version.item_id for version in world.files.history()}) == 1
