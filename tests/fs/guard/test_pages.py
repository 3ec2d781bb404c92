"""A reader is taken to have seen only what it was given, whatever the kernel asked us for."""

import errno
import os

import pytest
import trio

from tests.fs.guard.test_merging import M
from tests.fs.kernel import APPEND, OVERWRITE, READ, UPDATE
from tests.fs.world import fails_with

PAGE = 4096


async def two_agents(world, **settings):
    world.files.put(M, "- a\n")
    k = await world.mount(**settings)
    return (k.called_by(world.process(pid)) for pid in (10, 11))


async def assert_is_refused(world, agent, handle):
    await agent.close(handle)
    stored = world.files.get(M)
    with fails_with(errno.ESTALE):
        await agent.save(M, b"- mine\n")
    assert world.files.get(M) == stored


async def assert_saves_only_if(has_seen_it, world, agent, handle):
    if has_seen_it:
        await agent.save(M, b"- mine\n")
        assert world.files.get(M) == b"- mine\n"
    else:
        await assert_is_refused(world, agent, handle)


@pytest.mark.parametrize("reads_to_the_end", [False, True])
async def test_one_that_reads_on_has_seen_as_much_as_it_asked_for(world, reads_to_the_end):
    reader, other = await two_agents(world)
    save = await other.open(M, OVERWRITE)
    await other.write(save, b"- a\n- b\n")
    handle = await reader.open(M, READ)
    assert reader.fs.read(handle, 0, (await reader.stat(M)).size) == b"- a\n"
    await other.close(save)
    await other.append(M, b"- c\n")
    assert reader.fs.read(handle, 4, 4) == b"- b\n"
    if reads_to_the_end:
        assert reader.fs.read(handle, 8, 4) == b"- c\n"
    await assert_saves_only_if(reads_to_the_end, world, reader, handle)


async def test_one_that_opens_during_an_append_does_not_go_by_the_kernels_size(world):
    reader, other = await two_agents(world)
    log = await other.open(M, APPEND)
    await other.write(log, b"- b\n")
    assert reader.fs._tree.handles[await reader.open(M, READ)].snapshot
    await trio.sleep(3)
    later = reader.called_by(world.process(12))
    assert not reader.fs._tree.handles[await later.open(M, READ)].snapshot


@pytest.mark.parametrize("theirs", [b"- b\n- a\n", b"- a\n- b\n"])
async def test_an_editor_has_not_started_over_if_the_kernel_asks_twice(world, theirs):
    editor, other = await two_agents(world)
    handle = await editor.open(M, UPDATE)
    world.show_descriptor(editor.pid, (await editor.stat(M)).inode)
    await other.save(M, theirs)
    for _ in range(2):
        editor.fs.read(handle, 0, PAGE)
    await assert_is_refused(world, editor, handle)


@pytest.mark.parametrize("is_on_the_file", [False, True])
async def test_a_lock_with_no_holder_counts_only_if_it_is_on_the_file(world, is_on_the_file):
    editor, other = await two_agents(world)
    handle = await editor.open(M, UPDATE)
    await other.append(M, b"- b\n")
    world.show_lock(-1, (await editor.stat(M)).inode if is_on_the_file else 77)
    editor.fs.read(handle, 0, PAGE)
    await assert_saves_only_if(is_on_the_file, world, editor, handle)


@pytest.mark.parametrize("has_returned", [False, True])
async def test_nor_has_it_if_an_append_comes_between_the_two(world, has_returned):
    editor, other = await two_agents(world)
    handle, inode = await editor.open(M, UPDATE), (await editor.stat(M)).inode
    editor.fs.read(handle, 0, PAGE)
    world.show_descriptor(editor.pid, inode, offset=4 if has_returned else 0)
    await other.append(M, b"- b\n")
    world.show_descriptor(editor.pid, inode)
    editor.fs.read(handle, 0, PAGE)
    await assert_saves_only_if(has_returned, world, editor, handle)


