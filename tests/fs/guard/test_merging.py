"""Whose read is the base of a save, and what --merge makes of a base that is out of date."""

import errno
import logging
import os
import random

import pytest
import trio

from agent_memory_fuse.model.errors import PosixError
from tests.fs.kernel import APPEND, OVERWRITE
from tests.fs.world import fails_with
from tests.support import faults

M = "/M.md"


async def in_place(k, text, path=M):
    await k.save(path, text)


async def by_rename(k, text, path=M):
    side = f"{path}.{k.pid}.tmp"
    await k.save(side, text)
    try:
        await k.rename(side, path)
    except OSError:
        await k.unlink(side)
        raise


both_ways = pytest.mark.parametrize("save", [in_place, by_rename])


async def agents(world, count, **settings):
    """Processes on one mount, which have each read the file."""
    world.files.put(M, "- a\n")
    k = await world.mount(**settings)
    found = [k.called_by(world.process(pid)) for pid in range(10, 10 + count)]
    for agent in found:
        await agent.cat(M)
    return found


@both_ways
async def test_someone_elses_grep_does_not_lift_the_guard(world, save):
    agent, grep = await agents(world, 2)
    world.files.put(M, "- a\n- theirs\n")
    await trio.sleep(2)
    await grep.grep()
    with fails_with(errno.ESTALE):
        await save(agent, b"- a\n- mine\n")

    await agent.called_by(world.process(20, parent=10)).cat(M)
    world.end_process(20)
    await save(agent, b"- a\n- theirs\n- mine\n")
    assert world.files.get(M) == b"- a\n- theirs\n- mine\n"


async def test_a_process_is_all_of_its_threads(world):
    agent, grep = await agents(world, 2)
    world.files.put(M, "- a\n- theirs\n")
    await trio.sleep(2)
    await grep.cat(M)
    with fails_with(errno.ESTALE):
        await agent.called_by(world.process(30, thread_of=10)).save(M, b"- mine\n")


@pytest.mark.parametrize("merge", [False, True])
async def test_a_program_can_undo_what_its_own_sed_did(world, merge):
    [agent] = await agents(world, 1, merge=merge)
    sed = agent.called_by(world.process(20, parent=10))
    await by_rename(sed, await sed.cat(M) + b"- sed\n")
    world.end_process(20)
    await agent.save(M, b"- a\n")
    assert world.files.get(M) == b"- a\n"


async def test_equal_bytes_do_not_show_that_the_newest_version_was_read(world):
    world.files.put(M, "5")
    one, two = await world.mount(), await world.mount()
    for k in (one, two):
        await k.cat(M)
    await by_rename(one, b"6")
    with fails_with(errno.ESTALE):
        await by_rename(two, b"6")


@both_ways
async def test_a_save_merges_with_another_clients_as_one_version(world, save, caplog):
    caplog.set_level(logging.INFO)
    [agent] = await agents(world, 1, merge=True)
    world.files.put(M, "- a\n- theirs\n")
    await save(agent, b"- a\n- mine\n")
    assert world.files.contents(M)[2:] == [b"- a\n- theirs\n- mine\n"]
    await save(agent, b"- a\n- mine\n- more\n")  # with no read in between
    assert await agent.cat(M) == b"- a\n- theirs\n- mine\n- more\n"
    assert (agent.fs.status().merges, agent.fs.status().merge_conflicts) == (2, 0)
    assert "merged the save of '/M.md'" in caplog.text
    assert "mine" not in caplog.text


@both_ways
async def test_processes_on_one_mount_merge(world, save):
    for agent in await agents(world, 3, merge=True):
        await save(agent, b"- a\n- %d\n" % agent.pid)
    assert world.files.get(M) == b"- a\n- 10\n- 11\n- 12\n"


@both_ways
async def test_a_true_conflict_is_refused_and_kept(world, save):
    [agent] = await agents(world, 1, merge=True)
    world.files.put(M, "- b\n")
    with fails_with(errno.ESTALE):
        await save(agent, b"- c\n")
    assert await agent.cat(M) == world.files.get(M) == b"- b\n"
    assert world.recovered() == [(M, b"- c\n")]
    assert (agent.fs.status().merges, agent.fs.status().merge_conflicts) == (0, 1)


@both_ways
async def test_a_merge_past_the_size_limit_is_refused_and_kept(world, save):
    [agent] = await agents(world, 1, merge=True, max_file_size=16)
    world.files.put(M, "- a\n- theirs\n")
    with fails_with(errno.EFBIG):
        await save(agent, b"- a\n- mine\n")
    assert await agent.cat(M) == world.files.get(M) == b"- a\n- theirs\n"
    assert world.recovered() == [(M, b"- a\n- mine\n")]


@both_ways
async def test_other_kinds_of_file_do_not_merge(world, save):
    [agent, other] = await agents(world, 2, merge=True)
    await agent.save("/a.json", b"1\n")
    for k in (agent, other):
        await k.cat("/a.json")
    await save(other, b"1\n2\n", "/a.json")
    with fails_with(errno.ESTALE):
        await save(agent, b"0\n1\n", "/a.json")


@both_ways
async def test_a_lost_reply_never_applies_a_merge_twice(world, save):
    [agent] = await agents(world, 1, merge=True)
    world.files.put(M, "- a\n- theirs\n")
    await trio.sleep(2)
    await agent.stat(M)
    tidy = faults.after(lambda: world.files.put(M, "- a\n- theirs\n"), faults.drop(applied=True))
    world.service.inject(tidy, "UpdateItem")
    await save(agent, b"- a\n- mine\n")
    assert world.files.contents(M)[2:] == [b"- a\n- theirs\n- mine\n", b"- a\n- theirs\n"]


