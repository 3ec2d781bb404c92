"""A push of many files, whose writes go side by side."""

import pytest
import trio

from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.sync.state.database import State
from tests.support import faults
from tests.sync import kills

FILES = {f"{n:03}.md": str(n) for n in range(300)}


@pytest.fixture
def dialect():
    return Dialect.CURRENT


async def round_trips_of_push(here, seconds):
    here.write(FILES)
    began = trio.current_time()
    await here.sync()
    return (trio.current_time() - began) / seconds


async def test_writes_share_round_trips_and_commits(here, remote, scope, monkeypatch):
    commits, commit = [], State.commit

    def counted(state):
        commits.append(state._sql.in_transaction)
        commit(state)

    monkeypatch.setattr(State, "commit", counted)
    assert await round_trips_of_push(here, remote.delay) < len(FILES) / 6
    assert sum(commits) < len(FILES) / 4
    assert len(scope.all()) == remote.count("AddItem") == len(FILES)


@pytest.mark.parametrize("seconds", [0.02, 1, 4, 30])
async def test_a_service_that_locks_the_scope_is_kept_busy(here, remote, scope, seconds):
    remote.delay = 0
    remote.inject(faults.scope_lock(seconds), "AddItem", times=None)
    assert await round_trips_of_push(here, seconds) < len(FILES) * 1.05
    assert len(scope.all()) == len(FILES)
    assert remote.count("AddItem") <= len(FILES) + 6


@pytest.mark.parametrize("steps", [250, 401, 620])
async def test_a_kill_with_many_writes_under_way(here, remote, scope, monkeypatch, steps):
    """The other writer's edits would be conflicts, had the state lost a write."""
    kills.count_disk_steps(monkeypatch)
    remote.choose(lambda exchange: kills.counting_steps(faults.behave))
    here.write(FILES)
    with kills.killed_after(steps) as life:
        await here.sync()
    assert life.was_killed
    theirs = dict.fromkeys(scope.all(), "theirs")
    scope.put_all(theirs)
    await here.sync()
    expected = FILES | {path[1:]: text for path, text in theirs.items()}
    assert here.files() == {name: text.encode() for name, text in expected.items()}
    assert len(scope.history()) == len(FILES) + len(theirs)
