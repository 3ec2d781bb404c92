"""What the scenarios of one run share: the scope, the versions compared, and the way to time."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path
from statistics import median

from benchmarks import ours, rclone
from benchmarks.table import OURS, RCLONE, number

GREP = "grep -rc needle ."
_BASELINE_SAMPLE = 400


def scope(folders=40, files=50, size=2048):
    def text(path):
        return f"needle in {path}\n".ljust(size - 1, "x") + "\n"

    paths = (f"/{folder:03}/{file:05}.md" for folder in range(folders) for file in range(files))
    return {path: text(path) for path in paths}


def timed(script, folder, *arguments):
    command = ["sh", "-ec", script, "sh", *map(str, arguments)]
    start = time.perf_counter()
    # Not to /dev/null, for which grep stops reading early.
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    return time.perf_counter() - start


def medians(measure, subjects, runs):
    """For each figure that `measure(subject)` returns, the median by column.

    The subjects take turns, so that a slow spell of the machine falls on all of them.
    """
    results = {column: [] for column in subjects}
    for _ in range(runs):
        for column, subject in subjects.items():
            results[column].append(measure(subject))
    return [
        {column: median(result[place] for result in results[column]) for column in subjects}
        for place in range(len(results[OURS][0]))
    ]


class Run:
    def __init__(self, folder, commit, *, with_rclone):
        self._folder = folder
        self._started_at = time.monotonic()
        self._load = os.getloadavg()[0]
        self.with_rclone = with_rclone
        self.contents = scope()
        self.versions = {OURS: ours.Version()}
        if commit:
            self.versions[commit] = ours.Version.of_commit(commit, self.new_folder())
        self.columns = [*self.versions, *[RCLONE] * with_rclone]

    def missing_programs(self):
        needed = ["rg", *["rclone"] * self.with_rclone]
        return [program for program in needed if not shutil.which(program)]

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))

    def served(self, contents=None, **how):
        return ours.served(self.new_folder(), contents or self.contents, **how)

    def mounts(self, service, *flags):
        return {name: service.mount(version, *flags) for name, version in self.versions.items()}

    def on_tmpfs(self):
        """A new copy of the scope."""
        folder = self.new_folder()
        for path, text in self.contents.items():
            (folder / path[1:]).parent.mkdir(exist_ok=True)
            (folder / path[1:]).write_text(text)
        return folder

    def rclone(self, tuning):
        return rclone.mounted(self.new_folder(), self.on_tmpfs(), tuning)

    @cached_property
    def baseline(self):
        """The seconds that the scope takes at one request per file."""
        with self.served() as service:
            sample = list(self.contents)[:_BASELINE_SAMPLE]
            return median(service.fetch_one_by_one(sample)) * len(self.contents)

    def against_baseline(self, seconds):
        return f"{self.baseline / seconds[OURS]:.0f} times the baseline's speed"

    def conditions(self):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        programs = [f"Python {platform.python_version()}", _version_of("rg")]
        programs += [_version_of("rclone")] * self.with_rclone
        kernel = re.match(r"\d+\.\d+", platform.release())[0]
        minutes = (time.monotonic() - self._started_at) / 60
        text = (
            f"`python -m benchmarks {' '.join(sys.argv[1:])}` took {minutes:.1f} minutes on "
            f"{os.cpu_count()} cores ({processor[1] if processor else platform.machine()}), with a "
            f"load of {self._load:.1f} at its start.\nLinux {kernel}, {', '.join(programs)}."
        )
        if "baseline" in vars(self):
            text += f" The baseline is {number(self.baseline)} s."
        return text


def _version_of(program):
    output = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    return " ".join(output.stdout.split()[:2])
