"""Runs a storm: mounts, agents, failing requests, changing credentials, outages and signals.

A PID namespace takes root; without it, that mount is an ordinary one. Some growth of RSS is
expected: a mount remembers each recovery copy that it has made, and lost races make many.
"""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from tests.storm import checker
from tests.storm.effects import read_history
from tests.storm.journal import Entry, Event, Version, load
from tests.storm.weather import Weather, silence
from tests.support import faults
from tests.support.mounts import PROGRAM, Mounts

STANDSTILL = 90  # seconds, which is past every bound
CACHE_SIZE = "256KiB"  # full early on, so that its filling doesn't pass for growth
STARTS = 5
OWN_PID_NAMESPACE = ("unshare", "-pf")


@dataclass(frozen=True)
class Plan:
    """Mounts 0 and 3 merge, 1 has no flags, 2 has its own PID namespace, and 0 never stops."""

    seed: int = 1
    mounts: int = 4
    agents: int = 6  # on each mount
    rereads: int = 0  # more reads after every four private operations
    fault_share: float = 0.1
    stop_every: int = 4000  # operations; SIGKILL and SIGTERM take turns
    rotate_every: float = 10  # seconds: more than a stall, as a request renews its credential once
    outage_every: int = 100_000  # the first comes after a third of that
    outage_seconds: float = 45
    long_stalls: bool = True


@dataclass
class Record:
    """What the storm itself saw. With the journal and the history, it is all that a check needs."""

    requests: dict = field(default_factory=dict)
    events: list = field(default_factory=list)
    unanswered: list = field(default_factory=list)
    crashes: list = field(default_factory=list)
    failed_starts: int = 0
    rotations: int = 0
    namespaces: int = 0
    merges: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    rss: list = field(default_factory=list)  # of the first mount: (operations so far, KiB)


class Outcome:
    """The check of what a storm has left in `folder`."""

    def __init__(self, folder):
        self.record = record = Record(**json.loads((folder / "record").read_text()))
        self.events = [Event(*event) for event in record.events]
        self.journal = list(load(folder / "journal", Entry))
        history = load(folder / "history", Version)
        self.checker = checker.Checker(self.journal, history, self.events, record.unanswered)
        self.findings = self.checker.findings | {checker.CRASHED: record.crashes}

    def ended_with(self, errors, *, in_outage=False):
        """An outage's failures last for a moment after it."""
        outages = [event for event in self.events if event.kind == "outage"]
        return sum(
            in_outage == any(o.began <= e.ended and e.began <= o.ended + 2 for o in outages)
            for e in self.journal
            if e.error in errors
        )


@cache
def can_unshare():
    return subprocess.call([*OWN_PID_NAMESPACE, "true"], stderr=subprocess.DEVNULL) == 0


