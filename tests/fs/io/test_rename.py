import errno

import trio

from agent_memory_fuse.model.items import Dialect
from tests.fs.kernel import APPEND, OVERWRITE
from tests.fs.world import LONGER_THAN_ANY_TTL, fails_with
from tests.support import faults


async def test_to_a_free_name_keeps_identity_inode_and_handles(world):
    world.files.put("/a.md", "1")
    k = await world.mount()
    before = await k.stat("/a.md")
    handle = await k.open("/a.md", APPEND)
    await k.rename("/a.md", "/b.md")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    after = await k.stat("/b.md")
    assert (after.inode, after.mtime_ns) == (before.inode, before.mtime_ns)
    await k.write(handle, b"2")
    await k.close(handle)
    assert world.files.contents("/b.md") == [b"1", b"1", b"12"]


async def test_a_handle_on_an_older_version_follows_the_file_too(world):
    world.files.put("/a.md", "1")
    k = await world.mount()
    handle = await k.open("/a.md", APPEND)
    world.files.put("/a.md", "2")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    await k.rename("/a.md", "/b.md")
    await k.write(handle, b"3")
    await k.close(handle)
    assert world.files.all() == {"/b.md": b"23"}


async def test_onto_a_file_is_a_save_of_the_target(world):
    world.files.put_all({"/a.md": "source", "/b.md": "target"})
    k = await world.mount()
    await k.rename("/a.md", "/b.md")
    assert world.files.contents("/b.md") == [b"target", b"source"]
    assert await k.ls() == ["b.md"]


async def test_a_source_changed_in_mid_rename_is_not_lost(world):
    world.files.put_all({"/a.md": "source", "/b.md": "target"})
    k = await world.mount()
    world.service.inject(faults.before(lambda: world.files.put("/a.md", "newer")), "DeleteItem")
    await k.rename("/a.md", "/b.md")
    assert world.files.all() == {"/b.md": b"newer"}
    assert await k.cat("/b.md") == b"newer"


async def test_two_renames_that_cross_leave_the_text_in_recovery(world):
    world.files.put_all({"/a.md": "source", "/b.md": "target"})
    k = await world.mount()
    world.service.inject(faults.before(lambda: world.files.delete("/b.md")), "DeleteItem")
    await k.rename("/a.md", "/b.md")
    assert await k.ls() == []
    assert world.recovered() == [("/b.md", b"source")]


async def test_rename_and_unlink_retry_on_the_newest_version(world):
    world.files.put_all({"/a.md": "1", "/c.md": "1"})
    k = await world.mount()
    world.files.put_all({"/a.md": "2", "/c.md": "2"})
    await k.rename("/a.md", "/b.md")
    await k.unlink("/c.md")
    assert world.files.all() == await k.grep() == {"/b.md": b"2"}


async def test_a_target_that_appeared_meanwhile_is_replaced_unless_that_is_forbidden(world):
    world.files.put("/a.md", "ours")
    k = await world.mount()
    world.files.put_all({"/b.md": "theirs", "/c.md": "theirs"})
    with fails_with(errno.EEXIST):
        await k.rename("/a.md", "/b.md", replace=False)
    await k.rename("/a.md", "/c.md")
    assert world.files.contents("/c.md") == [b"theirs", b"ours"]


async def test_a_folder_moves_with_its_inodes_side_files_and_empty_folders(world):
    world.files.put_all({"/d/a.md": "a", "/d/s/b.md": "b"})
    k = await world.mount()
    await k.mkdir("/d/empty")
    await k.save("/d/a.md.lock", b"")
    inode = (await k.stat("/d/s")).inode
    world.files.put("/d/s/late.md", "c")
    await k.rename("/d", "/e")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert world.files.all() == {"/e/a.md": b"a", "/e/s/b.md": b"b", "/e/s/late.md": b"c"}
    assert (await k.ls(), await k.ls("/e")) == (["e"], ["a.md", "a.md.lock", "empty", "s"])
    assert (await k.stat("/e/s")).inode == inode


async def test_a_folder_rename_that_fails_leaves_each_file_at_one_name(world, caplog):
    world.files.put_all({f"/d/{name}.md": name for name in "abc"})
    k = await world.mount()
    await k.grep()
    world.service.inject(faults.refuse(403, "OTSAuthFailed"), "UpdateItem", skip=1, times=None)
    with fails_with(errno.EACCES):
        await k.rename("/d", "/e")
    with fails_with(errno.ENOENT):
        await k.stat("/d/c.md")
    assert (
        await k.grep() == world.files.all() == {"/d/a.md": b"a", "/d/b.md": b"b", "/e/c.md": b"c"}
    )
    assert "Moved: ['/e/c.md']" in caplog.text


async def test_a_folder_rename_to_too_long_a_path_moves_nothing(world):
    world.files.put_all({"/d/z.md": "", f"/d/{'n' * 600}.md": ""})
    k = await world.mount()
    with fails_with(errno.ENAMETOOLONG):
        await k.rename("/d", "/" + "e" * 600)
    assert world.service.count("UpdateItem") == 0


async def test_a_folder_that_someone_else_has_filled_is_not_empty(world):
    k = await world.mount()
    await k.mkdir("/d")
    world.files.put("/d/a.md", "")
    await trio.sleep(1)
    with fails_with(errno.ENOTEMPTY):
        await k.rmdir("/d")


async def test_other_names_get_the_suffix_only_where_the_service_wants_it(world, dialect):
    k = await world.mount()
    await k.save("/state.json", b"{}")
    await k.save("/a.md", b"x")
    await k.rename("/a.md", "/run.py")
    suffix = ".amf.md" if dialect is Dialect.CURRENT else ""
    assert set(world.files.all()) == {f"/state.json{suffix}", f"/run.py{suffix}"}
    assert sum(request.status != 200 for request in world.service.log) == bool(suffix)
    assert await (await world.mount()).grep() == {"/state.json": b"{}", "/run.py": b"x"}


async def test_where_both_forms_exist_each_shows_under_its_stored_name(world):
    both = {"/x.json": b"plain", "/x.json.amf.md": b"suffixed", "/a.md.amf.md": b"not ours"}
    world.files.put_all(both | {"/y.json.amf.md": "y"})
    k = await world.mount()
    assert await k.grep() == both | {"/y.json": b"y"}
    with fails_with(errno.ENOENT):
        await k.stat("/y.json.amf.md")


async def test_reserved_names(world, caplog):
    world.files.put("/a.md", "")
    k = await world.mount()
    for call in (k.open("/x.amf.md", OVERWRITE), k.rename("/a.md", "/x.amf.md")):
        with fails_with(errno.EINVAL):
            await call
    with fails_with(errno.EPERM):
        await k.mkdir("/.git")
    assert "--git-dir" in caplog.text
