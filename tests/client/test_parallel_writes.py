import random

import pytest
import trio

from agent_memory_fuse.client.http.limiter import SHORTEST_TURN, WIDEST
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.scope import Scope
from tests.support import faults

WRITES = ("AddItem", "UpdateItem", "DeleteItem")


async def test_writes_seldom_meet_on_the_scopes_lock(service, autojump_clock):
    service.inject(faults.scope_lock(0.05), *WRITES, times=None)
    async with service.connect() as connection, trio.open_nursery() as nursery:
        for n in range(150):  # each by a writer of its own, as with the API's handles
            store = connection.to(service.store, Scope(), f"writer-{n}", None).store
            nursery.start_soon(store.create, f"/{n}.md", b"")
    assert len(service.files.all()) == 150
    assert service.count("AddItem") == 152


async def test_writes_widen_until_the_service_objects(service, store, autojump_clock):
    async def create(numbers):
        async with trio.open_nursery() as nursery:
            for n in numbers:
                nursery.start_soon(store.create, f"/{n}.md", b"")

    service.delay = 0.02
    await create(range(300))
    assert store.writes_at_once == WIDEST
    assert 300 / WIDEST < trio.current_time() / service.delay < 300 / 7
    service.inject(faults.scope_lock(0.05), *WRITES, times=None)
    await create(range(300, 350))
    assert store.writes_at_once == 2
    assert len(service.files.all()) == 350
    assert service.count("AddItem") <= 350 + 2 * WIDEST


async def test_a_stalled_write_holds_up_another_for_a_moment(
    service, store, nursery, autojump_clock
):
    service.inject(faults.stall(applied=False), "AddItem", path="/stalled.md")
    nursery.start_soon(store.create, "/stalled.md", b"")
    await trio.sleep(0.01)
    await store.create("/other.md", b"")
    assert trio.current_time() <= SHORTEST_TURN


@pytest.mark.parametrize("seed", range(3))
async def test_identical_appends_through_many_faults_land_once_each(service, seed, autojump_clock):
    dice = random.Random(seed)
    kinds = [faults.drop, faults.server_error, faults.stall]
    choices = [kind(applied=applied) for kind in kinds for applied in (True, False)]
    choices += [faults.throttle(), faults.refuse(409, "LOCK_CONFLICT"), faults.bad_signature()]
    service.choose(lambda _: dice.choice(choices) if dice.random() < 0.1 else None)
    service.delay = 0.02
    acknowledged, left_open = [], []

    async def append(store):
        while True:
            try:
                if base := await store.get("/log.md", with_content=True):
                    return await store.update(base, base.content + b"line\n")
                return await store.create("/log.md", b"line\n")
            except StoreError as error:
                if not error.is_conflict:
                    raise

    async def mount(session):
        async with service.connect(session=session) as connection:
            for _ in range(25):
                try:
                    acknowledged.append((await append(connection.store)).seq)
                except StoreError as error:
                    left_open.extend([error] * error.outcome_open)

    async with trio.open_nursery() as nursery:
        for session in "abc":
            nursery.start_soon(mount, session)
    lines = service.files.get("/log.md").count(b"line\n")
    assert len(set(acknowledged)) == len(acknowledged) >= 70
    assert len(acknowledged) <= lines <= len(acknowledged) + len(left_open)
