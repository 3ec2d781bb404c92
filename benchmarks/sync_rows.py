"""`sync` in the main table: a first push, and a watch with nothing to do."""

import tempfile
import time
from pathlib import Path
from statistics import median

import trio

from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.sync.plan.steps import Wishes
from benchmarks.ours import ROUND_TRIP
from benchmarks.sync import in_virtual_time, measure
from benchmarks.table import OURS, Row
from tests.support import faults
from tests.support.service import in_process_service, loopback_service
from tests.sync.places import Synced, write_files

_BASELINE_SAMPLE = 200
_INTERVAL, _PASSES = 10, 60


def first_push(run, *, is_locked):
    async def seconds_per_write():
        seconds = []
        async with service.connect(scope=Scope("baseline")) as connection:
            for path, text in list(run.contents.items())[:_BASELINE_SAMPLE]:
                start = time.perf_counter()
                await connection.store.create(path, text.encode())
                seconds.append(time.perf_counter() - start)
        return median(seconds)

    with (
        tempfile.TemporaryDirectory() as home,  # on a disk, where a commit takes time
        loopback_service(delay=ROUND_TRIP) as service,
    ):
        baseline = trio.run(seconds_per_write) * len(run.contents)
        if is_locked:
            service.delay = 0
            service.inject(faults.scope_lock(ROUND_TRIP), "AddItem", times=None)
            service.inject(
                faults.stall(ROUND_TRIP, applied=False), "GetItem", "ListItems", times=None
            )
        write_files(Path(home, "notes"), {path[1:]: text for path, text in run.contents.items()})
        cost = measure(service, Path(home), "notes")
        assert service.files.all() == {path: text.encode() for path, text in run.contents.items()}
    work = "The same, where a write locks the scope" if is_locked else "First push by `sync`"
    remark = f"{baseline / cost.seconds:.2f} times the speed of one bare write at a time"
    yield Row(work, {OURS: cost.seconds}, "s", remark)
    yield Row("", {OURS: cost.requests}, "requests", f"and {cost.cpu_seconds:.1f} s of CPU")


def idle_watch(run):
    async def requests_by_pass():
        counts = []
        with in_process_service() as service:
            service.files.put_all(run.contents)
            async with Synced(service, run.new_folder()).syncer() as syncer:
                for _ in range(3 + _PASSES):
                    service.log.clear()
                    await syncer.sync_what_is_still(Wishes(), _INTERVAL)
                    counts.append(service.count())
        return counts[-_PASSES:]

    counts = in_virtual_time(requests_by_pass)
    remark = f"{sum(counts)} in ten minutes, with the full listings"
    yield Row("A pass of an idle `sync --watch`", {OURS: int(median(counts))}, "requests", remark)
