"""A look that finds no file, or not even its folder, is a base."""

import errno

import pytest
import trio

from tests.fs.guard.test_bases import child_of
from tests.fs.guard.test_merging import both_ways
from tests.fs.kernel import CREATE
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
async def test_the_look_binds_each_file_by_itself(world, save):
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


@both_ways
@pytest.mark.parametrize("path", ["/a.md", "/.notes", A])
@pytest.mark.parametrize("is_here", [False, True])
async def test_who_creates_a_file_after_a_look_has_its_own_text_as_base(world, save, path, is_here):
    first, second = await two_agents(world)
    await first.mkdir("/notes")
    await look(first, path)
    await save(first, b"a\n", path)
    await save(first, b"a\nb\n", path)
    await trio.sleep(3)  # by when a hidden file is stored
    second = second if is_here else await world.mount()
    await save(second, await second.cat(path) + b"theirs\n", path)
    with fails_with(errno.ESTALE):
        await save(first, b"a\nb\nc\n", path)
    assert await first.cat(path) == b"a\nb\ntheirs\n"


@both_ways
async def test_but_not_among_writers_that_never_read(world, save):
    """They look too: realpath, shutil.copy."""
    both = await two_agents(world)
    await look(both[0], "/a.md")
    for number, writer in enumerate(both * 2):
        await save(writer, b"%d\n" % number, "/a.md")
    assert world.files.get("/a.md") == b"3\n"


@pytest.mark.parametrize("through_child", [False, True])
async def test_nor_does_a_shell_that_tests_for_a_file_or_unpacks_it(world, through_child):
    async def create(k):
        await look(k, "/a.md")
        await k.save("/a.md", b"first\n")

    shell = (await world.mount()).called_by(world.process(10, name="sh"))
    await (child_of(world, shell, create) if through_child else create(shell))
    world.files.put("/a.md", "theirs\n")
    await shell.save("/a.md", b"second\n")
    assert world.files.get("/a.md") == b"second\n"


async def test_a_listing_of_a_missing_folder_is_no_look_for_its_files(world):
    shell = (await world.mount()).called_by(world.process(10, name="sh"))
    await look(shell.called_by(world.process(11, parent=10, name="ls")), "/notes")
    world.end_process(11)
    world.files.put(A, "theirs\n")
    await trio.sleep(20)
    await shell.save(A, b"mine\n")
    assert world.files.get(A) == b"mine\n"


async def test_a_script_makes_its_folder_anew(world):
    shell = (await world.mount()).called_by(world.process(10, name="sh"))
    for _ in range(3):
        await child_of(world, shell, look)
        await shell.mkdir("/notes")
        await look(shell)
        for text in b"one\n", b"two\n":
            await shell.save(A, text)
        assert await shell.cat(A) == b"two\n"
        await shell.unlink(A)
        await shell.rmdir("/notes")


@both_ways
async def test_two_mounts_cannot_both_begin_a_hidden_file(world, save):
    both = [(await world.mount()).called_by(world.process(pid)) for pid in (10, 11)]
    for agent in both:
        await look(agent, "/.state.json")
    await save(both[0], b"{}", "/.state.json")
    with fails_with(errno.ESTALE):
        await save(both[1], b"[]", "/.state.json")
    assert await both[1].cat("/.state.json") == b"{}"


@both_ways
async def test_a_hidden_file_that_is_no_text_stays_in_its_mount(world, save):
    agent, _ = await two_agents(world)
    await look(agent, "/.cache")
    await save(agent, b"\xff", "/.cache")
    assert (await agent.cat("/.cache"), world.files.all()) == (b"\xff", {})


@pytest.mark.parametrize("lists_first", [False, True])
async def test_nor_does_a_listing_hide_a_look(world, lists_first):
    agent, _ = await two_agents(world)
    for is_listing in lists_first, not lists_first:
        if is_listing:
            await look(agent.called_by(world.process(12, parent=10, name="ls")), "/notes")
            world.end_process(12)
        else:
            await look(agent)
    world.files.put(A, "theirs\n")
    await trio.sleep(20)
    with fails_with(errno.ESTALE):
        await agent.save(A, b"mine\n")


