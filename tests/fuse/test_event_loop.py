"""The event loop of a real mount stays alive, fair and, with nothing to do, asleep."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.mounts import wait_until

# The program, but once $TRAP exists it stops itself on learning that a call is waiting.
STOPS_BEFORE_READING = """
import functools, os, signal, trio
from agent_memory_fuse.cli.main import main

class Trap(trio.abc.Instrument):
    def after_io_wait(self, timeout):
        if os.path.exists(os.environ["TRAP"]):
            os.unlink(os.environ["TRAP"])
            signal.raise_signal(signal.SIGSTOP)

trio.run = functools.partial(trio.run, instruments=[Trap()])
signal.pthread_sigmask(signal.SIG_BLOCK, map(int, os.environ["BLOCKED"].split()))
main()
"""

TRACES_OPENS = """
from agent_memory_fuse.cli.main import main
from agent_memory_fuse.fuse.operations import Operations

def traced(handler):
    async def wrapper(*arguments):
        print(f"<{handler.__name__}>", flush=True)
        return await handler(*arguments)
    return wrapper

Operations.open, Operations.release = traced(Operations.open), traced(Operations.release)
main()
"""

FLOOD = "import os, sys\nprint(flush=True)\nwhile True: os.statvfs(sys.argv[1])"


def activity(process):
    """How often each thread has slept or been preempted, and whether it sleeps now."""
    return [
        line
        for status in Path(f"/proc/{process.pid}/task").glob("*/status")
        for line in status.read_text().splitlines()
        if "ctxt_switches" in line or line.startswith("State")
    ]


def sleeps_for(seconds, process):
    before = activity(process)
    time.sleep(seconds)
    return activity(process) == before and "(running)" not in str(before)


@contextmanager
def flooding(mount):
    command = [sys.executable, "-c", FLOOD, mount.path]
    callers = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        for _ in range(4)
    ]
    try:
        for caller in callers:
            caller.stdout.readline()
        yield
    finally:
        for caller in callers:
            caller.kill()
        for caller in callers:
            caller.communicate()


@pytest.mark.parametrize("blocked", ["", signal.SIGALRM.value], ids=["plain", "SIGALRM blocked"])
def test_a_caller_killed_just_before_its_call_is_read_freezes_nothing(
    service, mounts, tmp_path, blocked
):
    trap = tmp_path / "trap"
    program = (sys.executable, "-c", STOPS_BEFORE_READING)
    mount = mounts.start(service, program=program, env={"TRAP": trap, "BLOCKED": blocked})
    os.statvfs(mount.path)
    wait_until(lambda: sleeps_for(0.1, mount.process))

    trap.touch()
    with subprocess.Popen(["stat", "--file-system", mount.path]) as caller:
        os.waitpid(mount.process.pid, os.WUNTRACED)
        caller.kill()
    mount.process.send_signal(signal.SIGCONT)

    # This makes no call on the mount, which would end the freeze.
    mount.cli("status", "--mountpoint", mount.path, timeout=10)
    assert mount.stop() == 0


def test_an_idle_mount_never_wakes(mount):
    with flooding(mount):
        mount.sh("ls")
    wait_until(lambda: sleeps_for(1, mount.process), patience=10)


def test_saves_commands_and_sigterm_get_through_a_flood_of_calls(mount):
    with flooding(mount):
        mount.sh("echo saved > a.md")
        assert mount.status()["files"] == 1
        assert mount.stop() == 0


def test_a_release_is_handled_before_the_open_that_follows_it(service, mounts):
    mount = mounts.start(service, program=(sys.executable, "-c", TRACES_OPENS))
    file = mount.path / "a.md"
    file.write_text("text")
    with flooding(mount):
        for _ in range(500):
            file.read_text()
    wait_until(lambda: mount.log.count("<release>") == 501)
    assert re.findall("<(open|release)>", mount.log) == ["release", *["open", "release"] * 500]


def test_runs_command_inherits_no_alarm(service, mounts):
    script = """import signal as s
assert s.getitimer(s.ITIMER_REAL) == (0, 0)
assert s.getsignal(s.SIGALRM) == s.SIG_DFL
assert s.SIGALRM not in s.pthread_sigmask(s.SIG_BLOCK, [])"""
    assert mounts.launch(service, child=[sys.executable, "-c", script]).wait() == 0
