"""The base of a save, where reading and writing aren't one process's read and overwrite."""

import errno
import itertools
import os

import pytest
import trio

from tests.fs.guard.test_merging import M, agents, both_ways, by_rename
from tests.fs.kernel import APPEND, OVERWRITE, READ, UPDATE
from tests.fs.world import fails_with

_pids = itertools.count(100)


async def child_of(world, parent, work):
    pid = world.process(next(_pids), parent=parent.pid)
    try:
        return await work(parent.called_by(pid))
    finally:
        world.end_process(pid)


async def shells(world, **settings):
    """Two, which have each read the file through `cat`."""
    world.files.put(M, "- a\n")
    k, parent = await world.mount(**settings), world.process(2)
    found = [k.called_by(world.process(pid, parent=parent)) for pid in (10, 11)]
    for shell in found:
        await child_of(world, shell, lambda cat: cat.cat(M))
    return found


async def test_a_shells_base_is_what_its_own_cat_read(world):
    one, other = await shells(world)
    world.files.put(M, "- a\n- theirs\n")
    await trio.sleep(2)
    for _ in range(20):
        await child_of(world, other, lambda grep: grep.grep())
    with fails_with(errno.ESTALE):
        await one.save(M, b"- a\n- mine\n")
    await other.save(M, b"- a\n- theirs\n- other\n")
    assert len(one.fs._guard._records[M]) < 8


async def test_shells_that_save_with_mv_merge(world):
    for shell in await shells(world, merge=True):
        text = b"- a\n- %d\n" % shell.pid
        await child_of(world, shell, lambda mv, text=text: by_rename(mv, text))
    assert world.files.get(M) == b"- a\n- 10\n- 11\n"


async def test_a_shell_is_refused_after_anothers_save_but_not_after_its_own(world):
    one, other = await shells(world, merge=True)
    await one.append(M, b"- one\n")
    await one.save(M, b"- one again\n")
    with fails_with(errno.ESTALE):
        await other.save(M, b"- other\n")


async def test_a_save_on_a_relatives_read_leaves_the_relatives_base_alone(world):
    world.files.put(M, "- a\n")
    k, parent = await world.mount(merge=True), world.process(2)
    agent, logger = (k.called_by(world.process(pid, parent=parent)) for pid in (10, 11))
    await agent.cat(M)
    await logger.append(M, b"- logged\n")
    await agent.save(M, b"- a\n- mine\n")
    assert world.files.get(M) == b"- a\n- logged\n- mine\n"


async def test_only_its_own_family_lifts_a_refusal(world):
    agent, other = await agents(world, 2)
    for text in "- b\n", "- b\n- theirs\n":
        world.files.put(M, text)
        await trio.sleep(2)
        await child_of(world, agent, lambda cat: cat.cat(M))
        for _ in range(2):
            with fails_with(errno.ESTALE):
                await agent.save(M, b"- mine\n")
            await other.cat(M)
        await child_of(world, agent, lambda cat: cat.cat(M))
        await agent.cat(M)
    await agent.save(M, b"- mine\n")


@both_ways
async def test_agents_that_found_no_file_begin_it_together(world, save):
    k = await world.mount(merge=True)
    both = [k.called_by(world.process(pid)) for pid in (10, 11)]
    for agent in both:
        with fails_with(errno.ENOENT):
            await agent.cat(M)
    for agent in both:
        await save(agent, b"- %d\n" % agent.pid)
    assert world.files.get(M) == b"- 10\n- 11\n"


@both_ways
@pytest.mark.parametrize("was_there", [False, True])
async def test_creating_a_file_starts_no_base(world, save, was_there):
    shell = (await world.mount(merge=True)).called_by(world.process(10))
    if was_there:
        await save(shell, b"old\n")
        world.files.delete(M)
        await trio.sleep(2)
    await save(shell, b"first\n")
    world.files.put(M, "theirs\n")
    await save(shell, b"second\n")
    assert world.files.get(M) == b"second\n"


async def rewrite_in_place(k, flags, text):
    handle = await k.open(M, flags)
    try:
        await k.write(handle, text)
        await k.ftruncate(handle, len(text))
    finally:
        await k.close(handle)


