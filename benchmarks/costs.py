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
_LATEST = ("history", "--limit", "5")


def _requests_of(run, command, changes):
    """`command(folder)` gives the arguments, for a mount at `folder`."""

    def measure(mount):
        before = requests(mount)
        mount.cli(*command(mount.path))
        return [requests(mount) - before]

    with run.served(changes=changes) as service:
        return medians(measure, run.mounts(service), runs=1)[0]


def _versions(count):
    return [{"/000/00001.md": f"version {number}\n"} for number in range(count - 1)]


def _busy_scope(run):
    return [*_versions(130), dict.fromkeys(list(run.contents)[2:], "changed\n")]


def diff(run):
    counts = _requests_of(run, lambda top: ["diff", top / "000/00000.md"], _busy_scope(run))
    yield Row("`diff` of a file with one version", counts, "requests")


def history_of_file(run):
    counts = _requests_of(run, lambda top: [*_LATEST, top / "000/00001.md"], _busy_scope(run))
    yield Row("`history --limit 5` of a file with 130", counts, "requests")


def history_of_scope(run):
    counts = _requests_of(run, lambda top: [*_LATEST, top], _versions(20_000))
    yield Row("The same of the scope, where one file has 20,000", counts, "requests")


def redact(run):
    (secret := run.new_folder() / "secret").write_text("a text that no version has")
    command = ["redact", "--containing-file", secret, "--dry-run", "--mountpoint"]
    counts = _requests_of(run, lambda top: [*command, top], [])
    yield Row("`redact --containing-file`, searching 2,000 versions", counts, "requests")


def large_folder(run):
    with run.served(scope(1, 20_000)) as service:
        seconds, counts = search_cold(run, service, GREP, runs=1)
    yield Row("Cold `grep -r` of 20,000 files in one folder", seconds, "s")
    yield Row("", counts, "requests")


def large_folder_when_busy(run):
    with run.served(scope(1, 20_000)) as service, _busy_machine():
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


def _footprint(run, contents, runs):
    def measure(version):
        start = time.perf_counter()
        mount = service.mount(version)
        mounting = time.perf_counter() - start
        timed(GREP, mount.path)
        rss = peak_rss_mib(mount)
        mount.stop()
        return mounting * 1000, rss

    with run.served(contents) as service:
        return medians(measure, run.versions, runs)


def footprint(run):
    mounting, rss = _footprint(run, run.contents, runs=5)
    yield Row("Mounting", mounting, "ms", in_round_trips(mounting))
    yield Row("Peak RSS, with a cold `grep -r`", rss, "MiB")


def footprint_of_large_files(run):
    _, rss = _footprint(run, scope(size=100 * 1024), runs=1)
    yield Row("The same with files of 100 KiB", rss, "MiB")
