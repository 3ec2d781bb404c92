"""Measure each scenario, or those named as arguments, and print a Markdown table."""

import signal
import subprocess
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path
from statistics import median

from agent_memory_fuse.model.items import Dialect
from benchmarks import rclone
from benchmarks.ours import ROUND_TRIP, peak_rss_mib, requests, served

FILES = 2000
IDLE = 15
GREP = "grep -rc needle ."
FIND = "find . -ls"
WRITES = {
    "Append": ("echo line $1 >> 000/0000.md", 1.5),
    "New file": ("echo text > 001/new-$1.md", 1.7),
    "Overwrite": ("echo text > 002/000$1.md", 2.6),
    "`sed -i`": ("sed -i s/needle/thread/ 003/000$1.md", 2.9),
}


def scope(folders, files, size=2048):
    def text(path):
        return f"needle in {path}\n".ljust(size - 1, "x") + "\n"

    paths = (f"/{folder:03}/{file:04}.md" for folder in range(folders) for file in range(files))
    return {path: text(path) for path in paths}


def timed(script, folder, *arguments):
    command = ["sh", "-c", script, "sh", *map(str, arguments)]
    signal.alarm(600)  # subprocess's own timeout polls, which would blur short times
    start = time.perf_counter()
    # Not to /dev/null, for which grep stops reading early.
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    seconds = time.perf_counter() - start
    signal.alarm(0)
    return seconds


def row(work, measured, value, unit, *, least=None, most=None):
    missed = (least is not None and value < least) or (most is not None and value > most)
    target = f"≥ {least}" if least is not None else f"≤ {most}" if most is not None else ""
    figure = f"{value:.0f}" if value >= 100 or isinstance(value, int) else f"{value:.1f}"
    print(
        f"| {work} | {measured} | {figure} {unit} | {target}{', **missed**' * missed} |", flush=True
    )