@pytest.mark.parametrize("flags", [os.O_WRONLY, UPDATE])
async def test_writing_over_old_text_is_guarded(world, flags):
    [agent] = await agents(world, 1)
    world.files.put(M, "- a\n- t\n")
    with fails_with(errno.ESTALE):
        await rewrite_in_place(agent, flags, b"- a\n- m\n")
    assert world.files.get(M) == b"- a\n- t\n"


@pytest.mark.parametrize("flags", [os.O_WRONLY, UPDATE])
async def test_writing_over_old_text_merges(world, flags):
    [agent] = await agents(world, 1, merge=True)
    world.files.put(M, "- a\n- theirs\n")
    await rewrite_in_place(agent, flags, b"- a\n- mine\n")
    assert world.files.get(M) == b"- a\n- theirs\n- mine\n"


@pytest.mark.parametrize("merge", [False, True])
async def test_a_handle_that_does_read_lifts_the_guard(world, merge):
    [agent] = await agents(world, 1, merge=merge)
    world.files.put(M, "- b\n")
    handle = await agent.open(M, UPDATE)
    await agent.write(handle, agent.read(handle).upper())
    await agent.close(handle)
    assert world.files.get(M) == b"- B\n"


async def test_an_editor_reads_what_the_one_before_it_wrote_and_has_yet_to_close(world):
    first, second = await agents(world, 2, merge=True)
    writing, reading = await first.open(M, UPDATE), await second.open(M, UPDATE)
    await first.write(writing, first.read(writing).upper())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(first.close, writing)
        await second.fs.wait_to_read(reading, 0)
        assert second.read(reading) == b"- A\n"


async def test_a_reader_follows_appends_where_saves_merge(world):
    logger, tail = await agents(world, 2, merge=True)
    following = await tail.open(M, READ)
    assert tail.read(following) == b"- a\n"
    await logger.write(await logger.open(M, APPEND), b"- b\n")
    assert (await tail.stat(M)).size == 8
    assert tail.fs.read(following, 4, 100) == b"- b\n"


@pytest.mark.parametrize("meanwhile", [b"", b"- u\n"])
async def test_a_flush_in_mid_text_does_not_reorder_a_merge(world, meanwhile):
    world.files.put(M, "- a\n- b\n- c\n")
    agent = (await world.mount(merge=True)).called_by(world.process(10))
    await agent.cat(M)
    world.files.put(M, "- a\n- b\n- c\n- t\n")
    handle = await agent.open(M, OVERWRITE)
    await agent.write(handle, b"- a\n")
    await agent.flush(handle)
    if meanwhile:
        world.files.put(M, world.files.get(M) + meanwhile)
    await agent.write(handle, b"- b\n- c\n", 4)
    await agent.close(handle)
    assert world.files.get(M) == b"- a\n- b\n- c\n- t\n" + meanwhile


async def test_the_log_warns_once_of_callers_that_cannot_be_told_apart(world, caplog):
    [agent] = await agents(world, 1, merge=True)
    for _ in range(2):
        await agent.called_by(0).cat(M)
    assert caplog.text.count("PID namespace") == 1


async def test_reading_again_with_cat_lets_a_truncation_by_path_through(world):
    [agent] = await agents(world, 1)
    world.files.put(M, "- theirs\n")
    with fails_with(errno.ESTALE):
        await agent.truncate(M, 0)
    await child_of(world, agent, lambda cat: cat.cat(M))
    await agent.truncate(M, 0)
    assert world.files.get(M) == b""


async def remove_and_create(k):
    text = await k.cat(M)
    await k.unlink(M)
    await k.save(M, text + b"- tool\n")


async def rotate_and_create(k):
    text = await k.cat(M)
    await k.rename(M, "/old.md")
    await k.save(M, text + b"- tool\n")


async def remove_and_move_in(k):
    await k.save("/new.md", await k.cat(M) + b"- tool\n")
    await k.unlink(M)
    await k.rename("/new.md", M)


made_anew = pytest.mark.parametrize(
    "tool", [remove_and_create, rotate_and_create, remove_and_move_in]
)


@made_anew
async def test_making_a_file_anew_lifts_nobody_elses_guard(world, tool):
    agent, other = await agents(world, 2)
    world.files.put(M, "- a\n- theirs\n")
    await trio.sleep(2)
    await tool(other)
    with fails_with(errno.ESTALE):
        await agent.save(M, b"- a\n- mine\n")
    await other.save(M, b"- other\n")


