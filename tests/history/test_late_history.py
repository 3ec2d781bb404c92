"""History that shows a write late, times that tie, and a service whose clock isn't ours."""

import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import trio

from agent_memory_fuse.app.ops.history import Point
from agent_memory_fuse.cli.options.values import parse_time
from agent_memory_fuse.history import queries
from agent_memory_fuse.history.revert.undo import plan_undo
from agent_memory_fuse.history.snapshot import open_snapshot
from agent_memory_fuse.model.items import Dialect
from tests.client.scripted import listing, scripted_store
from tests.support import faults
from tests.support.mounts import both_dialects
from tests.support.traits import LAG, Trait


@both_dialects
async def test_undo_waits_for_what_history_does_not_show_yet(world):
    await world.play("put a A; put b B", session="earlier")
    await world.play("put a 1; put a 2; rm b; put n 3", wait=False)
    plan = await plan_undo(world.archive, "agent")
    await world.apply(plan)
    assert (world.state(), plan.left_alone) == ({"a": "A", "b": "B"}, [])


@both_dialects
async def test_a_snapshot_has_the_last_of_several_versions_within_a_second(world):
    await world.play("put a 1; put a 2; put a 3")
    then = world.now()
    await world.play("put a 4")
    snapshot = await open_snapshot(world.store, then)
    assert (await snapshot.get("/a.md", with_content=True)).content == b"3"


@pytest.mark.parametrize("skew", [-600, 0, 600])
@pytest.mark.parametrize("status", [200, 400])
async def test_an_age_is_counted_on_the_services_clock(skew, status):
    def reply(_):
        date = datetime.fromtimestamp(int(time.time()) + skew, UTC).isoformat()
        return httpx.Response(status, json=listing(), headers={"x-ots-date": date})

    expected = datetime.now(UTC) + timedelta(seconds=skew - 120)
    async with scripted_store(reply) as (store, _):
        moment = await Point(None, parse_time("2m")).which(store)
        assert await Point(None, expected).which(store) == expected
    assert abs(moment - expected) < timedelta(seconds=5)


@pytest.mark.parametrize("dialect", [Dialect.LEGACY])
@pytest.mark.parametrize("others", [set(), {Trait.CLOCK_NUMBERS, Trait.WHOLE_SECONDS}])
@pytest.mark.parametrize("traits", [frozenset({Trait.LATE_HISTORY, Trait.ODD_PAGES})])
async def test_a_version_that_shows_only_once_its_page_was_read(world, others):
    async def slowly(exchange):
        await trio.sleep(LAG)
        return await faults.behave(exchange)

    world.service.service.traits |= others
    await world.play("put a 1; put a 2", wait=False)
    world.service.inject(slowly, "ListItemVersions", skip=2)  # the page after the first version's
    log = await queries.log(world.archive, "/a.md")
    assert [entry.operation for entry in log.versions] == ["modified", "created"]