async def test_a_base_that_has_left_the_cache_comes_from_history(world):
    [agent] = await agents(world, 1, merge=True, cache_size=0)
    world.files.put(M, "- a\n- theirs\n")
    await trio.sleep(60)
    await agent.save(M, b"- a\n- mine\n")
    assert world.files.get(M) == b"- a\n- theirs\n- mine\n"


async def test_a_shell_that_has_not_read_is_refused_at_open(world):
    [cat] = await agents(world, 1, merge=True)
    world.files.put(M, "- a\n- theirs\n")
    with fails_with(errno.ESTALE):
        await cat.called_by(world.process(20, parent=cat.pid)).open(M, OVERWRITE)


async def test_a_reader_never_sees_half_a_save(world):
    writer, reader = await agents(world, 2, merge=True)
    handle = await writer.open(M, OVERWRITE)
    await writer.write(handle, b"- ")
    assert (await reader.stat(M)).size == 4
    assert await reader.cat(M) == b"- a\n"


@both_ways
@pytest.mark.parametrize("mounts", [1, 4])
async def test_four_agents_keep_all_their_bullets_while_requests_fail(world, save, mounts):
    world.files.put(M, "# Notes\n\n- first\n")
    kernels = [await world.mount(merge=True) for _ in range(mounts)]
    rng = random.Random(1)
    spoilers = [
        fault(applied=applied)
        for fault in (faults.drop, faults.server_error)
        for applied in (True, False)
    ]
    world.service.choose(lambda _: rng.choice(spoilers) if rng.random() < 0.1 else None)

    async def add_bullets(k):
        for number in range(25):
            text = await k.cat(M)
            await trio.sleep(rng.uniform(0, 0.05))
            await save(k, text + b"- %d.%d\n" % (k.pid, number))

    async with trio.open_nursery() as nursery:
        for pid in range(10, 14):
            nursery.start_soon(add_bullets, kernels[pid % mounts].called_by(world.process(pid)))
    bullets = [f"- {pid}.{number}" for pid in range(10, 14) for number in range(25)]
    assert sorted(world.files.get(M).decode().splitlines()[3:]) == sorted(bullets)
    assert world.recovered() == []


async def test_appends_that_are_stored_together_are_not_taken_for_one_writers(world):
    editor, other = await agents(world, 2, merge=True)
    handles = [await agent.open(M, APPEND) for agent in (editor, other)]
    await editor.write(handles[0], b"- b\n")
    await other.write(handles[1], b"- theirs\n")
    for handle in handles:
        await editor.close(handle)
    await editor.save(M, b"- mine\n- a\n- b\n")
    assert world.files.get(M) == b"- mine\n- a\n- b\n- theirs\n"


async def test_no_reader_gets_a_writers_own_text_once_it_has_been_merged(world):
    first, second, reader = await agents(world, 3, merge=True)
    world.files.put(M, "- theirs\n- a\n")
    handles = [await agent.open(M, OVERWRITE) for agent in (first, second)]
    assert await reader.cat(M) == b"- theirs\n- a\n"
    reading = await reader.open(M, os.O_RDONLY)
    world.files.put(M, "- more\n- theirs\n- a\n")
    await first.write(handles[0], b"- a\n- mine\n")
    await first.flush(handles[0])
    assert reader.read(reading) == world.files.get(M) == b"- more\n- theirs\n- a\n- mine\n"


async def test_a_look_in_vain_is_a_base_until_the_next_read(world):
    [agent] = await agents(world, 1)
    with fails_with(errno.ENOENT):
        await agent.stat("/new.md")
    world.files.put("/new.md", "theirs")
    await trio.sleep(2)
    for _ in range(2):
        with fails_with(errno.ESTALE):
            await agent.save("/new.md", b"mine")
        await trio.sleep(2)
    await agent.cat("/new.md")
    await agent.save("/new.md", b"mine")
    assert world.files.get("/new.md") == b"mine"


async def test_a_side_file_that_has_been_replaced_never_opens_as_empty(world):
    k = await world.mount()
    await k.save("/.notes", b"old")
    old = (await k.stat("/.notes")).inode
    await k.save("/new.tmp", b"new")
    await k.rename("/new.tmp", "/.notes")
    with pytest.raises(PosixError, match="Stale"):
        await k.fs.open(old, os.O_RDONLY)


async def test_a_rewrite_bypasses_the_pages_that_another_writer_could_cut(world):
    [agent] = await agents(world, 1)
    inode = (await agent.stat(M)).inode
    assert not (await agent.fs.open(inode, os.O_RDWR)).is_direct
    assert (await agent.fs.open(inode, OVERWRITE)).is_direct


async def test_an_append_that_was_replaced_does_not_follow_a_slower_rewrite(world):
    world.files.put(M, "old\n")
    k = await world.mount()
    slow, other = (k.called_by(world.process(pid)) for pid in (10, 11))
    handle = await slow.open(M, OVERWRITE)
    await slow.write(handle, b"slow\n")
    await other.append(M, b"appended\n")
    await by_rename(other, b"replaced\n")
    await slow.close(handle)
    assert world.files.get(M) == b"slow\n"


async def test_a_writer_that_cannot_be_told_apart_is_not_given_a_file_with_no_name(world):
    k = await world.mount()
    await k.save(M, b"old")
    inode = (await k.stat(M)).inode
    await k.open(M, os.O_RDONLY)
    await k.unlink(M)
    await trio.sleep(2)
    for _ in range(2):  # the second looks like a reopening through /proc
        with pytest.raises(PosixError, match="Stale"):
            await k.fs.open(inode, OVERWRITE, caller=0)
