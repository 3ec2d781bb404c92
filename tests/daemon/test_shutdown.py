"""Ending a mount: by umount, by a signal, and by a crash."""

import errno
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from tests.support import faults
from tests.support.mounts import is_mounted, run, wait_until


@contextmanager
def held_open(path, content):
    """Written and not flushed. Start no process meanwhile: its exec would flush the file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    try:
        os.write(descriptor, content)
        yield
    finally:
        with suppress(OSError):  # the mount may have gone
            os.close(descriptor)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_unmounts_cleanly_even_with_a_reader(service, mounts, number):
    service.files.put("/a.md", "text")
    mount = mounts.start(service, program=["env", "--default-signal", "agent-memory-fuse"])
    reader = os.open(mount.path / "a.md", os.O_RDONLY)
    assert mount.stop(number) == 0
    assert not is_mounted(mount.path)
    assert list(mount.path.iterdir()) == []
    with suppress(OSError):
        os.close(reader)


def test_a_commit_in_flight_finishes_after_sigterm(service, mount):
    release = threading.Event()
    service.inject(faults.stall(release, applied=False), "AddItem")
    with ThreadPoolExecutor() as pool:
        writer = pool.submit((mount.path / "a.md").write_text, "text")
        wait_until(lambda: service.count("AddItem"))
        mount.process.terminate()
        mount.wait_for_log("received SIGTERM")
        release.set()
        assert writer.result() == 4
    assert mount.wait() == 0
    assert service.files.all() == {"/a.md": b"text"}


def test_unflushed_bytes_go_to_recovery_and_the_exit_code_says_so(service, mount):
    with held_open(mount.path / "a.md", b"half a thought"):
        assert mount.stop() == 1
    assert mount.recovered() == [("/a.md", b"half a thought")]
    assert service.files.all() == {}
    assert not is_mounted(mount.path)


def test_a_commit_that_outlasts_the_timeout_goes_to_recovery(service, mounts):
    mount = mounts.start(service, "--shutdown-timeout", "200ms")
    service.inject(faults.stall(applied=False), "AddItem", times=None)
    with ThreadPoolExecutor() as pool:
        writer = pool.submit((mount.path / "a.md").write_text, "text")
        wait_until(lambda: service.count("AddItem"))
        assert mount.stop() == 1
        assert isinstance(writer.exception(), OSError)
    assert mount.recovered() == [("/a.md", b"text")]
    assert mount.recovery.copies()[0].may_be_stored


def test_umount_returns_once_pending_writes_are_stored(service, mount):
    service.inject(faults.stall(0.5, applied=False), "AddItem")
    mount.sh('echo "*.log" > .gitignore && cd / && agent-memory-fuse umount "$1"')
    assert service.files.all() == {"/.gitignore.amf.md": b"*.log\n"}
    assert not is_mounted(mount.path)
    assert mount.wait() == 0


def test_umount_reports_what_could_not_be_stored(mount):
    (mount.path / "a.tmp").write_bytes(b"\xff")
    assert "recover list" in mount.cli("umount", mount.path, code=1).stderr
    assert mount.wait() == 1
    assert mount.recovered() == [("/a.tmp", b"\xff")]


def test_umount_says_what_to_do_when_it_cannot(mount, tmp_path):
    assert "If the mount is busy" in mount.sh("agent-memory-fuse umount .", code=4).stderr
    assert "not the mountpoint" in mount.cli("umount", tmp_path, code=4).stderr

    def umount_with_only(folder, code):
        command = [shutil.which("agent-memory-fuse", path=mount.env["PATH"]), "umount", mount.path]
        return run(command, {"PATH": str(folder)}, code=code)

    assert "install the fuse3 package" in umount_with_only(tmp_path, 4).stderr
    mount.sh("echo still here > a.md")
    (tmp_path / "fusermount").symlink_to(shutil.which("fusermount3"))
    umount_with_only(tmp_path, 0)
    assert mount.wait() == 0


def test_after_a_crash_the_same_command_mounts_again(mount):
    mount.sh("echo kept > a.md")
    with held_open(mount.path / "b.md", b""):
        mount.stop(signal.SIGKILL)
        with pytest.raises(OSError, match=os.strerror(errno.ENOTCONN)):
            os.listdir(mount.path)
        mount.restart()
    assert "clearing the dead mount" in mount.log
    assert (mount.path / "a.md").read_text() == "kept\n"
    assert mount.stop() == 0
    assert not is_mounted(mount.path)


def test_status_notices_a_dead_mount_and_umount_clears_it(mount):
    mount.stop(signal.SIGKILL)
    assert "has ended" in mount.cli("status", "--mountpoint", mount.path, code=2).stderr
    mount.cli("umount", mount.path)
    assert not is_mounted(mount.path)


@pytest.mark.parametrize("state", [signal.SIGCONT, signal.SIGSTOP], ids=["running", "stuck"])
def test_mounting_over_a_live_mount_is_refused(service, mounts, mount, state):
    mount.process.send_signal(state)
    second = mounts.launch(service, path=mount.path)
    assert second.wait() == 4
    assert "already mounted" in second.log
    mount.process.send_signal(signal.SIGCONT)
    mount.sh("echo x > a.md")