@pytest.mark.parametrize("access", [READ, UPDATE])
@pytest.mark.parametrize("has_read", [False, True])
async def test_a_truncation_may_have_cut_its_read_though_the_text_only_grew(
    world, access, has_read
):
    reader, other = await two_agents(world, merge=True)
    handle = await reader.open(M, access)
    if has_read:
        reader.fs.read(handle, 0, PAGE)
    await other.save(M, b"- a\n- b\n")
    reader.fs.read(handle, 0, PAGE)
    await assert_is_refused(world, reader, handle)


@pytest.mark.parametrize("is_locked", [False, True])
async def test_one_that_stops_at_the_size_of_anothers_draft_has_seen_only_so_much(world, is_locked):
    reader, other = await two_agents(world)
    save = await other.open(M, OVERWRITE)
    await other.write(save, b"-")
    handle = await reader.open(M, READ)
    await reader.stat(M)
    await other.write(save, b" a\n- b\n", 1)
    await other.close(save)
    world.show_lock(reader.pid if is_locked else other.pid, (await reader.stat(M)).inode)
    assert reader.fs.read(handle, 0, 2) == b"- "
    await assert_saves_only_if(is_locked, world, reader, handle)


async def test_a_read_of_a_deleted_file_outranks_what_its_parent_has_seen(world):
    world.files.put(M, "- a\n")
    k, parent = await world.mount(), world.process(2)
    reader, other = (k.called_by(world.process(pid, parent=parent)) for pid in (10, 11))
    await k.called_by(world.process(12)).open(M, UPDATE)  # so that an open alone is no read
    handle = await reader.open(M, READ)
    await other.cat(M)
    await other.unlink(M)
    await other.save(M, b"- theirs\n")
    world.end_process(other.pid)
    assert reader.read(handle) == b"- a\n"
    await assert_is_refused(world, reader, handle)


@pytest.mark.parametrize("is_shared", [False, True])
async def test_only_a_lock_that_an_editor_has_handed_on_stores_its_text(world, is_shared):
    reader, editor = await two_agents(world)
    await editor.write(await editor.open(M, UPDATE), b"- b\n")
    world.show_descriptor(editor.pid, 77 if is_shared else 78)
    world.show_lock(reader.pid, 77)
    await reader.cat(M)
    assert world.files.get(M) == (b"- b\n" if is_shared else b"- a\n")


@pytest.mark.parametrize("newest", [b"- b\n", b"- b"], ids=["as Node asks", "as Python asks"])
async def test_an_older_size_gives_no_older_text_where_the_newest_will_do(world, newest):
    reader, editor = await two_agents(world)
    edit = await editor.open(M, UPDATE)
    handle = await reader.open(M, READ)
    await editor.ftruncate(edit, 0)
    await editor.write(edit, newest)
    await editor.close(edit)
    assert reader.fs.read(handle, 0, 4) == newest


async def test_the_next_holder_of_a_lock_may_save_though_the_text_has_shrunk(world):
    reader, editor = await two_agents(world)
    handle, edit = await reader.open(M, UPDATE), await editor.open(M, UPDATE)
    await editor.ftruncate(edit, 0)
    await editor.write(edit, b"b\n")
    world.show_lock(reader.pid, (await editor.stat(M)).inode)
    assert (await reader.stat(M)).size == 2
    await reader.fs.wait_to_read(handle, 0)
    assert reader.read(handle) == b"b\n"
    await reader.write(handle, b"c\n")
    await reader.close(handle)
    assert world.files.get(M) == b"c\n"


async def test_a_parent_that_holds_no_lock_goes_by_its_own_open(world):
    parent, _ = await two_agents(world)
    handle = await parent.open(M, READ)  # and it reads what the kernel has cached
    await trio.sleep(0.01)
    worker = parent.called_by(world.process(12, parent=parent.pid))
    await worker.cat(M)
    await parent.close(handle)
    handle = await parent.open(M, os.O_WRONLY)
    await trio.sleep(0.01)
    await worker.save(M, b"- a\n- b\n")
    await assert_is_refused(world, parent, handle)
