"""A mount of a service that is slow, away, gone, or unlike the local one."""

import errno
import random
from functools import partial

import pytest
import trio

from agent_memory_fuse.model.errors import Reason
from tests.client.scripted import fails
from tests.fs.kernel import APPEND, OVERWRITE, READ
from tests.fs.world import LONGER_THAN_ANY_TTL, ROUND_TRIP, fails_with
from tests.support import faults
from tests.support.traits import ALL, ALL_IN_REAL_TIME, Trait

OUTAGES = {  # with the seconds in which every read must end
    "refused": (lambda service: service.stop(), 10),
    "5xx": (lambda service: service.inject(faults.server_error(applied=False), times=None), 10),
    "hang": (lambda service: service.inject(faults.stall(applied=False), times=None), 35),
}
FAULTS = [
    *(faults.drop(applied=applied) for applied in (True, False)),
    *(faults.server_error(applied=applied) for applied in (True, False)),
    *(faults.refuse(408, "OTSRequestTimeout", applied=applied) for applied in (True, False)),
    faults.throttle(),
]


def having(*traits):
    return pytest.mark.parametrize("traits", [set(traits)], ids=["traits"])


@having(Trait.VAGUE_404)
async def test_a_file_can_be_created_in_a_large_folder(world):
    world.files.put_all({f"/{n}.md": "" for n in range(600)})
    k = await world.mount()
    await trio.sleep(LONGER_THAN_ANY_TTL)
    await k.save("/new.md", b"new")
    assert world.files.get("/new.md") == b"new"
    assert world.service.count("ListItems") == 1  # The lookup's own listing proves the store.


@pytest.mark.parametrize("code", ["NOT_FOUND", "OTSObjectNotExist"])
async def test_a_deleted_store_never_looks_empty(world, code):
    world.files.put("/a.md", "text")
    k = await world.mount(content_ttl=0, metadata_ttl=0)
    async with world.service.connect() as connection:
        item = await connection.store.get("/a.md", with_content=False)
        world.service.inject(faults.refuse(404, code), times=None)
        with fails(Reason.STORE_NOT_FOUND):
            await connection.store.delete(item)
    with fails_with(errno.ENOENT):
        await k.cat("/a.md")
    assert await k.ls() == ["a.md"]
    await trio.sleep(LONGER_THAN_ANY_TTL)
    with fails_with(errno.ENOENT):
        await k.ls()


async def test_replies_may_take_30_seconds(world):
    world.files.put_all({f"/{n:03}.md": "old" for n in range(600)})
    world.service.delay = 30
    k = await world.mount()
    assert await k.cat("/001.md") == b"old"
    await k.append("/001.md", b" new")
    await k.save("/new.md", b"new")
    world.files.delete("/002.md")
    assert len(await k.ls()) == 600
    assert world.files.contents("/001.md") == [b"old", b"old new"]
    assert world.service.count("UpdateItem", "AddItem") == 2


@pytest.mark.parametrize(("delay", "bound"), [(ROUND_TRIP, 7), (15, 22), (30, 37)])
async def test_a_read_that_is_stuck_is_sent_again(world, delay, bound):
    world.files.put("/a.md", "text")
    world.service.delay = delay
    k = await world.mount(metadata_ttl=600)
    world.service.inject(faults.stall(applied=False), "GetItem")
    with trio.fail_after(bound):
        assert await k.cat("/a.md") == b"text"


async def test_a_late_reply_before_an_outage_does_not_lengthen_the_wait(world):
    world.files.put("/a.md", "text")
    world.service.delay = 8
    k = await world.mount(metadata_ttl=600)
    world.service.inject(faults.stall(applied=False), "GetItem", times=2)
    with trio.fail_after(32), fails_with(errno.EAGAIN):
        await k.cat("/a.md")


@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize("name", ["/d/{}.md", "/d/missing-{}.md"])
async def test_reads_that_queue_in_an_outage_do_not_add_up(world, outage, name):
    world.files.put_all({f"/d/{n}.md": "text" for n in range(40)})
    k = await world.mount()
    await trio.sleep(LONGER_THAN_ANY_TTL)
    begin, bound = OUTAGES[outage]
    begin(world.service)
    one_lookup_at_a_time = trio.Lock()

    async def read(path):
        async with one_lookup_at_a_time:
            for _ in range(2):  # The kernel repeats a lookup of a name that it knew.
                with fails_with(errno.EAGAIN):
                    await k.stat(path)

    with trio.fail_after(bound):
        async with trio.open_nursery() as nursery:
            for n in range(40):
                nursery.start_soon(read, name.format(n))
    world.service.start()
    world.service.heal()
    await trio.sleep(2.1)
    assert [await k.cat(f"/d/{n}.md") for n in range(40)] == [b"text"] * 40


@pytest.mark.parametrize("traits", [{Trait.WHOLE_SECONDS}, {Trait.BARE_LISTINGS}], ids=str)
async def test_mtime_differs_whenever_content_does(world):
    world.service.service.clock = lambda: 1_700_000_000
    k = await world.mount()
    times = []
    for text in ("a", "b", "c"):
        world.files.put("/a.md", text)
        await trio.sleep(LONGER_THAN_ANY_TTL)
        times.append((await k.stat("/a.md")).mtime_ns)
        if text == "b":
            await k.unlink("/a.md")
    assert len(set(times)) == 3


@pytest.mark.parametrize(
    ("traits", "timeout"),
    [(ALL, 900), (ALL_IN_REAL_TIME, 60), (ALL_IN_REAL_TIME - {Trait.CLOCK_NUMBERS}, 60)],
    ids=["all", "all but slow", "one counter"],
)
async def test_two_mounts_append_to_shared_files_while_requests_fail(world, timeout):
    mounts = [await world.mount(mutation_timeout=timeout) for _ in range(2)]
    dice, lines = random.Random(1), {"/a.md": [], "/b.md": []}
    world.service.choose(lambda _: dice.choice(FAULTS) if dice.random() < 0.1 else None)

    async def append(k, name):
        for number in range(30):
            path, line = dice.choice(list(lines)), f"{name} {number}\n".encode()
            await k.append(path, line)
            lines[path].append(line)

    async with trio.open_nursery() as nursery:
        for name, k in enumerate(mounts):
            nursery.start_soon(partial(append, k, name))
    for path, expected in lines.items():
        assert sorted(world.files.get(path).splitlines(keepends=True)) == sorted(expected)


@pytest.mark.parametrize("flags", [APPEND, OVERWRITE, READ], ids=["append", "overwrite", "read"])
@pytest.mark.parametrize("path", ["/log.md", "/deep/down/log.md"])
async def test_a_file_that_changes_faster_than_replies_come_can_be_opened(world, flags, path):
    """The kernel repeats an open only once, however long its lookups take."""
    world.files.put(path, "x" * 20_000)  # too large for its text to come along with a stat
    k = await world.mount()
    await k.stat(path)
    world.service.delay = 5

    def add_a_line():
        world.files.put(path, world.files.get(path) + b"theirs\n")

    world.service.inject(faults.before(add_a_line), "GetItem", "ListItems", times=None)
    handle = await k.open(path, flags)
    world.service.heal()
    if flags == READ:
        assert k.read(handle) in world.files.contents(path)
    await k.close(handle)
