"""Saves, as a shell makes them."""

import itertools
from contextlib import ExitStack
from statistics import mean

from benchmarks import rclone
from benchmarks.ours import in_round_trips, requests
from benchmarks.run import GREP, medians, scope, timed
from benchmarks.table import RCLONE, Row

# Logs that began from one template, in ten folders.
_LOGS = {f"/{folder:03}/log.md": "# Log\n" for folder in range(0, 40, 4)}
_APPEND = "for log; do echo line >> .$log; done"
_APPENDERS = """
for writer in $(seq 16); do
    for line in $(seq 8); do echo $writer $line >> $1; done &
done
wait
test $(wc -l < $1) = 129
"""


def append(run):
    def measure(folder):
        timed(GREP, folder)
        return [timed(_APPEND, folder, *_LOGS) * 1000 / len(_LOGS)]

    with run.served(scope(40, 48) | _LOGS) as service:
        folders = {column: mount.path for column, mount in run.mounts(service).items()}
        for folder in folders.values():
            timed(GREP, folder)
        [times] = medians(measure, folders, runs=5)
    yield Row("An append to each of ten files, after a search", times, "ms", in_round_trips(times))


def save(work, script, run):
    untouched = (f"{number:03}" for number in itertools.count())

    def measure(folder):
        name = next(untouched)
        return [mean(timed(script, folder, name, number) for number in range(10)) * 1000]

    with run.served(scope(40, 48)) as service, ExitStack() as stack:  # room for new files
        folders = {column: mount.path for column, mount in run.mounts(service).items()}
        # Without its cache, rclone answers sed with EIO.
        if run.with_rclone and not script.startswith("sed"):
            folders[RCLONE] = stack.enter_context(run.rclone(rclone.FOR_WRITES))
        [times] = medians(measure, folders, runs=3)
    yield Row(work, times, "ms", in_round_trips(times))


def move(run):
    def measure(version):
        with run.served(scope(1, 500)) as service:
            return [timed("mv 000 moved", service.mount(version).path) * 1000]

    [times] = medians(measure, run.versions, runs=1)
    yield Row("`mv` of a folder of 500 files", times, "ms", in_round_trips(times))


def appenders(run):
    with run.served(_LOGS) as service:
        logs = iter(_LOGS)

        def measure(mount):
            before = requests(mount, "UpdateItem")
            seconds = timed(_APPENDERS, mount.path, f".{next(logs)}")
            return seconds, requests(mount, "UpdateItem") - before

        seconds, counts = medians(measure, run.mounts(service), runs=3)
    yield Row("16 processes append 8 lines each to one file", seconds, "s")
    yield Row("", counts, "writes")