@made_anew
@pytest.mark.parametrize("merge", [False, True])
async def test_a_file_that_ones_child_made_anew_can_be_replaced(world, tool, merge):
    [agent] = await agents(world, 1, merge=merge)
    await child_of(world, agent, tool)
    await agent.save(M, b"- mine\n")
    assert world.files.get(M) == b"- mine\n"


@made_anew
async def test_a_save_merges_with_a_file_that_was_made_anew(world, tool):
    agent, other = await agents(world, 2, merge=True)
    await tool(other)
    await agent.save(M, b"- a\n- mine\n")
    assert world.files.get(M) == b"- a\n- tool\n- mine\n"


async def overlapping_saves(writers):
    handles = [await k.open(M, OVERWRITE) for k in writers]
    for k, handle in zip(writers, handles, strict=True):
        await k.write(handle, b"- a\n- %d\n" % k.pid)
        await k.close(handle)


@pytest.mark.parametrize("merge", [False, True])
async def test_a_shell_is_refused_at_open_while_another_is_saving(world, merge):
    one, other = await shells(world, merge=merge)
    await one.open(M, OVERWRITE)
    with fails_with(errno.ESTALE):
        await other.open(M, OVERWRITE)


async def test_a_grep_does_not_set_writers_that_never_read_against_each_other(world):
    [terminal, _] = await shells(world, merge=True)
    writers = [terminal.called_by(world.process(pid, parent=terminal.pid)) for pid in (20, 21)]
    for k in writers * 2:
        await k.save(M, b"- %d\n" % k.pid)
    await overlapping_saves(writers)
    assert world.files.get(M) == b"- a\n- 21\n"


async def look_in_vain(k):
    with fails_with(errno.ENOENT):
        await k.stat(M)


async def test_a_shell_that_waited_for_a_file_goes_by_what_its_cat_then_read(world):
    shell = (await world.mount(merge=True)).called_by(world.process(10))
    await look_in_vain(shell)
    world.files.put(M, "todo\n")
    await trio.sleep(2)
    await child_of(world, shell, lambda cat: cat.cat(M))
    await shell.save(M, b"done\n")
    assert world.files.get(M) == b"done\n"


@pytest.mark.parametrize("through_cat", [False, True])
async def test_a_shell_that_found_no_file_merges_what_it_saves_with_mv(world, through_cat):
    shell = (await world.mount(merge=True)).called_by(world.process(10))
    await (child_of(world, shell, look_in_vain) if through_cat else look_in_vain(shell))
    world.files.put(M, "- theirs\n")
    await trio.sleep(2)
    await child_of(world, shell, lambda mv: by_rename(mv, b"- mine\n"))
    assert world.files.get(M) == b"- theirs\n- mine\n"


@pytest.mark.parametrize("merge", [False, True])
async def test_opening_a_file_to_lock_it_lifts_no_guard(world, merge):
    shell, _ = await shells(world, merge=merge)
    world.files.put(M, "- a\n- theirs\n")
    await trio.sleep(2)
    await shell.called_by(world.process(20, parent=shell.pid)).open(M, READ)
    with fails_with(errno.ESTALE):
        await shell.save(M, b"- a\n- mine\n")


@pytest.mark.parametrize("empties", [False, True])
@pytest.mark.parametrize("path", ["/count.json", "/count.md"])
async def test_editors_that_hold_a_counter_open_take_turns(world, path, empties):
    world.files.put(path, "7")
    k = await world.mount(merge=True)
    editors = [k.called_by(world.process(pid)) for pid in (10, 11)]
    held = [(editor, await editor.open(path, UPDATE)) for editor in editors]
    for editor, handle in held * 3:
        text = b"%d" % (int(editor.fs.read(handle, 0, 100)) + 1)
        if empties:
            await editor.ftruncate(handle, 0)
        await editor.write(handle, text)
        await editor.ftruncate(handle, len(text))
        await editor.flush(handle)
    assert world.files.get(path) == b"13"


async def test_a_read_outlasts_any_number_of_other_readers(world):
    agent, *others = await agents(world, 400)
    await others[-1].save(M, b"- a\n- theirs\n")
    for k in agent, others[-2]:
        with fails_with(errno.ESTALE):
            await k.save(M, b"- a\n- mine\n")


