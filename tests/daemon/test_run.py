"""`run`: a mount for the life of one command."""

import os
import pty
import signal
import sys

import pytest

from tests.support import faults
from tests.support.mounts import PROGRAM, is_mounted


@pytest.fixture
def run_script(service, mounts, tmp_path):
    """Runs bash in a mountpoint that doesn't exist yet."""

    def launch(script, **how):
        path = tmp_path / "new/memory"
        child = ["bash", "-c", f'cd "$0" || exit\n{script}', path]
        return mounts.launch(service, path=path, child=child, **how)

    return launch


def test_it_stores_what_the_command_wrote_and_exits_with_its_code(service, run_script):
    service.files.put("/emptied.md", "text")
    mount = run_script("echo x > a.md; echo y > .gitignore; : > emptied.md; exit 7")
    assert mount.wait() == 7
    assert service.files.all() == {
        "/a.md": b"x\n",
        "/.gitignore.amf.md": b"y\n",
        "/emptied.md": b"",
    }
    assert not is_mounted(mount.path)


def test_a_failed_save_that_the_shell_ignored_still_fails_the_run(service, run_script):
    service.inject(faults.refuse(403, "OTSAuthFailed"), "AddItem", times=None)
    mount = run_script("echo x > a.md; exit 0")
    assert mount.wait() == 1
    assert mount.recovered() == [("/a.md", b"x\n")]


def test_signals_are_passed_on_and_the_mount_outlasts_them(service, run_script):
    mount = run_script(
        "trap 'echo got USR1' USR1; trap 'echo last words > a.md; trap - TERM; kill $$' TERM\n"
        "echo waiting; while :; do sleep 0.05; done"
    )
    mount.wait_for_log("waiting").process.send_signal(signal.SIGUSR1)
    mount.wait_for_log("got USR1")
    assert mount.stop() == 128 + signal.SIGTERM
    assert service.files.get("/a.md") == b"last words\n"


def test_the_command_inherits_stdin_but_no_credential(run_script):
    mount = run_script(
        "cat; cat /proc/$PPID/cmdline; grep -hz ^AGENT_MEMORY /proc/{$$,$PPID}/environ",
        env={"AGENT_MEMORY_CREDENTIAL": "aksk:a:s3cret", "AGENT_MEMORY_SESSION": "me"},
    )
    mount.process.stdin.write(b"typed in\n")
    assert mount.wait() == 0
    assert "typed in" in mount.log
    assert "AGENT_MEMORY_SESSION=me" in mount.log
    assert "--credential ***" in mount.log
    assert "s3cret" not in mount.log
    assert "test-key-secret" not in mount.log


def test_a_command_that_cannot_start(service, mounts, tmp_path):
    service.files.put("/a.md", "true")
    missing = mounts.launch(service, child=["no-such-program"])
    inside = mounts.launch(service, path=tmp_path / "m", child=[tmp_path / "m/a.md"])
    assert (missing.wait(), inside.wait()) == (127, 126)
    assert not is_mounted(missing.path)


def test_the_command_does_not_run_if_the_mount_fails(service, run_script):
    service.accept()
    mount = run_script("echo it ran")
    assert mount.wait() == 3
    assert "it ran" not in mount.log


def test_a_working_folder_that_the_mount_covers_shows_the_mount(service, mounts, tmp_path):
    (path := tmp_path / "m").mkdir()
    program = ["env", "--chdir", path, PROGRAM]
    assert mounts.launch(service, path=path, program=program, child=["touch", "a.md"]).wait() == 0
    assert service.files.all() == {"/a.md": b""}


def test_ctrl_c_reaches_the_command_once(service, mounts, tmp_path):
    count_interrupts = (
        "import signal, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        "print('waiting', flush=True)\n"
        "signal.sigwait([signal.SIGINT])\n"
        "sys.exit(2 if signal.sigtimedwait([signal.SIGINT], 0.5) else 1)"
    )
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb"):
        # A session's leader takes the first terminal that it opens.
        program = ["sh", "-c", 'exec "$@" < "$0"', os.ttyname(terminal), PROGRAM]
        mount = mounts.launch(
            service, program=program, child=[sys.executable, "-c", count_interrupts]
        )
        mount.wait_for_log("waiting")
        keys.write(b"\x03")
        assert mount.wait() == 1