class Run:
    def __init__(self, folder):
        self.folder = folder
        self.contents = scope(40, 50)
        self.tmpfs = folder / "tmpfs"
        for path, text in self.contents.items():
            (self.tmpfs / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            (self.tmpfs / path[1:]).write_text(text)
        self.ours = {}  # what later scenarios compare themselves with

    @cached_property
    def baseline(self):
        with served(self.folder / "baseline", self.contents) as service:
            seconds = service.fetch_one_by_one(self.contents)
        row("Baseline", f"{seconds:.1f} s", seconds / FILES / ROUND_TRIP, "round trips a file")
        return seconds

    def cold_grep(self, service, runs=3):
        """The medians over fresh mounts: seconds, requests and peak RSS."""
        results = []
        for _ in range(runs):
            mount = service.mount()
            before = requests(mount)
            seconds = timed(GREP, mount.path)
            results.append((seconds, requests(mount) - before, peak_rss_mib(mount)))
            mount.stop()
        return tuple(map(median, zip(*results, strict=True)))

    def against_baseline(self, work, seconds, least):
        row(
            work,
            f"{seconds:.2f} s",
            self.baseline / seconds,
            "times the baseline's speed",
            least=least,
        )

    def against_tmpfs(self, work, script, folder, most):
        pairs = [(timed(script, folder), timed(script, self.tmpfs)) for _ in range(9)]
        ours, tmpfs = map(median, zip(*pairs, strict=True))
        measured = f"{ours * 1000:.0f} ms; tmpfs {tmpfs * 1000:.1f} ms"
        row(work, measured, ours / tmpfs, "times the time on tmpfs", most=most)
        return ours

    def reads(self):
        with served(self.folder / "reads", self.contents) as service:
            self.ours["cold"], count, self.ours["rss"] = self.cold_grep(service)
            self.against_baseline("Cold `grep -r`", self.ours["cold"], 25)
            row("", "", count, "requests", most=250)
            row("Peak RSS", "", self.ours["rss"], "MiB", most=70)
            mount = service.mount()
            timed(GREP, mount.path)
            self.ours["warm"] = self.against_tmpfs("Warm `grep -r`", GREP, mount.path, 40)
            time.sleep(1)  # so that every file needs confirming
            before = requests(mount)
            timed(GREP, mount.path)
            row("", "", requests(mount) - before, "requests", most=90)
            self.against_tmpfs("Warm `find -ls`", FIND, mount.path, 4)
            time.sleep(IDLE)
            self.against_baseline(f"`grep -r` after {IDLE} s idle", timed(GREP, mount.path), 45)

    def single_calls(self):
        with served(self.folder / "single", self.contents) as service:
            starts = []
            for _ in range(5):
                start = time.perf_counter()
                mount = service.mount()
                starts.append(time.perf_counter() - start)
            row(
                "Mount",
                f"{median(starts):.2f} s",
                median(starts) / ROUND_TRIP,
                "round trips",
                most=50,
            )
            time.sleep(IDLE)
            before = requests(mount)
            timed("cat 010/0010.md", mount.path)
            row("One cold `cat`", "", requests(mount) - before, "requests", most=2)
            self.in_round_trips("`ls` of a folder after idling", timed("ls 020", mount.path), 3)
            timed("rm 039/000?.md", mount.path)  # the scope is at its quota
            for work, (script, most) in WRITES.items():
                seconds = sum(timed(script, mount.path, number) for number in range(10)) / 10
                self.in_round_trips(work, seconds, most)

    def in_round_trips(self, work, seconds, most=None):
        row(work, f"{seconds * 1000:.0f} ms", seconds / ROUND_TRIP, "round trips", most=most)

    def one_folder(self):
        with served(self.folder / "flat", scope(1, FILES)) as service:
            self.against_baseline("Cold `grep -r`, one folder", self.cold_grep(service)[0], 14)

    def legacy(self):
        with served(self.folder / "legacy", self.contents, Dialect.LEGACY) as service:
            self.against_baseline("Cold `grep -r`, `legacy`", self.cold_grep(service)[0], 10)

    def large_files(self):
        with served(self.folder / "large", scope(40, 50, 100 * 1024)) as service:
            seconds, _, rss = self.cold_grep(service, runs=1)
        row(
            "Peak RSS, files of 100 KiB",
            f"cold `grep -r` {seconds:.1f} s",
            rss,
            "MiB",
            most=70 + 64,
        )

    def many_files(self):
        with served(self.folder / "many", scope(400, 50)) as service:
            seconds, _, rss = self.cold_grep(service, runs=1)
        work = "20,000 files, cold `grep -r`"
        row(
            work,
            f"{seconds:.1f} s",
            seconds / 10 / self.ours["cold"],
            "times the time per file",
            most=1.5,
        )
        row(
            "",
            f"peak RSS {rss:.0f} MiB",
            rss / 10 / self.ours["rss"],
            "times the memory per file",
            most=1.5,
        )

    def rclone(self):
        with rclone.mounted(self.folder / "rclone-reads", self.tmpfs, rclone.FOR_READS) as path:
            cold = timed(GREP, path)
            warm = median(timed(GREP, path) for _ in range(9))
        for kind, seconds, least in (("cold", cold, 20), ("warm", warm, 2)):
            work = f"rclone, {kind} `grep -r`"
            row(work, f"{seconds:.2f} s", seconds / self.ours[kind], "times our time", least=least)
        with rclone.mounted(self.folder / "rclone-writes", self.tmpfs, rclone.FOR_WRITES) as path:
            for work in ("New file", "Overwrite"):  # without a cache it can't append
                seconds = sum(timed(WRITES[work][0], path, number) for number in range(10)) / 10
                self.in_round_trips(f"rclone, {work.lower()}", seconds)


SCENARIOS = ["reads", "single_calls", "one_folder", "legacy", "large_files", "many_files", "rclone"]


def main(names):
    if unknown := set(names) - set(SCENARIOS):
        sys.exit(f"no scenario {', '.join(unknown)}; there are {', '.join(SCENARIOS)}")
    if {"many_files", "rclone"} & set(names):
        names.append("reads")  # which they are compared with
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    print("| Work | Measured | Result | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        run = Run(Path(folder))
        for name in SCENARIOS:
            if name in names or not names:
                getattr(run, name)()


if __name__ == "__main__":
    main(sys.argv[1:])
