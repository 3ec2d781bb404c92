"""Undo and folder restores, planned and applied against the local service."""

import random

import pytest

from agent_memory_fuse.history.archive import LEGACY_LIMIT, Archive
from agent_memory_fuse.history.revert.planner import plan_restore
from agent_memory_fuse.history.revert.undo import plan_undo
from agent_memory_fuse.history.snapshot import open_snapshot
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.mounts import both_dialects
from tests.support.traits import Trait

START = {"a": "A", "b": "B", "c": "C"}
REWORDED = "other has changed it since, and %s may be a rewording of one of the session's"
MISTAKEN = "other has changed it since, and may have taken it for the file that had its name"
SWAP = "mv a t; mv b a; mv t b"


@pytest.fixture
async def world(world):
    await world.play("put a A; put b B; put c C", session="earlier")
    world.now()  # begins another second
    return world


async def undo(world):
    return await plan_undo(world.archive, "agent")


def reasons(plan):
    return {skip.path: skip.reason for skip in plan.left_alone}


@both_dialects
@pytest.mark.parametrize(
    ("script", "actions"),
    [
        ("put a 1; put a 2; put a 3", "revert"),
        ("put n 1; mv n m; put m 2", "delete"),
        ("put n 1; rm n", ""),
        ("put a 1; put a A", ""),
        ("put a 1; mv a n; rm n", "create"),
        ("rm a; put a 1", "revert"),
        ("rm a; put a 1; rm a; put a A", ""),
        ("mv a n; put n 1", "revert rename"),
        ("mv a n; put a 1", "delete rename"),
        ("rm b; mv a b", "rename create"),
        ("put b A; rm a", "create revert"),
        ("mv c d; mv b c; mv a b", "rename rename rename"),
        (SWAP, "rename rename rename"),
        ("mv a t; mv b a; mv c b; mv t c; put c 1", "revert rename rename rename rename"),
    ],
)
async def test_undo_takes_the_shortest_way_back_and_only_once(world, script, actions):
    await world.play(script)
    plan = await undo(world)
    assert ([action.kind for action in plan.actions], plan.left_alone) == (actions.split(), [])
    await world.apply(plan)
    assert world.state() == START
    again = await undo(world)
    assert (again.actions, again.left_alone) == ([], [])


@both_dialects
@pytest.mark.parametrize(
    ("script", "after", "left"),
    [
        ("put a 1; put b 2; !put a X", START | {"a": "X"}, {"/a.md": REWORDED % "line 1"}),
        ("put a 1; !put a X; put a 2", START | {"a": "2"}, {"/a.md": REWORDED % "an earlier line"}),
        ("put a 1; !rm a", {"b": "B", "c": "C"}, {"/a.md": "other has deleted it since"}),
        ("put n 1; !mv n m", START, {}),
        ("rm a; !put a X; rm a", START | {"a": "X"}, {"/a.md": "other has changed /a.md since"}),
        ("rm a; !put a X", START | {"a": "X"}, {"/a.md": "other has changed /a.md since"}),
        (
            "mv b n; mv a b; !put b X",
            {"b": "X", "n": "B", "c": "C"},
            {"/b.md": MISTAKEN, "/n.md": "other has changed /b.md since"},
        ),
    ],
)
async def test_undo_leaves_what_others_changed_since(world, script, after, left):
    await world.play(script)
    plan = await undo(world)
    await world.apply(plan)
    assert (world.state(), reasons(plan)) == (after, left)


async def test_a_file_whose_old_name_stays_taken_is_left_alone(world):
    await world.play("mv a n; mv b a; mv c b; put b 1; put n 2; !put n X")
    await world.apply(await undo(world))
    assert world.state() == {"n": "X", "b": "B", "c": "C"}
    await world.play("mv b m; mv c b", session="second")
    world.files.redact(world.files.history("/c.md")[-2])
    plan = await plan_undo(world.archive, "second")
    assert (plan.actions, reasons(plan)["/m.md"]) == ([], "another file is at /b.md")


def random_script(rng, names):
    names, steps = set(names), []
    for number in range(rng.randint(1, 10)):
        name, other = (rng.choice(["a", "b", "c", "d", "f/a", "f/b"]) for _ in range(2))
        verb = rng.choice(["put", "mv", "mv", "mv", "rm"]) if name in names else "put"
        if verb == "mv" and other != name:
            steps += [f"rm {other}"] * (other in names) + [f"mv {name} {other}"]
            names = names - {name} | {other}
        elif verb == "rm":
            steps.append(f"rm {name}")
            names.remove(name)
        else:
            steps.append(f"put {name} {number % 3}")
            names.add(name)
    return ";".join(steps)


@both_dialects
@pytest.mark.parametrize("seed", range(3))
async def test_any_session_can_be_undone_restored_or_replayed(world, seed):
    rng = random.Random(seed)
    for number in range(3 if world.service.traits else 8):
        before, then = world.state(), world.now()
        script = random_script(rng, before)
        await world.play(script, session=f"run{number}")
        page = await (await open_snapshot(world.store, then)).list_page("/", with_content=True)
        assert {item.path[1:-3]: item.content.decode() for item in page.items} == before, script
        if number % 2:
            plan = await plan_undo(world.archive, f"run{number}")
        else:
            plan, _ = await plan_restore(world.archive, "/", then)
        await world.apply(plan)
        assert (world.state(), plan.left_alone) == (before, []), script
        await world.play(random_script(rng, before) + "; put a kept", session="between")


