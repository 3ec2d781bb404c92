"""Searches."""

import time
from contextlib import ExitStack
from statistics import median

from agent_memory_fuse.model.items import Dialect
from benchmarks import floor, rclone
from benchmarks.ours import in_round_trips, requests
from benchmarks.run import GREP, medians, scope, timed
from benchmarks.table import OURS, RCLONE, Row, number

RG = "rg -c needle ."
FIND = "find . -ls"
FLOOR = "floor"
IDLE = 11  # seconds, which is longer than any TTL


def search_cold(run, service, script, runs):
    """On fresh mounts: the seconds and the requests."""

    def measure(version):
        mount = service.mount(version)
        before = requests(mount)
        figures = timed(script, mount.path), requests(mount) - before
        mount.stop()
        return figures

    return medians(measure, run.versions, runs)


def cold(run):
    for name, script in (("`grep -r`", GREP), ("`rg`", RG)):
        with run.served() as service:
            seconds, counts = search_cold(run, service, script, runs=5)
        if run.with_rclone:
            with run.rclone(rclone.FOR_READS) as path:
                seconds[RCLONE] = timed(script, path)
        yield Row(f"Cold {name}", seconds, "s", run.against_baseline(seconds))
        yield Row("", counts, "requests")


def warm(run):
    tmpfs = run.on_tmpfs()

    def row(work, script, folders):
        def measure(folder):
            timed(script, folder)
            pairs = [(timed(script, folder), timed(script, tmpfs)) for _ in range(5)]
            return [median(seconds) * 1000 for seconds in zip(*pairs, strict=True)]

        here, there = medians(measure, folders, runs=3)
        remark = f"{number(here[OURS] / there[OURS])} times tmpfs's {there[OURS]:.0f} ms"
        if FLOOR in here:
            remark += f", and {here[OURS] / here[FLOOR]:.1f} times the floor's {here[FLOOR]:.0f} ms"
        return Row(work, here, "ms", remark)

    with run.served() as service, ExitStack() as stack:
        folders = {column: mount.path for column, mount in run.mounts(service).items()}
        folders[FLOOR] = stack.enter_context(floor.mounted(run.new_folder(), tmpfs))
        if run.with_rclone:
            folders[RCLONE] = stack.enter_context(run.rclone(rclone.FOR_READS))
            timed("find . -type f | xargs -P 16 -n 50 cat", folders[RCLONE])
        yield row("Warm `grep -r`", GREP, folders)
        yield row("Warm `rg`", RG, folders)
        yield row("Warm `find -ls`", FIND, folders)
        merging = service.mount(run.versions[OURS], "--merge")
        yield row("Warm `grep -r` with `--merge`", GREP, {OURS: merging.path})


def idle(run):
    """Each kind of work has mounts of its own, so that one pause serves them all."""
    with run.served() as service:
        searched, listed, unread = (run.mounts(service) for _ in range(3))
        for mount in searched.values():
            timed(GREP, mount.path)
        rounds = iter(range(100))

        def measure(column):
            if column == OURS:
                time.sleep(IDLE)
            before = [requests(mounts[column]) for mounts in (searched, unread)]
            timed(f"cat {next(rounds):03}/00010.md", unread[column].path)
            return (
                timed(GREP, searched[column].path),
                timed("ls 020", listed[column].path) * 1000,
                requests(searched[column]) - before[0],
                requests(unread[column]) - before[1],
            )

        seconds, ls, counts, cat = medians(measure, {name: name for name in run.versions}, runs=3)
    yield Row("`grep -r` after idling", seconds, "s", run.against_baseline(seconds))
    yield Row("", counts, "requests")
    yield Row("`ls` of a folder after idling", ls, "ms", in_round_trips(ls))
    yield Row("One cold `cat`", cat, "requests")


def shapes(run):
    for work, contents, dialect in (
        ("Cold `grep -r`, all in one folder", scope(1, len(run.contents)), Dialect.CURRENT),
        ("Cold `grep -r`, `legacy`", run.contents, Dialect.LEGACY),
    ):
        with run.served(contents, dialect=dialect) as service:
            seconds, _ = search_cold(run, service, GREP, runs=3)
        yield Row(work, seconds, "s", run.against_baseline(seconds))
