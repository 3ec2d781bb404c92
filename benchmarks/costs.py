"""What grows with a scope: requests, memory, the database, and the time to mount."""

import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

from benchmarks.ours import in_round_trips, mounts_in, peak_rss_mib, requests
from benchmarks.reads import search_cold
from benchmarks.run import GREP, medians, scope, timed
from benchmarks.table import Row

_MIB = 2**20


def history(run):
    once, often = list(run.contents)[:2]
    others = dict.fromkeys(list(run.contents)[2:], "changed\n")
    changes = [*({often: f"version {number}\n"} for number in range(129)), others]
    with run.served(changes=changes) as service:
        mounts = run.mounts(service)
        for work, command, path in (
            ("`diff` of a file with one version", ["diff"], once),
            ("`history --limit 5` of a file with 130", ["history", "--limit", "5"], often),
        ):

            def measure(mount, command=command, path=path):
                before = requests(mount)
                mount.cli(*command, mount.path / path[1:])
                return [requests(mount) - before]

            yield Row(work, *medians(measure, mounts, runs=1), "requests")


def large_folder(run):
    with run.served(scope(1, 20_000)) as service:
        seconds, counts = search_cold(run, service, GREP, runs=1)
        yield Row("Cold `grep -r` of 20,000 files in one folder", seconds, "s")
        yield Row("", counts, "requests")
        with _busy_machine():
            _, counts = search_cold(run, service, GREP, runs=1)
        yield Row("The same on a busy machine", counts, "requests")


@contextmanager
def _busy_machine():
    with ExitStack() as stack:
        for _ in range(2 * os.cpu_count()):
            # A session each, as the mount has, since Linux may share the cores out by session.
            spinner = subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True)
            stack.enter_context(spinner)
            stack.callback(spinner.kill)
        yield


def database(run):
    def measure(version):
        folder = run.new_folder()
        with mounts_in(folder) as mounts:
            flags = ["--local", "--database", folder / "memory.db"]
            mount = mounts.start(None, *flags, env=version.env)
            timed("for n in $(seq 1000); do printf '%099d\\n' $n >> log.md; done", mount.path)
            mount.stop()
        return [sum(file.stat().st_size for file in folder.glob("memory.db*")) / _MIB]

    work = "`--local` database after 1,000 appends of 100 bytes"
    yield Row(work, *medians(measure, run.versions, runs=1), "MiB")


def footprint(run):
    def measure(version):
        start = time.perf_counter()
        mount = service.mount(version)
        mounting = time.perf_counter() - start
        timed(GREP, mount.path)
        rss = peak_rss_mib(mount)
        mount.stop()
        return mounting * 1000, rss

    with run.served() as service:
        mounting, rss = medians(measure, run.versions, runs=5)
    yield Row("Mounting", mounting, "ms", in_round_trips(mounting))
    yield Row("Peak RSS, with a cold `grep -r`", rss, "MiB")
    with run.served(scope(size=100 * 1024)) as service:
        _, rss = medians(measure, run.versions, runs=1)
    yield Row("The same with files of 100 KiB", rss, "MiB")
