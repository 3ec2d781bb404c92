"""`undo` by line and `blame`, against the local service. In a text, `/` ends a line."""

import itertools

import pytest

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.blame import blame
from agent_memory_fuse.history.queries import compare
from agent_memory_fuse.history.revert.undo import plan_undo
from agent_memory_fuse.model.items import Dialect
from tests.support.mounts import both_dialects
from tests.support.traits import Trait

START = {"a": "tea/vim/"}
MOVE = "put n vim/; put a tea/"


@pytest.fixture
async def world(world):
    await world.play("put a tea/vim/", session="earlier")
    world.now()
    return world


async def undo(world, since=None):
    return await plan_undo(world.archive, "agent", since)


def reasons(plan):
    return {skip.path: skip.reason for skip in plan.left_alone}


@both_dialects
@pytest.mark.parametrize(
    ("script", "after"),
    [
        (
            "put a tea/P/; !put a tea/P/jazz/; put a tea/P/jazz/M/; !put a tea/P/jazz/M/chess/",
            {"a": "tea/vim/jazz/chess/"},
        ),
        (MOVE + "; !put a tea/jazz/", {"a": "tea/vim/jazz/"}),
        ("put n P/; !put n P/jazz/", START | {"n": "jazz/"}),
        ("put n P/; !put n P/jazz/; rm n", START | {"n": "jazz/"}),
        ("put a P/; !put a P/jazz/; rm a", {"a": "tea/vim/jazz/"}),
        ("rm a; put a tea/P/; !put a tea/P/jazz/", {"a": "tea/vim/jazz/"}),
        ("mv a n; put n P/; !put n P/jazz/", {"a": "tea/vim/jazz/"}),
        ("put a P/; !mv a n", {"n": "tea/vim/"}),
        ("put a P/; !put a Q/; !put a P/; !put a P/jazz/", {"a": "tea/vim/jazz/"}),
    ],
)
async def test_others_changes_stay_and_a_second_run_changes_nothing(world, script, after):
    await world.play(script)
    plan = await undo(world)
    await world.apply(plan)
    assert (world.state(), plan.left_alone) == (after, [])
    again = await undo(world)
    assert (again.actions, again.left_alone) == ([], [])


async def test_the_plan_has_the_lines_and_since_spares_earlier_ones(world):
    await world.play("put a tea/vim/good/; put early 1")
    since = world.now()
    await world.play("put a tea/P/good/; !put a tea/P/good/jazz/; put n Q/")
    plan = await undo(world, since)
    assert [(a.path, a.lines) for a in plan.actions] == [
        ("/a.md", ["-P", "+vim"]),
        ("/n.md", ["-Q"]),
    ]
    await world.apply(plan)
    assert world.state() == {"a": "tea/vim/good/jazz/", "early": "1"}


async def test_a_file_that_cannot_merge_is_left(world):
    world.files.put("/a.json.amf.md", "1\n", "agent")
    world.files.put("/a.json.amf.md", "1\n2\n", "other")
    assert reasons(await undo(world)) == {"/a.json": "other has changed it since"}


@both_dialects
@pytest.mark.parametrize("script", ["put n *vim/; put a P/; !put a Q/", MOVE + "; !rm a"])
async def test_text_that_cannot_go_back_stays_where_it_is(world, script):
    await world.play(script + "; put unrelated P2/")
    plan = await undo(world)
    assert [action.path for action in plan.actions] == ["/unrelated.md"]
    assert reasons(plan)["/n.md"] == "it holds text from /a.md, which can't go back"


async def test_no_file_is_deleted_while_one_cannot_be_compared_with_its_past(world):
    await world.play(MOVE)
    world.files.redact(world.files.history("/a.md")[0])
    plan = await undo(world)
    assert (plan.actions, "may hold text from /a.md" in reasons(plan)["/n.md"]) == ([], True)