async def folder_made_after_a_look(world):
    agent, other = await two_agents(world)
    await look(agent)
    await trio.sleep(2)
    await other.mkdir("/notes")
    return agent, other


@pytest.mark.parametrize(("path", "reads"), [(A, True), ("/notes/job.lock", False)])
async def test_the_look_binds_no_file_read_since_and_no_side_file(world, path, reads):
    agent, other = await folder_made_after_a_look(world)
    await other.save(path, b"theirs\n")
    if reads:
        await agent.cat(path)
    await agent.save(path, b"mine\n")
    assert await other.cat(path) == b"mine\n"


async def test_a_hidden_file_made_as_by_mkstemp_stays_temporary(world):
    agent, _ = await folder_made_after_a_look(world)
    await agent.save("/notes/.x8Qz", b"1\n", CREATE)
    assert world.files.all() == {}


async def test_so_does_one_that_is_moved_to_a_side_name(world):
    shell = (await world.mount()).called_by(world.process(10, name="sh"))
    await look(shell, "/.notes")
    await shell.save("/.notes", b"a\n")
    await shell.rename("/.notes", "/notes.tmp")
    await shell.called_by(world.process(11)).save("/notes.tmp", b"1\n")
    assert world.files.all() == {}


async def test_a_look_that_was_for_a_file_binds_nothing_in_a_later_folder_of_that_name(world):
    agent, other = await two_agents(world)
    await look(agent, "/old.md")
    await agent.save("/old.md", b"text\n")
    await other.unlink("/old.md")
    world.files.put("/old.md/a.md", "theirs\n")
    await trio.sleep(20)
    await agent.save("/old.md/a.md", b"mine\n")
    assert world.files.get("/old.md/a.md") == b"mine\n"


@pytest.mark.parametrize("is_removed_here", [False, True])
async def test_the_first_look_after_another_mounts_change_counts(world, is_removed_here):
    world.files.put("/a.md", "old\n")
    agent, other = await two_agents(world)
    await other.stat("/a.md")
    world.files.put("/a.md", "changed\n")
    await trio.sleep(20)
    await other.ls()
    if is_removed_here:
        await other.unlink("/a.md")
    else:
        world.files.delete("/a.md")
        await trio.sleep(20)
    other.drop_caches()
    await look(agent, "/a.md")
    await other.append("/a.md", b"theirs\n")
    with fails_with(errno.ESTALE):
        await agent.save("/a.md", b"mine\n")


@pytest.mark.parametrize(("side", "text"), [("/.a.new", b"text\n"), ("/.new.json", b"{}")])
async def test_a_hidden_side_file_that_was_looked_for_still_serves_at_the_quota(world, side, text):
    world.files.put("/a.md", "old\n")
    agent, _ = await two_agents(world, max_files=1)
    await look(agent, side)
    await agent.save(side, text)
    await agent.rename(side, "/a.md")
    assert world.files.all() == {"/a.md": text}


async def test_a_child_that_looks_and_creates_moves_its_shell_on(world):
    async def create(k):
        await look(k, "/.notes")
        await k.save("/.notes", b"b\n")

    shell = (await world.mount()).called_by(world.process(10, name="sh"))
    await shell.save("/.notes", b"a\n")
    await shell.cat("/.notes")
    await shell.unlink("/.notes")
    await child_of(world, shell, create)
    await shell.save("/.notes", b"c\n")
    assert await shell.cat("/.notes") == b"c\n"


async def test_a_base_follows_an_unstored_hidden_file_with_its_folder(world):
    shell = (await world.mount()).called_by(world.process(10, name="sh"))
    await child_of(world, shell, look)
    await shell.mkdir("/new")
    await shell.save("/new/.state", b"a\n")
    await shell.rename("/new", "/notes")
    await shell.save("/notes/.state", b"b\n")
    assert await shell.cat("/notes/.state") == b"b\n"
