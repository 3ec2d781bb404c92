"""Agents that read, edit and write one file, with no retry in their code."""

import errno
import json
import os
import random
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import faults
from tests.support.mounts import both_dialects
from tests.support.place import NO_CACHES

AGENT = """
import os, pathlib, sys
name, how = sys.argv[1:]
memory = pathlib.Path("MEMORY.md")
for number in range(25):
    text = memory.read_text().replace("\\n## Later", f"- {name} learned {number}\\n\\n## Later")
    if how == "in place" or (how == "either way" and name < "agent2"):
        memory.write_text(text)
    else:
        side = pathlib.Path(f"MEMORY.md.tmp.{name}")
        side.write_text(text)
        side.replace(memory)
"""
SPOILERS = [
    faults.throttle(),
    *(faults.drop(applied=applied) for applied in (False, True)),
    *(faults.server_error(applied=applied) for applied in (False, True)),
]


@pytest.mark.parametrize(
    ("mount_count", "how", "dialect"),
    [
        (1, "in place", "current"),
        (1, "by rename", "legacy"),
        (1, "either way", "current"),
        (4, "in place", "legacy"),
        (4, "by rename", "current"),
    ],
)
def test_four_agents_add_25_bullets_each_while_requests_fail(service, mounts, mount_count, how):
    service.files.put("/MEMORY.md", "# Memory\n\n- first\n\n## Later\n")
    launched = [mounts.launch(service, "--merge") for _ in range(mount_count)]
    started = [mount.wait_until_mounted() for mount in launched]
    rng = random.Random(1)
    service.choose(lambda exchange: rng.choice(SPOILERS) if rng.random() < 0.1 else None)

    def work(number):
        agent = [sys.executable, "-ISc", AGENT, f"agent{number}", how]
        started[number % mount_count].sh(shlex.join(agent), timeout=120)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    bullets = [f"- agent{agent} learned {number}" for agent in range(4) for number in range(25)]
    lines = service.files.get("/MEMORY.md").decode().splitlines()
    assert sorted(lines[3:-2]) == sorted(bullets)
    assert lines[:3] + lines[-2:] == ["# Memory", "", "- first", "", "## Later"]
    assert [mount.recovered() for mount in started] == [[]] * mount_count


def edit_after(here, meanwhile, text):
    """As this process: read, let `meanwhile` happen, and write."""
    (here / "M.md").read_text()
    here.put({"M.md": meanwhile})
    here.sh("grep -r theirs .")
    (here / "M.md").write_text(text)


@both_dialects
@pytest.mark.parametrize("flags", [NO_CACHES])
def test_another_programs_search_does_not_lift_the_guard(here):
    here.put({"M.md": "a\n"})
    with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
        edit_after(here, "a\ntheirs\n", "a\nmine\n")
    assert here.stored() == {"M.md": b"a\ntheirs\n"}


@pytest.mark.parametrize("flags", [(*NO_CACHES, "--merge")])
def test_a_merge_is_one_version_and_a_conflict_is_kept_and_both_are_counted(here):
    here.put({"M.md": "- tea\n"})
    edit_after(here, "- tea\n- theirs\n", "- tea\n- mine\n")
    assert here.versions("M.md")[1:] == [b"- tea\n- theirs\n", b"- tea\n- theirs\n- mine\n"]

    with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
        edit_after(here, "- green tea\n- theirs\n- mine\n", "- black tea\n- theirs\n- mine\n")
    assert here.stored() == {"M.md": b"- green tea\n- theirs\n- mine\n"}
    assert here.recovered() == [("M.md", b"- black tea\n- theirs\n- mine\n")]
    status = here.mount.status()
    assert (status["merges"], status["merge_conflicts"]) == (1, 1)
    assert "tea" not in here.log + json.dumps(status)
