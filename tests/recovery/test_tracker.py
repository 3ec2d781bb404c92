"""What a mount's failed saves leave in the recovery folder, and which still count as failed."""

import errno
import os
from contextlib import contextmanager
from functools import partial

import pytest
import trio

from agent_memory_fuse.model.changes import Attempt, Base, Write, WriteKind
from agent_memory_fuse.recovery.folder import ScopeRecovery
from agent_memory_fuse.recovery.tracker import CopyTracker
from tests.fs.world import LONGER_THAN_ANY_TTL, fails_with
from tests.support import faults
from tests.support.copies import ORIGIN

APPEND = os.O_WRONLY | os.O_APPEND


@contextmanager
def refusing(world):
    world.service.inject(faults.refuse(400, "BAD_REQUEST"), "AddItem", "UpdateItem", times=None)
    with fails_with(errno.EINVAL):
        yield
    world.service.heal()


def superseded(world):
    return [copy.superseded for copy in world.recovery.copies()]


@pytest.mark.parametrize(
    ("refused", "later", "expected"),
    [
        (b"a\nb\nmine\n", b"a\nb\ntheirs\nmine\n", True),
        (b"a\nb\n\nmine\r\n", b"mine", True),
        (b"a\nb\nmine\nmore\n", b"a\nb\nmine\n", False),
        (b"a\nb\nb\n", b"a\nb\ntheirs\n", False),
        (b"a\nb\nmine\n", b"a\nb\nmine, reworded\n", False),
        (b"a\n", b"a\ntheirs\n", True),
        (b"a\n", b"a\nb\ntheirs\n", False),
        (b"b\na\n", b"a\nb\ntheirs\n", False),
        (b"b\na\n", b"b\na\n", True),
    ],
)
async def test_a_later_save_supersedes_a_copy_whose_edit_it_holds(world, refused, later, expected):
    world.files.put("/a.md", b"a\nb\n")
    k = await world.mount()
    with refusing(world):
        await k.save("/a.md", refused)
    await k.save("/other.md", later)
    assert superseded(world) == [False]
    await k.save("/a.md", later)
    assert (superseded(world), k.fs.status().failed_saves) == ([expected], int(not expected))
    assert world.recovered() == [("/a.md", refused)]


@pytest.mark.parametrize("kind", WriteKind)
async def test_a_save_that_did_not_fit_is_kept_when_it_fails_again_with_room(world, kind):
    tracker = CopyTracker(ScopeRecovery(world.recovery, ORIGIN, "session"))
    write = Write("/a.md", b"a", kind)
    tracker.open_saves = lambda: [write]
    for limit in (0, 0, 2**20):
        world.recovery.size_limit = partial(int, limit)
        await tracker.keep(write, "why")
    assert world.recovered() == [("/a.md", b"a")]
    assert (tracker.failed_saves, tracker.unrecovered_saves) == (1, 1)
    await tracker.withdraw_copies(write)
    assert world.recovered() == []


async def test_it_takes_one_save_that_holds_every_line(world):
    k = await world.mount()
    with refusing(world):
        await k.save("/a.md", b"1\n2\n3\n")
    for text in b"1\n2\n", b"2\n3\n", b"1\n3\n":
        await k.save("/a.md", text)
    assert superseded(world) == [False]
    await k.save("/a.md", b"3\n2\n1\n")
    assert superseded(world) == [True]


async def test_a_side_file_that_is_filled_anew_holds_another_save(world):
    world.files.put("/a.md", b"a\n")
    k = await world.mount()
    for text in b"a\none\n", b"a\ntwo\n":
        await k.save("/a.md.tmp", text)
        with refusing(world):
            await k.rename("/a.md.tmp", "/a.md")
    assert k.fs.status().failed_saves == 2
    await k.save("/a.md.tmp", b"a\ntwo\nthree\n")
    await k.rename("/a.md.tmp", "/a.md")
    assert world.recovered() == [("/a.md", b"a\none\n"), ("/a.md", b"a\ntwo\n")]
    assert (superseded(world), k.fs.status().failed_saves) == ([False, True], 1)


async def test_an_open_file_that_is_rewritten_is_still_one_save(world):
    k = await world.mount()
    handle = await k.open("/a.md", os.O_WRONLY | os.O_CREAT)
    await k.write(handle, b"one\n")
    with refusing(world):
        await k.fsync(handle)
    await k.write(handle, b"two\n")
    await k.fsync(handle)
    assert (world.files.get("/a.md"), world.recovered()) == (b"two\n", [])


async def test_an_append_is_never_superseded(world):
    world.files.put("/a.md", b"")
    k = await world.mount()
    with refusing(world):
        await k.append("/a.md", b"A\n")
    await k.append("/a.md", b"A\n")
    assert (superseded(world), k.fs.status().failed_saves) == ([False], 1)


async def test_superseding_during_shutdown_hides_no_failure_of_the_shutdown(world):
    k = await world.mount()
    with refusing(world):
        await k.save("/.notes.md", b"mine\n")
    write = Write("/.notes.md", b"mine\n")
    await k.write(await k.open("/cut-off.md", os.O_WRONLY | os.O_CREAT), b"text")
    await k.fs.settle(unmounted=True)
    await k.memory.apply(write)
    assert (k.fs.rescue(), superseded(world)) == (1, [True, False])


async def test_a_copy_keeps_the_text_that_it_was_based_on(world):
    world.files.put("/a.md", b"read")
    k = await world.mount()
    await k.cat("/a.md")
    world.files.put("/a.md", b"theirs")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    await k.save("/a.md.tmp", b"mine", os.O_WRONLY | os.O_CREAT)
    with fails_with(errno.ESTALE):
        await k.rename("/a.md.tmp", "/a.md")
    [copy] = world.recovery.copies()
    assert world.recovery.base_path(copy).read_bytes() == b"read"


async def test_a_repeated_save_is_kept_once_and_erases_no_warning(world):
    failures = (await world.mount()).memory.failures
    for facts in [{"incomplete": True}, {"unsettled": Attempt(None, b"x", b"x")}, {}, {}, {}]:
        await failures.keep(Write("/a.md", b"x", base=Base.of(b"old"), **facts), "why")
    kept = [(copy.incomplete, copy.may_be_stored) for copy in world.recovery.copies()]
    assert kept == [(True, False), (False, True), (False, False)]


async def test_an_append_that_grows_and_is_cut_off_is_kept_once(world):
    world.files.put("/a.md", b"")
    k = await world.mount()
    handle = await k.open("/a.md", APPEND)
    await k.write(handle, b"A\n")
    with refusing(world):
        await k.fsync(handle)
    await k.write(handle, b"B\n")
    k.fs.rescue()
    assert world.recovered() == [("/a.md", b"A\nB\n")]


async def test_copies_are_of_the_moment_and_in_the_order_of_the_calls(world, monkeypatch):
    async def run_later(function):
        await trio.sleep(1)
        return function()

    async def keep_while_cancelled(write):
        with trio.move_on_after(0):
            await failures.keep(write, "why")
        assert ("/a.md", texts.pop(0)) in world.recovered()

    failures = (await world.mount()).memory.failures
    monkeypatch.setattr(trio.to_thread, "run_sync", run_later)
    texts = [b"1", b"2", b"3"]
    async with trio.open_nursery() as nursery:
        for text in list(texts):
            nursery.start_soon(keep_while_cancelled, write := Write("/a.md", text))
            await trio.sleep(0.1)
            write.content = b"changed"
    assert [content for _, content in world.recovered()] == [b"1", b"2", b"3"]
