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


def cold(name, script, run):
    with run.served() as service:
        seconds, counts = search_cold(run, service, script, runs=5)
    if run.with_rclone:
        with run.rclone(rclone.FOR_READS) as path:
            seconds[RCLONE] = timed(script, path)
    yield Row(f"Cold {name}", seconds, "s", run.against_baseline(seconds))
    yield Row("", counts, "requests")


def _search_warm(script, folders, tmpfs):
    """By column, the milliseconds there and on tmpfs."""

    def measure(folder):
        timed(script, folder)
        pairs = [(timed(script, folder), timed(script, tmpfs)) for _ in range(5)]
        return [median(seconds) * 1000 for seconds in zip(*pairs, strict=True)]

    return medians(measure, folders, runs=3)


def warm(name, script, run):
    tmpfs = run.on_tmpfs()
    with run.served() as service, ExitStack() as stack:
        folders = {column: mount.path for column, mount in run.mounts(service).items()}
        folders[FLOOR] = stack.enter_context(floor.mounted(run.new_folder(), tmpfs))
        if run.with_rclone:
            folders[RCLONE] = stack.enter_context(run.rclone(rclone.FOR_READS))
            timed("find . -type f | xargs -P 16 -n 50 cat", folders[RCLONE])
        here, there = _search_warm(script, folders, tmpfs)
    remark = f"{number(here[OURS] / there[OURS])} times tmpfs's {there[OURS]:.0f} ms"
    remark += f", and {here[OURS] / here[FLOOR]:.1f} times the floor's {here[FLOOR]:.0f} ms"
    yield Row(f"Warm {name}", here, "ms", remark)


def warm_with_merge(run):
    with run.served() as service:
        flags = {OURS: ["--merge"], "plain": []}
        folders = {key: service.mount(run.versions[OURS], *flags[key]).path for key in flags}
        here, _ = _search_warm(GREP, folders, run.on_tmpfs())
    remark = f"{here[OURS] / here['plain']:.1f} times the {here['plain']:.0f} ms without it"
    yield Row("Warm `grep -r` with `--merge`", here, "ms", remark)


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


def cold_in_one_folder(run):
    return _cold_in(run, "all in one folder", scope(1, len(run.contents)), Dialect.CURRENT)


def cold_in_legacy(run):
    return _cold_in(run, "`legacy`", run.contents, Dialect.LEGACY)


def _cold_in(run, shape, contents, dialect):
    with run.served(contents, dialect=dialect) as service:
        seconds, _ = search_cold(run, service, GREP, runs=3)
    yield Row(f"Cold `grep -r`, {shape}", seconds, "s", run.against_baseline(seconds))
