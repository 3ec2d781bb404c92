"""What `sync` costs, as a Markdown table. It takes a few minutes.

The real command runs against the service on loopback, which takes 20 ms for each request.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import trio
import trio.testing

from benchmarks.ours import ROUND_TRIP
from tests.support.mounts import environment
from tests.support.service import in_process_service, loopback_service
from tests.sync.places import Synced, files_in

FOLDERS, FILES_IN_EACH, SIZE = 40, 50, 2048
# The command, which then says how many notes it opened, and its peak memory.
OBSERVED = """
import atexit, os, re, sys
opened = []
def note(event, details):
    if event == "open" and isinstance(details[0], bytes) and details[0].endswith(b".md"):
        opened.append(details[0])
def tell():
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(len(opened), peak, file=sys.stderr)
sys.addaudithook(note)
atexit.register(tell)
import agent_memory_fuse.__main__
"""


class Cost(NamedTuple):
    seconds: float
    requests: int
    files_read: int
    mib: float


def notes(folders):
    paths = (f"/{d:03}/{n:04}.md" for d in range(folders) for n in range(FILES_IN_EACH))
    return {path: path.ljust(SIZE - 1, "x") + "\n" for path in paths}


def measure(service, home, folder, *flags):
    command = [sys.executable, "-c", OBSERVED, "sync", *service.flags, *flags, home / folder]
    service.log.clear()
    start = time.perf_counter()
    done = subprocess.run(command, env=environment(home), capture_output=True, check=True)
    seconds = time.perf_counter() - start
    files_read, kib = map(int, done.stderr.split()[-2:])
    return Cost(seconds, service.count(), files_read, kib / 1024)


def pull_and_idle(home, contents):
    home.mkdir()
    with loopback_service(delay=ROUND_TRIP) as service:
        service.files.put_all(contents)
        costs = measure(service, home, "notes"), measure(service, home, "notes")
    assert files_in(home / "notes") == {path[1:]: text.encode() for path, text in contents.items()}
    return costs


def push(home, count):
    with loopback_service(delay=ROUND_TRIP) as service:
        os.unlink(home / "notes/.amf-sync")
        cost = measure(service, home, "notes", "--direction=push")
        assert len(service.files.all()) == count
    return cost


def round_trips_of_first_pull(home, contents):
    """The longest chain of requests, on a clock that moves only while all tasks wait."""

    async def pull():
        with in_process_service(delay=ROUND_TRIP) as service:
            service.files.put_all(contents)
            start = trio.current_time()
            await Synced(service, home).sync()
            return round((trio.current_time() - start) / ROUND_TRIP)

    async def run_here(function, *args):  # the clock wouldn't wait for a thread
        return function(*args)

    with mock.patch.object(trio.to_thread, "run_sync", run_here):
        return trio.run(pull, clock=trio.testing.MockClock(autojump_threshold=0))


def row(work, value, unit, most=None):
    figure = f"{value:,}" if isinstance(value, int) else f"{value:.1f}"
    target = "" if most is None else f"≤ {most}" + ", **missed**" * (value > most)
    print(f"| {work} | {figure} {unit} | {target} |", flush=True)


def main():
    contents = notes(FOLDERS)
    print("| Work | Cost | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        pull, idle = pull_and_idle(home / "small", contents)
        row("First pull", pull.requests, "requests", 150)
        row("", round_trips_of_first_pull(home / "virtual", contents), "round trips", 120)
        row("", pull.mib, "MiB", 60)
        row("", pull.seconds, "s")
        row("Nothing to do", idle.requests, "requests", 25)
        row("", idle.files_read, "files read", 0)
        row("", idle.mib, "MiB", 60)
        row("", idle.seconds, "s")
        pushed = push(home / "small", len(contents))
        row("First push", pushed.requests, "requests")
        row("", pushed.mib, "MiB", 60)
        row("", pushed.seconds, "s")
        large_pull, large_idle = pull_and_idle(home / "large", notes(10 * FOLDERS))
        for work, large, small in (
            ("First pull", large_pull, pull),
            ("Nothing to do", large_idle, idle),
        ):
            row(f"{work}, ten times the files", large.seconds / small.seconds, "times as long", 10)
            row("", large.requests, "requests")
            row("", large.mib, "MiB")


if __name__ == "__main__":
    main()
