"""Lost replies, for a credential that may not read history."""

from functools import partial

import pytest
import trio

from agent_memory_fuse.client.lost_reply.recorded import has_landed
from agent_memory_fuse.client.lost_reply.verdict import Effect
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Operation, sha256
from tests.client.lost_reply.test_outcomes import (
    CALLS,
    FAULTS,
    LOST,
    NEVER_APPLIED,
    RESULTS,
    WRITES,
    assert_made_once,
    conflict,
    content_writes,
    every_write,
    ours,
    target,
)
from tests.client.scripted import fails
from tests.contract.listing import list_all
from tests.support import faults
from tests.support.clocks import use_virtual_time
from tests.support.traits import ALL_IN_REAL_TIME, Trait

NARROW = {Trait.NARROW_CREDENTIAL}
counting_by_one = pytest.mark.parametrize("traits", [NARROW], ids=["alone"])


@pytest.fixture(params=[NARROW, NARROW | ALL_IN_REAL_TIME], ids=["alone", "with the rest"])
def traits(request):
    return request.param


@pytest.fixture
async def old(service, store):
    service.files.put("/a.md", "old")
    [listed] = await list_all(store, "/")
    return listed


@pytest.fixture(autouse=True)
def virtual_time(request):
    use_virtual_time(request)


def put(store, old, write, text):
    return store.create("/new.md", text) if write == "create" else store.update(old, text)


async def assert_left_open(service, call):
    with trio.fail_after(5), pytest.raises(StoreError, match="may have been") as caught:
        await call
    assert (caught.value.outcome_open, caught.value.retryable) == (True, True)
    assert service.count(*WRITES) == 1


@every_write
@pytest.mark.parametrize("fault", FAULTS)
async def test_one_fault_is_not_seen(service, store, old, write, fault):
    service.inject(FAULTS[fault], *WRITES)
    assert_made_once(service, await CALLS[write](store, old))
    assert service.files.all() == RESULTS[write]


@content_writes
async def test_ours_is_found_under_what_another_has_appended(service, store, old, write):
    append = partial(service.files.put, target(write), "old\nours\ntheirs\n")
    service.inject(faults.after(append, LOST), *WRITES)
    made = await put(store, old, write, b"old\nours\n")
    assert (made.id, made.sha256) == (ours(service)[0].item_id, sha256(b"old\nours\n"))
    with fails(Reason.STALE_VERSION):  # so nothing that is built on it can drop their line
        await store.update(made, b"old\nours\nmore\n")


@counting_by_one
@pytest.mark.parametrize("write", CALLS)
async def test_a_write_that_was_overtaken_once_is_refused(service, store, old, write):
    path = "/new.md" if write == "create" else "/a.md"
    overtake = partial(service.files.put, path, "new\nand theirs")
    service.inject(faults.before(overtake, NEVER_APPLIED), *WRITES)
    with fails(conflict(write)):
        await CALLS[write](store, old)


@content_writes
@pytest.mark.parametrize("fault", [LOST, NEVER_APPLIED])
@pytest.mark.parametrize("text", [b"old\nours\n", b"old\nthe"], ids=["gone", "part of a line"])
async def test_text_that_may_have_been_overwritten_stays_in_doubt(
    service, store, old, write, fault, text
):
    def overwrite():
        for theirs in "first", "old\ntheirs and more\n":
            service.files.put(target(write), theirs)

    service.inject((faults.after if fault is LOST else faults.before)(overwrite, fault), *WRITES)
    await assert_left_open(service, put(store, old, write, text))


async def test_a_removal_of_the_last_line_is_not_proved_by_the_lines_before(service, store, old):
    old = await store.update(old, b"one\ntwo\n")

    def append_twice():
        for theirs in "one\ntwo\nthree\n", "one\ntwo\nthree\nfour\n":
            service.files.put("/a.md", theirs)

    service.log.clear()
    service.inject(faults.before(append_twice, NEVER_APPLIED), *WRITES)
    await assert_left_open(service, store.update(old, b"one\n"))


async def test_a_creation_that_has_moved_is_not_repeated(service, store, old):
    move = partial(service.files.rename, "/new.md", "/moved.md")
    service.inject(faults.after(move, LOST), *WRITES)
    await assert_left_open(service, store.create("/new.md", b"new"))


async def test_an_earlier_file_with_the_same_text_is_not_our_creation(service, store):
    clock = service.service.clock
    service.service.clock = lambda: clock() - 3600
    service.files.put("/theirs.md", "same")
    service.service.clock = clock
    await list_all(store, "/")  # as a mount does
    await trio.sleep(1)
    await store.create("/ours.md", b"same")
    for path in "/theirs.md", "/ours.md":
        service.inject(NEVER_APPLIED, *WRITES)
        with fails(Reason.ALREADY_EXISTS):
            await store.create(path, b"same")


async def test_a_recorded_write_is_settled_or_said_to_be_unknown(service, store, old):
    old = await store.get("/a.md", with_content=False)
    change = Effect(Operation.MODIFIED, old, "/a.md", sha256(b"new"), 3)
    ask = partial(has_landed, store, change, "ours", age=3600, longest_write=60)
    assert await ask() is False
    await store.update(old, b"new")
    assert await ask() is True
    service.files.put("/a.md", "theirs")
    assert await ask() is None