@pytest.mark.parametrize(("pid", "name"), [(1, "anything"), (2, "systemd"), (2, "docker-init")])
async def test_a_program_that_init_started_binds_no_other(world, pid, name):
    world.files.put(M, "- a\n")
    init = (await world.mount()).called_by(world.process(pid, name=name))
    await child_of(world, init, lambda grep: grep.grep())
    world.files.put(M, "- theirs\n")
    await child_of(world, init, lambda job: job.save(M, b"- mine\n"))
    assert world.files.get(M) == b"- mine\n"


async def test_a_script_that_waited_for_a_file_can_remove_it(world):
    shell = (await world.mount()).called_by(world.process(10))
    await look_in_vain(shell)
    world.files.put(M, "done\n")
    await trio.sleep(2)
    await child_of(world, shell, lambda rm: rm.unlink(M))
    assert world.files.all() == {}


@pytest.mark.parametrize("merge", [False, True])
async def test_a_reader_whose_pages_changed_under_it_is_refused_and_never_merged(world, merge):
    reader, writer = await agents(world, 2, merge=merge)
    held = await reader.open(M, READ)
    saving = await writer.open(M, OVERWRITE)
    assert reader.read(held) == b""
    await writer.write(saving, b"- a\n- theirs\n")
    await writer.close(saving)
    with fails_with(errno.ESTALE):
        await reader.save(M, b"- mine\n")


async def test_a_base_comes_from_the_history_of_the_file_that_was_read(world):
    [agent] = await agents(world, 1, merge=True, cache_size=0)
    world.files.delete(M)
    world.files.put(M, "- a\n- theirs\n")
    await trio.sleep(60)
    await agent.save(M, b"- a\n- mine\n")
    assert world.files.get(M) == b"- a\n- theirs\n- mine\n"


async def test_an_editor_that_opens_during_a_merge_is_not_taken_to_have_read_it(world):
    one, other = await agents(world, 2, merge=True)
    world.files.put(M, "- a\n- b\n")  # so that the next open is a second try
    first = await other.open(M, UPDATE)  # which takes the pages
    handle = await one.open(M, UPDATE)
    await other.close(first)
    await one.write(handle, b"- one\n" + one.read(handle))
    await other.save(M, await other.cat(M) + b"- theirs\n")
    world.service.delay = 0.1
    async with trio.open_nursery() as nursery:
        nursery.start_soon(one.close, handle)
        await trio.sleep(0.01)
        late = await other.open(M, UPDATE)
    await other.write(late, b"- other\n" + other.read(late))
    await other.close(late)
    lines = world.files.get(M).decode().split()[1::2]
    assert sorted(lines) == ["a", "b", "one", "other", "theirs"]


async def test_a_read_that_the_kernel_may_pad_is_no_base(world):
    world.files.put(M, "- a long line\n")
    k = await world.mount(merge=True)
    reader, writer = (k.called_by(world.process(pid)) for pid in (10, 11))
    reading, writing = await reader.open(M, UPDATE), await writer.open(M, OVERWRITE)
    await writer.write(writing, b"- b\n")
    assert k.fs.attributes((await k.stat(M)).inode, reader.pid).size > 4  # as long as it is unsaved
    await writer.close(writing)
    text = k.fs.read(reading, 0, 4096)
    with fails_with(errno.ESTALE):
        await reader.write(reading, text.ljust(14, b"\0") + b"- c\n")


@pytest.mark.parametrize("flags", [(UPDATE, READ), (READ, UPDATE)])
async def test_an_editor_shares_no_pages_since_its_writes_show_there_first(world, flags):
    first, second = await agents(world, 2, merge=True)
    inode = (await first.stat(M)).inode
    assert not (await first.fs.open(inode, flags[0], first.pid)).is_direct
    assert (await second.fs.open(inode, flags[1], second.pid)).is_direct


async def test_a_text_with_nuls_is_not_merged(world):
    one, other = await agents(world, 2, merge=True)
    await other.save(M, b"- theirs\n- a\n")
    with fails_with(errno.ESTALE):
        await one.save(M, b"- a\n\0\0- mine\n")
    assert world.files.get(M) == b"- theirs\n- a\n"
