"""Questions about one file cost a few requests in a long history, and have the same answers."""

import itertools
import random

import pytest

from agent_memory_fuse.history import queries
from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.earlier_files import out_of_reach
from agent_memory_fuse.model.items import Dialect
from tests.support.traits import Trait

COSTLY = {Trait.ODD_PAGES, Trait.SLOW, Trait.LATE_HISTORY}  # each adds requests of its own


@pytest.fixture
def dialect():
    return Dialect.CURRENT


def lengthen(world, *, deletions=0):
    world.files.put_all({f"/filler/{number}.md": "new" for number in range(150)})
    world.files.put_all({f"/filler/{number}.md": "edited" for number in range(150)})
    for number in range(deletions):
        world.files.delete(f"/filler/{number}.md")


async def counted(world, ask):
    """The answer, and how many requests it took on a connection that knows the dialect."""
    await world.let_history_show()
    await world.store.list_page("/", limit=1)
    world.service.log.clear()
    return await ask(world.archive), world.service.count()


async def old_side(world):
    await world.let_history_show()
    comparison = await queries.compare(world.archive, "/a.md", None)
    return comparison.old and comparison.old.content, comparison.notes


async def test_diff_of_a_file_with_one_version(world, traits):
    world.avoid_ties()
    lengthen(world, deletions=0 if Trait.BARE_DELETIONS in traits else 120)
    lengthen(world)
    await world.play("put a 1")
    lengthen(world)
    comparison, count = await counted(world, lambda it: queries.compare(it, "/a.md", None))
    assert (comparison.old, comparison.new.content) == (None, b"1")
    assert count <= 5 or traits & COSTLY


async def test_the_newest_of_130_versions(world, traits):
    await world.play("put a 0; rm a;" + ";".join(f"put a {number}" for number in range(130)))
    lengthen(world)
    log, count = await counted(world, lambda it: queries.log(it, "/a.md", limit=5))
    assert log.versions == (await queries.log(world.archive, "/a.md")).versions[:5]
    assert count == 3 or traits & COSTLY
    comparison, count = await counted(world, lambda it: queries.compare(it, "/a.md", None))
    assert comparison.old.content == b"128"
    assert count == 3 or traits & COSTLY


@pytest.mark.parametrize("traits", [frozenset()])
async def test_a_command_with_no_mount_keeps_to_five_requests_too(world):
    lengthen(world, deletions=90)  # each further 100 take one more
    lengthen(world)
    await world.play("put a 1;" + ";".join(f"put b {number}" for number in range(130)))
    for ask in (
        lambda archive: queries.compare(archive, "/a.md", None),
        lambda archive: queries.log(archive, "/b.md", limit=5),
    ):
        async with world.service.connect() as connection:
            world.service.log.clear()
            await ask(Archive(connection.store))
            assert world.service.count() <= 5


@pytest.mark.parametrize(
    ("long_ago", "just_before"),
    [
        ("put a old; rm a", ""),
        ("put a older; rm a; put a old; mv a b", ""),
        ("put a old", "rm a"),
        ("put a old", "mv a b"),
        ("put a older; rm a; put x old; mv x a", "mv a b; put b newer"),
    ],
)
async def test_diff_finds_the_file_that_had_the_name(world, long_ago, just_before):
    await world.play(long_ago)
    lengthen(world)
    await world.play(f"{just_before}; put a new")
    assert await old_side(world) == (b"old", [])


@pytest.mark.parametrize("traits", [frozenset({Trait.WHOLE_SECONDS})])
async def test_a_deletion_out_of_reach_is_older_than_a_rename_in_the_same_second(world):
    await world.play("put a older; rm a; put a old")
    lengthen(world)
    await world.play("mv a b; put a new")
    assert await old_side(world) == (b"old", [])


@pytest.mark.parametrize("traits", [frozenset()])
async def test_diff_finds_a_deletion_however_many_have_followed(world):
    await world.play("put a old; rm a")
    lengthen(world, deletions=150)
    lengthen(world, deletions=150)
    await world.play("put a new")
    assert await old_side(world) == (b"old", [])


async def test_diff_says_when_it_has_not_looked_everywhere(world):
    await world.play("put a old; mv a b")
    lengthen(world)
    await world.play("put a new")
    assert await old_side(world) == (None, [out_of_reach("/a.md")])
    first = (await queries.log(world.archive, "/a.md")).versions[-1]
    assert (await queries.compare(world.archive, "/a.md", first.version)).old.content == b"old"


async def test_the_short_ways_agree_with_the_whole_history(world, monkeypatch):
    async def answers(path):
        comparison = await queries.compare(world.archive, path, None)
        logs = [await queries.log(world.archive, path, limit=limit) for limit in (1, 2, 3)]
        return comparison, logs

    async def nothing(*arguments):
        return []

    dice = random.Random(1)
    for number in range(25):
        name, other = dice.sample("abc", 2)
        steps = [f"put {name} {number}"]
        if name in world.state():
            steps += [f"rm {name}"] + [f"mv {name} {other}"] * (other not in world.state())
        await world.play(dice.choice(steps))
        short = await answers(f"/{name}.md")
        with monkeypatch.context() as patch:
            patch.setattr(queries, "_before_new_file", nothing)
            patch.setattr(queries, "_newest_in_place", nothing)
            assert short == await answers(f"/{name}.md")


@pytest.mark.parametrize("traits", [frozenset()])
async def test_the_newest_changes_of_a_scope_cost_the_same_however_long_a_log_is(world):
    await world.play(";".join(f"put log {number}" for number in range(1000)) + "; mv log moved")
    log, count = await counted(world, lambda it: queries.log(it, "/", limit=5))
    assert (log.versions[0].renamed_from, len(log.versions), count) == ("/log.md", 5, 2)
    await world.play("put a 1")
    since = world.now()
    await world.play(";".join(f"put moved {number}" for number in range(150)))
    log, count = await counted(world, lambda it: queries.log(it, "/", since=since))
    assert (len(log.versions), count) == (150, 4)


async def test_a_filtered_activity_log_agrees_with_the_whole_one(world):
    world.avoid_ties()
    await world.play("put d/a 0; put b 0;" + ";".join(f"!put d/a {n + 1}" for n in range(199)))
    await world.play("mv d/a a;" + ";".join(f"!put a -{n}" for n in range(99)) + "; rm b; rm a")
    for folder in "/", "/d":
        await world.play("!put d/c " + folder)
        whole = (await queries.log(world.archive, folder)).versions
        for session, limit in itertools.product([None, "agent"], [1, 3, 4, 103, 150]):
            wanted = [entry for entry in whole if session in (None, entry.author)][:limit]
            log = await queries.log(world.archive, folder, session=session, limit=limit)
            assert log.versions == wanted


async def test_one_authors_edit_after_anothers_rename_is_no_rename(world):
    await world.play("put a 0; !mv a b; put b 1")
    log = await queries.log(world.archive, "/", session="agent")
    assert [entry.operation for entry in log.versions] == ["modified", "created"]
