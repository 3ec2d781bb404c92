"""Runs a storm: mounts, agents, failing requests, changing credentials and kills."""

import itertools
import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tests.storm import agents, checker
from tests.storm.weather import Weather
from tests.support.mounts import Mounts

STANDSTILL = 90  # seconds, which is past every bound
CACHE_SIZE = "64KiB"  # full early on, so that its filling doesn't pass for growth


@dataclass(frozen=True)
class Plan:
    operations: int = 100_000
    seed: int = 1
    mounts: int = 4
    fault_share: float = 0.1
    kill_every: int = 1000  # operations
    rotate_every: int = 500
    long_stalls: bool = True


@dataclass
class Outcome:
    requests: Counter
    kills: int = 0
    failed_starts: int = 0
    rotations: int = 0
    seconds: float = 0
    rss: list = field(default_factory=list)  # of the first mount: (operations so far, KiB)
    journal: list = field(default_factory=list)
    offences: dict = field(default_factory=dict)

    def ended_with(self, errors):
        return sum(entry.error in errors for entry in self.journal)

    @property
    def failed_share(self):
        return self.ended_with(checker.PASSING_FAULTS) / len(self.journal)

    @property
    def late_rss(self):
        return [size for done, size in self.rss if done >= len(self.journal) / 2]


class Storm:
    """The first mount is never killed. Logs and the journal are left in `folder`."""

    def __init__(self, service, folder, plan):
        self._service = service
        self._folder = folder
        self._plan = plan
        self._key_file = folder / "credential"
        self._journal_file = folder / "journal"
        self._random = random.Random(plan.seed)
        self._credentials = (f"sts:key-{n}:secret-{n}:token-{n}" for n in itertools.count())
        self._weather = weather = Weather(plan.seed, plan.fault_share, long_stalls=plan.long_stalls)
        self._outcome = Outcome(weather.seen)
        service.log = deque(maxlen=0)
        service.choose(weather)

    def run(self):
        self._rotate()
        with Mounts(self._folder) as launcher:
            mounts = [self._launch(launcher, index) for index in range(self._plan.mounts)]
            for mount in mounts:
                self._see_started(mount, mount.wait_until_mounted)
            self._let_agents_work(mounts)
            assert all(mount.process.poll() is None for mount in mounts), "a mount has died"
        self._service.stop()  # so that no stalled request lands while history is read
        outcome = self._outcome
        with self._journal_file.open() as lines:
            outcome.journal = [agents.Entry(*json.loads(line)) for line in lines]
        history = checker.read_history(self._service)
        outcome.offences = checker.check(outcome.journal, history, self._weather.unanswered_lines)
        if any(outcome.offences.values()):
            (self._folder / "history").write_text("".join(f"{json.dumps(v)}\n" for v in history))
        return outcome

    def _launch(self, launcher, index):
        service = self._service
        return launcher.launch(
            None,
            *("--endpoint", service.endpoint, "--instance", service.instance),
            *("--store", service.store, "--credential-file", self._key_file),
            *("--session", f"m{index}", "--cache-size", CACHE_SIZE),
        )

    def _let_agents_work(self, mounts):
        command = [sys.executable, agents.__file__, str(self._plan.seed), *(m.path for m in mounts)]
        began = time.monotonic()
        with self._journal_file.open("wb") as journal:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=journal)
        try:
            for done in self._progress(process):
                self._disturb(mounts, done)
            process.communicate(timeout=STANDSTILL)
            assert process.returncode == 0, "an agent has crashed"
        finally:
            process.kill()
        self._outcome.seconds = time.monotonic() - began

    def _progress(self, process):
        done, moved_at = 0, time.monotonic()
        with self._journal_file.open("rb") as journal:
            while done < self._plan.operations and process.poll() is None:
                time.sleep(0.1)
                if news := journal.read().count(b"\n"):
                    done, moved_at = done + news, time.monotonic()
                    yield done
                assert time.monotonic() - moved_at < STANDSTILL, "every agent hangs"

    def _disturb(self, mounts, done):
        outcome = self._outcome
        outcome.rss.append((done, _rss(mounts[0].process.pid)))
        if outcome.rotations < done // self._plan.rotate_every:
            outcome.rotations += 1
            self._rotate()
        if outcome.kills < done // self._plan.kill_every:
            outcome.kills += 1
            victim = self._random.choice(mounts[1:])
            assert victim.process.poll() is None, "a mount has died"
            self._see_started(victim, partial(victim.restart, signal.SIGKILL))

    def _see_started(self, mount, start):
        """Faults can fail the first listing. Then try once more, as a supervisor would."""
        try:
            start()
        except AssertionError:
            if [event["operation"] for event in mount.events("mount_error")] != ["list"]:
                raise
            self._outcome.failed_starts += 1
            mount.restart()

    def _rotate(self):
        """The old credential is refused from the moment that the new one is in the file."""
        credential, draft = next(self._credentials), self._key_file.with_suffix(".new")
        draft.touch(0o600)
        draft.write_text(credential)
        self._service.accept(self._service.credential, credential)
        draft.replace(self._key_file)
        self._service.accept(credential)


def _rss(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0])