class Storm:
    """Leaves its record, the journal, the history and the mounts' logs in `folder`."""

    def __init__(self, service, folder, plan):
        self._service = service
        self._folder = folder
        self._plan = plan
        self._key_file = folder / "credential"
        self._random = random.Random(plan.seed)
        self._credentials = (f"sts:key-{n}:secret-{n}:token-{n}" for n in itertools.count())
        self._weather = weather = Weather(plan.seed, plan.fault_share, long_stalls=plan.long_stalls)
        self._record = Record(unanswered=weather.unanswered)
        self._counts = Counter()
        self._mounts = {}  # by session
        service.log = deque(maxlen=0)
        service.choose(weather)

    def run(self, is_over):
        """Until `is_over(operations so far)`."""
        cpu_before = _cpu_seconds()
        self._rotate()
        with self._surviving("the storm"), Mounts(self._folder) as launcher:
            for index in range(self._plan.mounts):
                self._launch(launcher, index)
            for mount in self._mounts.values():
                self._see_started(mount, mount.wait_until_mounted)
            with self._agents():
                self._disturb(is_over)
            self._revive()
        self._service.stop()  # so that no stalled request lands while history is read
        self._record.cpu_seconds = _cpu_seconds() - cpu_before
        self._record.requests = {name or "": count for name, count in self._weather.seen.items()}
        for log in self._folder.glob("mount*/log"):
            with log.open(errors="replace") as lines:
                self._record.merges += sum("merged the save" in line for line in lines)
        with (self._folder / "history").open("w") as history:
            history.writelines(f"{json.dumps(v)}\n" for v in read_history(self._service))
        (self._folder / "record").write_text(json.dumps(asdict(self._record)))

    @contextmanager
    def _surviving(self, what):
        try:
            yield
        except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
            text = str(error)
            start = max(0, text.find("internal error"), text.find("Traceback"))
            self._record.crashes.append(f"{what}: {text[start : start + 2000]}")

    def _launch(self, launcher, index):
        service, is_apart = self._service, _is_apart(index)
        self._record.namespaces += is_apart
        self._mounts[f"m{index}"] = launcher.launch(
            None,
            *("--endpoint", service.endpoint, "--instance", service.instance),
            *("--store", service.store, "--credential-file", self._key_file),
            *("--session", f"m{index}", "--cache-size", CACHE_SIZE),
            *_merge_flag(index),
            program=(*OWN_PID_NAMESPACE, PROGRAM) if is_apart else (PROGRAM,),
        )

    @contextmanager
    def _agents(self):
        began, agents = time.monotonic(), []
        with (self._folder / "journal").open("ab") as journal, ExitStack() as stack:
            for index, (session, mount) in enumerate(self._mounts.items()):
                for number in range(self._plan.agents):
                    settings = map(str, (self._plan.seed, self._plan.rereads))
                    arguments = [mount.path, f"{session}-{number}", *settings]
                    arguments += [] if _is_apart(index) else ["edits"]
                    agent = subprocess.Popen(
                        [sys.executable, "-Sm", "tests.storm.agents", *arguments],
                        cwd=Path(__file__).parents[2],
                        stdin=subprocess.PIPE,
                        stdout=journal,
                    )
                    stack.callback(agent.kill)
                    agents.append(agent)
            yield
            for agent in agents:
                agent.stdin.close()
            for agent in agents:
                with self._surviving("an agent"):
                    assert agent.wait(STANDSTILL) == 0, "it has crashed"
        self._record.seconds = time.monotonic() - began

    def _disturb(self, is_over):
        done, moved_at = 0, time.monotonic()
        with (self._folder / "journal").open("rb") as journal:
            while not is_over(done):
                time.sleep(0.1)
                self._revive()
                if news := journal.read().count(b"\n"):
                    done += news
                    self._act(done)
                    moved_at = time.monotonic()
                elif time.monotonic() - moved_at > STANDSTILL:
                    assert self._is_due("standstill", 1), "every agent hangs, for the second time"
                    self._record.crashes.append("every agent hangs")
                    for session in self._mounts:
                        self._stop(session, signal.SIGKILL)
                    moved_at = time.monotonic()

    def _act(self, done):
        plan, record = self._plan, self._record
        if self._is_due("sample", done // 100 + 1):
            with suppress(OSError, IndexError):  # it has died, which `_revive` reports
                record.rss.append((done, _rss(self._mounts["m0"].process.pid)))
        if time.monotonic() > self._rotated_at + plan.rotate_every:
            record.rotations += 1
            self._rotate()
        if self._is_due("stop", done // plan.stop_every):
            number = signal.SIGKILL if self._counts["stop"] % 2 else signal.SIGTERM
            self._stop(self._random.choice(list(self._mounts)[1:]), number)
        elif self._is_due("outage", (done + plan.outage_every * 2 // 3) // plan.outage_every):
            self._have_outage()

    def _is_due(self, what, count):
        is_due = self._counts[what] < count
        self._counts[what] += is_due
        return is_due

    def _have_outage(self):
        """In turn: no answer, no connection, and a 503 to everything."""
        began, is_over = time.time(), threading.Event()
        turn = (self._counts["outage"] + self._plan.seed - 1) % 3
        with ExitStack() as outage:
            if turn == 2:
                outage.enter_context(self._service.down())
            unavailable = faults.refuse(503, "OTSServerUnavailable")
            self._weather.outage = silence(is_over) if turn == 1 else unavailable
            time.sleep(self._plan.outage_seconds)
            self._weather.outage = None
            is_over.set()
        self._record.events.append(Event("outage", None, began, time.time()))

    def _stop(self, session, number):
        mount, began = self._mounts[session], time.time()
        with self._surviving(f"{session} after {number.name}"):
            os.kill(_pid_of(mount), number)
            code = mount.wait()
            # 1 says that a file was still being written, and is in recovery.
            assert number == signal.SIGKILL or code in (0, 1), f"exit {code}"
        self._record.events.append(Event(number.name, session, began, time.time()))
        self._restart(session)

    def _revive(self):
        for session, mount in self._mounts.items():
            if (code := mount.process.poll()) is not None:
                self._record.crashes.append(f"{session} ended by itself, with {code}")
                self._restart(session)

    def _restart(self, session):
        mount = self._mounts[session]
        if mount.process.poll() is None:
            os.kill(_pid_of(mount), signal.SIGKILL)
        self._see_started(mount, lambda: mount.restart(signal.SIGKILL))

    def _see_started(self, mount, start):
        """Faults can fail the first listing. Then try again, as a supervisor would."""
        for _ in range(STARTS):
            try:
                return start()
            except AssertionError:
                if [event["operation"] for event in mount.events("mount_error")] == ["list"]:
                    self._record.failed_starts += 1
                else:
                    self._record.crashes.append(f"a start failed: {mount.log[-2000:]}")
            start = lambda: mount.restart(signal.SIGKILL)  # noqa: E731
        raise AssertionError("a mount doesn't start")

    def _rotate(self):
        """The old credential is refused from the moment that the new one is in the file."""
        credential, draft = next(self._credentials), self._key_file.with_suffix(".new")
        draft.touch(0o600)
        draft.write_text(credential)
        self._service.accept(self._service.credential, credential)
        draft.replace(self._key_file)
        self._service.accept(credential)
        self._rotated_at = time.monotonic()


def _merge_flag(index):
    return () if index % 3 else ("--merge",)


def _is_apart(index):
    """Its agents can't be told apart, so they only append to notes."""
    return index == 2 and can_unshare()


def _pid_of(mount):
    """`unshare` passes no signal on."""
    pid = mount.process.pid
    if mount.process.args[0] != OWN_PID_NAMESPACE[0]:
        return pid
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text() or pid)


def _cpu_seconds():
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def _rss(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0])
