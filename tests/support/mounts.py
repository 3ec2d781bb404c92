"""Real mounts, each made by the real command in a process of its own.

def test_two_agents(service, mounts):            # or just `mount`; see tests/conftest.py
    a, b = mounts.start(service), mounts.start(service, "--content-ttl", "0")
    a.sh("echo hello > a.md")
    assert (b.path / "a.md").read_text() == "hello\\n"
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from agent_memory_fuse.control import mount_table
from agent_memory_fuse.daemon import mountpoint
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.recovery.folder import RecoveryFolder

PROGRAM = str(Path(sys.executable).with_name("agent-memory-fuse"))
PATIENCE = 40

both_dialects = pytest.mark.parametrize("dialect", list(Dialect))


def wait_until(condition, patience=PATIENCE):
    """Poll `condition`, and return its first true result."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {patience}s"
        time.sleep(0.01)
    return result


def environment(home, extra=None):
    """Ours, with none of the user's settings, `home` as the XDG folders and PROGRAM on PATH."""
    # Without cached bytecode, each of the suite's hundreds of processes would compile the source.
    personal = ("AGENT_MEMORY_", "NOTIFY_SOCKET", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(personal)} | {
        "PATH": f"{os.path.dirname(PROGRAM)}:{os.environ['PATH']}",
        "XDG_STATE_HOME": str(home / "state"),
        "XDG_CONFIG_HOME": str(home / "config"),
        "XDG_DATA_HOME": str(home / "data"),
        "LC_ALL": "C.UTF-8",
        **{name: str(value) for name, value in (extra or {}).items()},
    }


def run(arguments, env, *, code=0, input="", timeout=PATIENCE):
    """Run to the end, and assert the exit `code` unless that is None. Output is text."""
    process = subprocess.Popen(
        list(map(str, arguments)),
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        output = process.communicate(os.fsencode(input), timeout)
    except BaseException:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
    result = subprocess.CompletedProcess(arguments, process.returncode, *map(os.fsdecode, output))
    assert code in (None, result.returncode), f"exit {result.returncode}, not {code}: {result}"
    return result


def assert_no_bug(log):
    assert "internal error" not in log, log
    assert "Traceback" not in log, log


def is_mounted(path):
    return mount_table.mount_at(str(path)) is not None


class Mount:
    """One process. `process` is its Popen, whose stdin is a pipe."""

    def __init__(self, command, path, env, log_file):
        self.path = path
        self.env = env
        self._command = list(map(str, command))
        self._log_file = log_file
        self._launch()

    def _launch(self):
        with self._log_file.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                self._command,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        """What the present process has written to stdout and stderr."""
        return os.fsdecode(self._log_file.read_bytes()[self._log_start :])

    def events(self, name="mutation_error"):
        lines = (line.partition(f" {name} json: ")[2] for line in self.log.splitlines())
        return [json.loads(line) for line in lines if line]

    def wait_for_log(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.log)
        assert text in self.log, self.log
        return self

    def wait_until_mounted(self):
        return self.wait_for_log(" readOnly=")

    def sh(self, script, **how):
        """Run bash in the mount. `how` is as for `run`: by default it must exit with 0."""
        return run(["bash", "-c", f'cd "$1" || exit\n{script}', "bash", self.path], self.env, **how)

    def cli(self, *arguments, **how):
        """Run the program with this mount's XDG folders."""
        result = run([PROGRAM, *arguments], self.env, **how)
        assert_no_bug(result.stderr)
        return result

    def status(self):
        return json.loads(self.cli("status", "--mountpoint", self.path, "--json", code=None).stdout)

    @property
    def recovery(self):
        return RecoveryFolder(Path(self.env["XDG_STATE_HOME"], "agent-memory-fuse"))

    def recovered(self):
        """(path, content) of each recovery copy, oldest first."""
        folder = self.recovery
        return [(copy.path, folder.data_path(copy).read_bytes()) for copy in folder.copies()]

    def wait(self):
        """For the process to end. Returns its exit code."""
        self.process.stdin.close()
        return self.process.wait(PATIENCE)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.wait()

    def restart(self, number=signal.SIGTERM):
        """End it if it still runs, and run the same command again."""
        self.stop(number)
        self._launch()
        return self.wait_until_mounted()

    def close(self):
        with suppress(ProcessLookupError):
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGKILL)
        self.wait()
        while entry := mount_table.mount_at(str(self.path)):
            mountpoint.detach(entry)
        log = os.fsdecode(self._log_file.read_bytes())
        print(f"--- log of {self.path}\n{log}")  # pytest shows it if the test has failed
        assert_no_bug(log)


class Mounts(ExitStack):
    """Starts mounts in `folder`. On exit it removes them, and fails if one has logged a bug."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._count = 0

    def start(self, service, *flags, **how):
        """Mount a loopback service, or with None whatever `flags` name, and wait for the mount."""
        return self.launch(service, *flags, **how).wait_until_mounted()

    def launch(self, service, *flags, path=None, env=None, program=(PROGRAM,), child=None):
        """The same without waiting. With a `child` command it is `run`, not `mount`.

        Each has its own XDG folders. A flag repeated in `flags` outranks the service's.
        """
        self._count += 1
        home = self.folder / f"mount{self._count}"
        (home / "memory").mkdir(parents=True)
        path = path or home / "memory"
        flags = [*(service.flags if service else ()), *flags, path]
        command = [*program, *(["run", *flags, "--", *child] if child else ["mount", *flags])]
        variables = environment(home, (service.env if service else {}) | (env or {}))
        mount = Mount(command, path, variables, home / "log")
        self.callback(mount.close)
        return mount

    def cli(self, *arguments, env=None, **how):
        """Run the program with no mount at hand."""
        result = run([PROGRAM, *arguments], environment(self.folder, env), **how)
        assert_no_bug(result.stderr)
        return result