@both_dialects
async def test_a_change_after_the_plan_was_made_stops_only_that_file(world):
    await world.play("put a 1; mv a n; put b 2; rm c")
    plan = await undo(world)
    await world.play("!put n X; !put c Y")
    assert await world.apply(plan) == ["done", "failed", "not_tried", "failed"]
    assert world.state() == {"n": "X", "b": "B", "c": "Y"}


async def test_each_of_many_changes_at_once_has_its_own_outcome(world):
    await world.play("; ".join(f"put n{number:02} N" for number in range(40)))
    plan = await undo(world)
    await world.play("!put n30 X")
    assert await world.apply(plan) == ["done"] * 30 + ["failed"] + ["done"] * 9
    assert world.state() == START | {"n30": "X"}


@both_dialects
@pytest.mark.parametrize("done", range(4))
async def test_an_undo_that_was_cut_short_can_be_finished(world, done):
    await world.play(SWAP + "; put a 1")
    world.service.inject(faults.refuse(403, "OTSAuthFailed"), "UpdateItem", skip=done)
    statuses = await world.apply(await undo(world))
    assert statuses == ["done"] * done + ["failed"] + ["not_tried"] * (3 - done)
    await world.apply(await undo(world))
    assert world.state() == START


@both_dialects
async def test_a_replacement_stays_if_what_it_replaced_is_redacted(world):
    await world.play("rm a; put a 1")
    world.files.redact(first := world.files.history("/a.md")[0])
    plan = await undo(world)
    assert plan.actions == []
    assert {skip.reason for skip in plan.left_alone} == {
        f"version {first.id} is redacted",
        "it may have replaced a redacted file"
        if Trait.BARE_DELETIONS in world.service.traits
        else "the file that it replaced can't come back",
    }


@both_dialects
async def test_a_version_redacted_after_the_plan_is_not_written_as_empty(world):
    await world.play("put a 1")
    plan = await undo(world)
    world.files.redact(world.files.history("/a.md")[0])
    assert await world.apply(plan) == ["failed"]
    assert world.state()["a"] == "1"


@both_dialects
async def test_deletions_need_no_path(world):
    await world.play("mv a n; rm n")
    world.distort(lambda vs: [v | {"path": None} if v["operation"] == "deleted" else v for v in vs])
    await world.apply(await undo(world))
    assert world.state() == START


async def test_a_file_that_a_rename_displaced_needs_no_deleted_version(world):
    await world.play("rm b; mv a b")
    world.distort(lambda versions: [v for v in versions if v["operation"] != "deleted"])
    await world.apply(await undo(world))
    assert world.state() == START


@both_dialects
async def test_a_file_whose_beginning_is_purged_is_not_taken_for_new(world):
    await world.play("put a 1")
    world.distort(lambda versions: [v for v in versions if v["operation"] != "created"])
    plan = await undo(world)
    assert (plan.actions, reasons(plan)) == ([], {"/a.md": "that part of its history is not kept"})


@both_dialects
async def test_a_change_that_history_does_not_show_yet_is_respected(world):
    await world.play("put a 1; !put a X")
    newest = world.files.history()[-1].id
    world.distort(lambda versions: [v for v in versions if v["versionId"] != newest])
    plan = await undo(world)
    assert (plan.actions, list(reasons(plan))) == ([], ["/a.md"])


@both_dialects
async def test_equal_times_are_ordered_where_that_is_certain_and_else_refused(world, dialect):
    await world.play("put a 1; !put b X; put b 2; put b 3")
    world.distort(lambda vs: [v | {"createdAt": "2023-01-01T00:00:00Z"} for v in vs[::-1]])
    plan = await undo(world)
    await world.apply(plan)
    assert world.state() == START | {"b": "X" if dialect is Dialect.LEGACY else "3"}
    assert list(reasons(plan)) == ([] if dialect is Dialect.LEGACY else ["/b.md"])


@pytest.mark.parametrize("dialect", [Dialect.LEGACY])
async def test_legacy_says_that_it_cannot_see_files_deleted_unseen(world):
    await world.play("rm a; put b 1")
    async with world.service.connect() as stranger:
        plan = await plan_undo(Archive(stranger.store), "agent")
    assert ([action.path for action in plan.actions], plan.notes) == (["/b.md"], [LEGACY_LIMIT])


async def test_an_unknown_session_is_an_error(world):
    with pytest.raises(ConfigError, match="no change by the session agent"):
        await undo(world)


@both_dialects
async def test_a_folder_restore_changes_nothing_outside(world):
    await world.play("put f/x 1; put f/y 2; put fellow 3")
    then = world.now()
    await world.play("mv f/x out; mv a f/in; put f/y 4; put f/new 5; put fellow 6")
    plan, is_folder = await plan_restore(world.archive, "/f", then)
    await world.apply(plan)
    inside = {"f/x": "1", "f/y": "2", "f/in": "A"}
    assert world.state() == inside | {"out": "1", "fellow": "6", "b": "B", "c": "C"}
    assert (is_folder, reasons(plan)) == (True, {"/f/in.md": "it was moved here from /a.md"})


async def test_a_folder_is_not_restored_to_before_it_began(world):
    then = world.now()
    await world.play("put f/x 1")
    with pytest.raises(ConfigError, match="/f held no files at"):
        await plan_restore(world.archive, "/f", then)