@pytest.mark.parametrize("script", [MOVE, "put n vim/; rm a"])
async def test_text_stays_if_the_write_that_takes_it_back_fails(world, script):
    await world.play(script)
    plan = await undo(world)
    await world.play("!put a tea/jazz/")
    assert await world.apply(plan) == ["failed", "not_tried"]
    assert world.state()["n"] == "vim/"


@pytest.mark.parametrize("dialect", [Dialect.LEGACY])
async def test_legacy_deletes_nothing_of_which_it_cannot_keep_a_copy(world):
    await world.play("rm a; put n tea/vim/more/")
    async with world.service.connect() as stranger:
        plan = await plan_undo(Archive(stranger.store), "agent")
    world.copies.folder.size_limit = lambda: 0
    assert (await world.apply(plan), list(world.state())) == (["failed"], ["n"])
    world.copies.folder.size_limit = lambda: 2**20
    assert (await world.apply(plan), world.state()) == (["done"], {})
    [copy] = world.copies.folder.copies()
    assert world.copies.folder.data_path(copy).read_bytes() == b"tea\nvim\nmore\n"


async def authors(world, path="/a.md"):
    return " ".join(f"{x.text}:{x.author}" for x in (await blame(world.archive, path)).lines)


@both_dialects
async def test_blame_follows_renames_and_moved_lines(world):
    await world.play("put a tea/vim/P; !mv a n; !put n P/tea/vim/jazz; put n P/tea/VIM/jazz/")
    assert await authors(world, "/n.md") == "P:agent tea:earlier VIM:agent jazz:other"
    versions = [version.id for version in world.files.history("/n.md")]
    lines = (await blame(world.archive, "/n.md")).lines
    assert [(x.line, versions.index(x.version)) for x in lines] == [(1, 1), (2, 0), (3, 4), (4, 3)]


@both_dialects
@pytest.mark.parametrize(
    ("how", "which", "blamed"),
    [
        ("redact", 1, "tea:earlier 1:None 2:None 3:agent"),
        ("redact", 0, "tea:None 1:None 2:other 3:agent"),
        ("purge", 0, "tea:None 1:None 2:other 3:agent"),
        ("redact", 3, "tea:earlier 1:agent 2:other 3:agent"),
    ],
)
async def test_blame_does_not_guess(world, how, which, blamed):
    await world.play("put b B; put a tea/1/; !put a tea/1/2/; put a tea/1/2/3/")
    getattr(world.files, how)(world.files.history("/a.md")[which])
    assert await authors(world) == blamed


@pytest.mark.parametrize("traits", [frozenset()])
async def test_a_long_log_is_read_a_page_at_a_time(world):
    for count in range(1, 301):
        world.files.put("/log.md", "".join(f"{n}\n" for n in range(count)), f"s{count - 1}")
    world.service.log.clear()
    assert await authors(world, "/log.md") == " ".join(f"{n}:s{n}" for n in range(300))
    assert world.service.count() == 1 + 3 + 15 + 1  # the first GetItem finds the dialect


@pytest.mark.parametrize("traits", [frozenset({Trait.WHOLE_SECONDS})])
async def test_so_is_one_whose_times_are_whole_seconds(world):
    world.service.service.clock = itertools.count(world.now().timestamp() + 1, 0.3).__next__
    await world.play(";".join(f"put log head/{number}/" for number in range(300)))
    world.service.log.clear()
    assert await authors(world, "/log.md") == "head:agent 299:agent"
    assert world.service.count() == 1 + 3 + 15 + 1


@both_dialects
async def test_any_two_versions_compare(world):
    await world.play("put a 1; mv a n; put n 2; put n 3")
    first, second, _, third, _ = (version.id for version in world.files.history("/n.md"))
    for old, new, texts in [(third, first, "2 tea"), (None, second, "tea 1"), (None, first, "tea")]:
        found = await compare(world.archive, "/n.md", old, new)
        assert [x.content[:3].decode() for x in (found.old, found.new) if x] == texts.split()
