"""In one mount, each version is one writer's whole text, and a log is stored as it grows."""

import errno

import pytest
import trio

from tests.fs.kernel import APPEND, OVERWRITE
from tests.fs.world import fails_with
from tests.support import faults


@pytest.fixture
async def k(world):
    world.files.put("/f.md", "old\n")
    return await world.mount()


def versions(world):
    return world.files.contents("/f.md")[1:]


async def test_another_truncating_open_takes_nothing_from_a_save(world, k):
    a = await k.open("/f.md", OVERWRITE)
    await k.write(a, b"all of A\n")
    b = await k.open("/f.md", OVERWRITE)
    await k.close(a)
    assert versions(world) == [b"all of A\n"]
    await k.write(b, b"B\n")
    await k.close(b)
    assert versions(world) == [b"all of A\n", b"B\n"]
    assert await k.cat("/f.md") == b"B\n"


async def test_the_last_close_wins_and_no_text_is_blended(world, k):
    a, b = await k.open("/f.md", OVERWRITE), await k.open("/f.md", OVERWRITE)
    await k.write(a, b"all of A\n")
    await k.write(b, b"B\n")
    await k.close(b)
    await k.close(a)
    assert versions(world) == [b"B\n", b"all of A\n"]
    assert await k.cat("/f.md") == b"all of A\n"


async def test_a_failed_save_takes_no_other_with_it(world, k):
    a, b = await k.open("/f.md", OVERWRITE), await k.open("/f.md", OVERWRITE)
    await k.write(a, b"A\n")
    await k.write(b, b"B\n")
    with fails_with(errno.EILSEQ):
        await k.write(b, b"\xff", 2)
    await k.close(a)
    with fails_with(errno.EILSEQ):
        await k.close(b)
    assert versions(world) == [b"A\n"]
    assert world.recovered() == [("/f.md", b"B\n")]


async def test_an_append_during_a_truncation_that_fails_goes_on_the_old_text(world, k):
    doomed = await k.open("/f.md", OVERWRITE)
    await k.append("/f.md", b"line\n")
    with fails_with(errno.EFBIG):
        await k.write(doomed, b"x" * 200_000)
    with fails_with(errno.EFBIG):
        await k.close(doomed)
    assert versions(world) == [b"old\nline\n"]
    assert await k.cat("/f.md") == b"old\nline\n"


async def test_an_append_during_a_truncation_follows_its_text(world, k):
    out, errors = await k.open("/f.md", OVERWRITE), await k.open("/f.md", APPEND)
    await k.write(out, b"out\n")
    await k.write(errors, b"err\n")
    await k.close(errors)
    await k.close(out)
    assert world.files.get("/f.md") == await k.cat("/f.md") == b"out\nerr\n"


async def test_whole_lines_of_an_open_log_are_stored_once_and_a_half_line_waits(world, k):
    log = await k.open("/f.md", APPEND)
    await k.write(log, b"one\ntw")
    await trio.sleep(2)
    assert versions(world) == [b"old\none\n"]
    world.files.put("/f.md", "old\none\ntheirs\n")
    await trio.sleep(60)
    await k.write(log, b"o\nthr")
    await trio.sleep(2)
    assert world.files.get("/f.md") == b"old\none\ntheirs\ntwo\n"
    await k.close(log)
    assert world.files.get("/f.md") == b"old\none\ntheirs\ntwo\nthr"


async def test_a_log_that_never_pauses_is_stored_all_the_same(world, k):
    log = await k.open("/new.md", APPEND)
    for number in range(50):
        await k.write(log, b"%d\n" % number)
        await trio.sleep(0.1)
        assert (world.files.get("/new.md") or b"").count(b"\n") > number - 20
    await k.close(log)
    assert world.files.get("/new.md").split() == [b"%d" % number for number in range(50)]
    assert len(world.files.history("/new.md")) <= 6


@pytest.mark.parametrize("applied", [True, False])
async def test_an_open_log_outlasts_an_outage(world, k, applied):
    log = await k.open("/f.md", APPEND)
    world.service.inject(faults.drop(applied=applied), "UpdateItem")
    world.service.inject(faults.drop(applied=False), times=None)
    for number in range(3):
        await k.write(log, b"%d\n" % number)
        await trio.sleep(20)
    world.service.heal()
    await trio.sleep(15)
    assert world.files.get("/f.md") == b"old\n0\n1\n2\n"
    assert world.recovered() == []


@pytest.mark.parametrize("stays_open", [False, True])
async def test_a_refused_close_of_a_log_is_tried_again_only_if_it_stays_open(world, k, stays_open):
    log = await k.open("/f.md", APPEND)
    await k.write(log, b"line\n")
    world.service.inject(faults.refuse(503, "OTSServerUnavailable"), times=None)
    with fails_with(errno.EAGAIN):
        await k.flush(log)
    world.service.heal()
    await trio.sleep(0.05)  # the kernel sends a release in its own time
    if not stays_open:
        await k.fs.release(log)
    await trio.sleep(5)
    assert versions(world) == ([b"old\nline\n"] if stays_open else [])
    assert len(world.recovered()) == (0 if stays_open else 1)


async def test_appends_that_wait_together_are_stored_together(world, k):
    async def append_lines(name):
        for number in range(8):
            line = b"%d-%d\n" % (name, number)
            await k.append("/f.md", line)
            assert line in world.files.get("/f.md")

    async with trio.open_nursery() as nursery:
        for name in range(16):
            nursery.start_soon(append_lines, name)
    lines = world.files.get("/f.md").split()
    assert len(lines) == len(set(lines)) == 1 + 16 * 8
    assert world.service.count("UpdateItem") <= 40
