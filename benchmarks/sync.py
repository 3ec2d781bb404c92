"""What `sync` costs, as a Markdown table. It takes a few minutes.

The real command runs against the service on loopback, which takes 20 ms for each request.

Round trips are the longest chain of requests, counted on a virtual clock. Memory is the peak
resident set. `legacy` can't list contents, so there a first pull takes a request for each file.
"""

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
# The command, which then says its CPU time, how many notes it opened, and its peak memory.
OBSERVED = """
import atexit, re, sys, time
opened = []
def note(event, details):
    if event == "open" and isinstance(details[0], bytes) and details[0].endswith(b".md"):
        opened.append(details[0])
def tell():
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(time.process_time(), len(opened), peak, file=sys.stderr)
sys.addaudithook(note)
atexit.register(tell)
import agent_memory_fuse.__main__
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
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
    cpu_seconds, files_read, kib = done.stderr.split()[-3:]
    return Cost(seconds, float(cpu_seconds), service.count(), int(files_read), int(kib) / 1024)


def pull_and_idle(home, contents):
    home.mkdir()
    with loopback_service(delay=ROUND_TRIP) as service:
        service.files.put_all(contents)
        costs = measure(service, home, "notes"), measure(service, home, "notes")
    assert files_in(home / "notes") == {path[1:]: text.encode() for path, text in contents.items()}
    return costs


def count_first_pull(home, contents):
    """Its requests, and their longest chain, on a clock that moves only while all tasks wait."""

    async def pull():
        with in_process_service(delay=ROUND_TRIP) as service:
            service.files.put_all(contents)
            service.log.clear()
            start = trio.current_time()
            await Synced(service, home).sync()
            return service.count(), round((trio.current_time() - start) / ROUND_TRIP)

    return in_virtual_time(pull)


def in_virtual_time(work):
    async def run_here(function, *args):  # the clock wouldn't wait for a thread
        return function(*args)

    with mock.patch.object(trio.to_thread, "run_sync", run_here):
        return trio.run(work, clock=trio.testing.MockClock(autojump_threshold=0))


def row(work, cost):
    counts = f"{cost.requests:,} | {cost.files_read:,} | {cost.mib:.0f}"
    print(f"| {work} | {counts} | {cost.seconds:.1f} | {cost.cpu_seconds:.1f} |", flush=True)


def main():
    contents = notes(FOLDERS)
    flat = {"/" + path[1:].replace("/", "-"): text for path, text in contents.items()}
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        print("| First pull | Requests | Round trips |\n|---|---|---|")
        for layout, files in ((f"In {FOLDERS} folders", contents), ("In one folder", flat)):
            requests, round_trips = count_first_pull(home / layout, files)
            print(f"| {layout} | {requests} | {round_trips} |", flush=True)
        print(
            "\n| Work | Requests | Files read | MiB | Seconds | CPU seconds |\n" + "|---" * 6 + "|"
        )
        small = pull_and_idle(home / "small", contents)
        large = pull_and_idle(home / "large", notes(10 * FOLDERS))
        works = list(zip(("First pull", "Nothing to do"), small, large, strict=True))
        for work, few, many in works:
            row(work, few)
            row(f"{work}, ten times the files", many)
    print()
    for work, few, many in works:
        print(
            f"{work}: ten times the files take {many.seconds / few.seconds:.1f} times as long, "
            f"and {many.cpu_seconds / few.cpu_seconds:.1f} times the CPU."
        )


if __name__ == "__main__":
    main()
