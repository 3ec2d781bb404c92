"""A look that finds no file, or not even its folder, is a base."""

import errno

import pytest
import trio

from tests.fs.guard.test_bases import child_of
from tests.fs.guard.test_merging import both_ways
from tests.fs.world import fails_with

A, B = "/notes/a.md", "/notes/deep/b.md"


async def look(k, path=A):
    with fails_with(errno.ENOENT):
        await k.cat(path)


async def two_agents(world, **settings):
    k = await world.mount(**settings)
    return [k.called_by(world.process(pid)) for pid in (10, 11)]


@both_ways
@pytest.mark.parametrize("path", [A, "/notes/.hidden"])
@pytest.mark.parametrize("through_cat", [False, True])
async def test_agents_that_find_no_folder_do_not_replace_each_others_first_text(
    world, save, path, through_cat
):
    first, second = await two_agents(world)
    for agent in first, second:
        await (child_of(world, agent, look) if through_cat else look(agent))
    await trio.sleep(0 if through_cat else 2)
    await first.mkdir("/notes")
    await save(first, b"first\n", path)
    for _ in range(2):
        with fails_with(errno.ESTALE):
            await save(second, b"second\n", path)
    await save(second, await second.cat(path) + b"second\n", path)
    assert await first.cat(path) == b"first\nsecond\n"


async def test_with_merging_both_texts_stay(world):
    agent, _ = await two_agents(world, merge=True)
    await look(agent)
    world.files.put(A, "- theirs\n")
    await trio.sleep(20)
    await agent.save(A, b"- mine\n")
    assert world.files.get(A) == b"- theirs\n- mine\n"


@both_ways
async def test_the_look_binds_each_file_until_the_process_creates_it(world, save):
    agent, other = await two_agents(world)
    await child_of(world, agent, look)
    await other.mkdir("/notes")
    await child_of(world, agent, lambda cat: look(cat, B))
    await agent.mkdir("/notes/deep")
    await other.save(A, b"theirs\n")
    for text in b"1\n", b"2\n":
        await save(agent, text, B)
        await other.save(B, b"theirs\n")
    with fails_with(errno.ESTALE):
        await save(agent, b"mine\n", A)


@pytest.mark.parametrize("by_rename", [False, True])
@pytest.mark.parametrize(("maker", "pause"), [(0, 0), (0, 60), (1, 0)])
async def test_a_look_in_order_to_make_the_folder_binds_nobody(world, maker, pause, by_rename):
    writer, other = both = await two_agents(world)
    await look(writer, "/notes")
    await trio.sleep(pause)
    await both[maker].mkdir("/new" if by_rename else "/notes")
    if by_rename:
        await both[maker].rename("/new", "/notes")
    await other.save(A, b"theirs\n")
    await writer.save(A, b"mine\n")
    assert world.files.get(A) == b"mine\n"


@pytest.mark.parametrize("path", ["/a.md", A])
async def test_a_look_counts_although_the_parent_has_looked_too(world, path):
    k, parent = await world.mount(), world.process(2)
    first, second = [k.called_by(world.process(pid, parent=parent)) for pid in (10, 11)]
    for agent in k.called_by(parent), first, second:
        await look(agent, path)
    await trio.sleep(2)
    await first.mkdir("/notes")
    await first.save(path, b"first\n")
    with fails_with(errno.ESTALE):
        await second.save(path, b"second\n")
