import random

import pytest
import trio

from agent_memory_fuse.client.writer import LONGEST_TURN
from agent_memory_fuse.model.errors import StoreError
from tests.support import faults

WRITES = ("AddItem", "UpdateItem", "DeleteItem")


def scope_lock():
    """As the real service does, refuse a write while another is in flight."""
    lock = trio.Lock()

    async def fault(exchange):
        if lock.locked():
            return await faults.refuse(409, "LOCK_CONFLICT")(exchange)
        async with lock:
            return await faults.stall(0.05, applied=False)(exchange)

    return fault


async def test_a_mounts_own_writes_never_meet_on_the_scopes_lock(service, store, autojump_clock):
    service.inject(scope_lock(), *WRITES, times=None)
    async with trio.open_nursery() as nursery:
        for n in range(150):
            nursery.start_soon(store.create, f"/{n}.md", b"")
    assert len(service.files.all()) == len(service.log) == 150


async def test_a_stalled_write_holds_up_another_for_a_moment(
    service, store, nursery, autojump_clock
):
    service.inject(faults.stall(applied=False), "AddItem", path="/stalled.md")
    nursery.start_soon(store.create, "/stalled.md", b"")
    await trio.sleep(0.01)
    await store.create("/other.md", b"")
    assert trio.current_time() <= LONGEST_TURN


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
