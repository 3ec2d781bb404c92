"""Questions about one file in a long history: what they cost, and that the answers hold."""

import random

import pytest

from agent_memory_fuse.history import reading
from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.model.items import Dialect
from tests.support.traits import Trait

COSTLY = {Trait.ODD_PAGES, Trait.SLOW, Trait.LATE_HISTORY}  # each adds requests of its own


@pytest.fixture
def dialect():
    return Dialect.CURRENT


def lengthen(world):
    world.files.put_all({f"/filler/{number}.md": "new" for number in range(150)})
    world.files.put_all({f"/filler/{number}.md": "edited" for number in range(150)})


async def counted(world, ask):
    """The answer, and how many requests it took on a connection that knows the dialect."""
    await world.let_history_show()
    await world.store.list_page("/", limit=1)
    world.service.log.clear()
    return await ask(world.archive), world.service.count()


async def test_the_newest_of_130_versions(world, traits):
    await world.play("put a 0; rm a;" + ";".join(f"put a {number}" for number in range(130)))
    lengthen(world)
    log, count = await counted(world, lambda it: reading.log(it, "/a.md", limit=5))
    assert log.versions == (await reading.log(world.archive, "/a.md")).versions[:5]
    assert count == 3 or traits & COSTLY
    comparison, count = await counted(world, lambda it: reading.compare(it, "/a.md", None))
    assert comparison.old.content == b"128"
    assert count == 3 or traits & COSTLY


@pytest.mark.parametrize("traits", [frozenset()])
async def test_a_command_with_no_mount_keeps_to_five_requests_too(world):
    lengthen(world)
    await world.play("put a 0; put a 1;" + ";".join(f"put b {number}" for number in range(130)))
    for ask in (
        lambda archive: reading.compare(archive, "/a.md", None),
        lambda archive: reading.log(archive, "/b.md", limit=5),
    ):
        async with world.service.connect() as connection:
            world.service.log.clear()
            await ask(Archive(connection.store))
            assert world.service.count() <= 5


@pytest.mark.parametrize(
    ("long_ago", "just_before", "previous"),
    [
        ("put x old", "", None),
        ("put a old; rm a", "", b"old"),
        ("put a old; mv a b", "", b"old"),
        ("put a older; rm a; put a old; mv a b", "", b"old"),
        ("put a older; rm a; put x old; mv x a", "mv a b; put b newer", b"old"),
    ],
)
async def test_diff_finds_the_file_that_last_had_the_name(world, long_ago, just_before, previous):
    await world.play(long_ago)
    lengthen(world)
    await world.play(f"{just_before}; put a new")
    await world.let_history_show()
    comparison = await reading.compare(world.archive, "/a.md", None)
    assert (comparison.old and comparison.old.content, comparison.notes) == (previous, [])


async def test_the_newest_versions_agree_with_the_whole_history(world, monkeypatch):
    async def answers(path):
        return [await reading.log(world.archive, path, limit=limit) for limit in (1, 2, 3)]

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
            patch.setattr(reading, "_newest_in_place", nothing)
            assert short == await answers(f"/{name}.md")
