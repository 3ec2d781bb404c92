"""Starting a mount, and failing to."""

import json
import os
import signal
import socket
import threading
from pathlib import Path

import pytest

from agent_memory_fuse.model.scope import Scope
from tests.support import faults
from tests.support.mounts import both_dialects, is_mounted, wait_until
from tests.support.service import API_KEY


@both_dialects
def test_it_lists_the_scope_then_announces_the_mount_at_any_log_level(service, mounts, tmp_path):
    service.files.put_all({"/a.md": "one", "/notes/b.md": "two"})
    path = tmp_path / "my 记忆"
    path.mkdir()
    mount = mounts.start(service, "--log-level", "error", path=path)
    assert mount.log.endswith(f" mounted {path}: store=agent_files files=2 readOnly=false\n")
    assert mount.sh("cat a.md notes/b.md; echo three > c.md").stdout == "onetwo"
    assert service.files.get("/c.md") == b"three\n"


def test_flags_reach_the_service_and_the_core(service, mounts):
    files = service.files_in(Scope("a", "b", "c", "d"))
    flags = ("--scope", "a# b #c#d", "--session", "me", "--region", "cn-test", "--max-file-size=4")
    mount = mounts.start(service, *flags)
    mount.sh("echo abc > a.md && ! echo abcd > b.md")
    assert [(version.path, version.session) for version in files.history()] == [("/a.md", "me")]
    assert service.log[0].headers["x-ots-signregion"] == "cn-test"


def test_read_only(service, mounts):
    mount = mounts.start(service, "--read-only")
    assert "readOnly=true" in mount.log
    assert "Read-only file system" in mount.sh("echo x > a.md", code=1).stderr


def test_local_mounts_create_what_they_need_share_it_and_open_no_port(mounts, tmp_path):
    shared = {"XDG_DATA_HOME": tmp_path / "data"}
    first = mounts.start(None, "--local", path=tmp_path / "new/memory", env=shared)
    first.sh("echo kept > a.md")
    second = mounts.start(None, "--local", env=shared)
    assert "store=agent_files files=1" in second.log
    assert (second.path / "a.md").read_text() == "kept\n"
    assert (tmp_path / "data/agent-memory-fuse/memory.db").exists()
    held = {os.readlink(fd) for fd in Path(f"/proc/{first.process.pid}/fd").iterdir()}
    tcp = Path("/proc/net/tcp").read_text().splitlines()[1:]
    assert held.isdisjoint(f"socket:[{line.split()[9]}]" for line in tcp)


def test_a_cloud_mount_imports_nothing_of_the_local_service(service, mounts):
    log = mounts.start(service, env={"PYTHONPROFILEIMPORTTIME": 1}).log
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "agent_memory_fuse.fuse.session" in imported
    assert imported.isdisjoint({"agent_memory_fuse.local", "sqlite3", "rich"})


def test_a_supervisor_hears_ready_only_once_mounted_and_then_stopping(service, mounts, tmp_path):
    listed = threading.Event()
    service.inject(faults.stall(listed, applied=False), "ListItems")
    name = f"agent-memory-fuse-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind("\0" + name)
        mount = mounts.launch(service, env={"NOTIFY_SOCKET": "@" + name})
        wait_until(service.count)
        with pytest.raises(BlockingIOError):
            supervisor.recv(100, socket.MSG_DONTWAIT)
        listed.set()
        supervisor.settimeout(30)
        assert supervisor.recv(100) == b"READY=1"
        assert is_mounted(mount.path)
        assert mount.stop() == 0
        assert supervisor.recv(100) == b"STOPPING=1"


def test_a_signal_during_the_first_listing_ends_it_cleanly(service, mounts):
    service.inject(faults.stall(applied=False), "ListItems", times=None)
    mount = mounts.launch(service)
    wait_until(service.count)
    assert mount.stop(signal.SIGINT) == 0
    assert "readOnly" not in mount.log


@pytest.mark.parametrize(
    ("status", "code", "kind", "reason", "exit_code"),
    [
        (429, "OTSOperationThrottled", "retryable", "throttled", 2),
        (403, "OTSAuthFailed", "auth", "auth_rejected", 3),
        (404, "OTSObjectNotExist", "config", "store_not_found", 4),
        (409, "QUOTA_EXCEEDED", "rejected", "quota_exceeded", 4),
        (418, "Teapot", "unknown", "unknown", 1),
    ],
)
def test_a_failed_first_listing(service, mounts, status, code, kind, reason, exit_code):
    service.inject(faults.refuse(status, code), times=None)
    mount = mounts.launch(service)
    assert mount.wait() == exit_code
    readable, structured = mount.log.splitlines()[-2:]
    assert "initial directory load failed" in readable
    event = json.loads(structured.partition("mount_error json: ")[2])
    assert event.pop("advice")
    assert event == {
        "event": "mount_error",
        "operation": "list",
        "class": kind,
        "reason": reason,
        "exit_code": exit_code,
        "http_status": status,
        "service_code": code,
        "request_id": "injected-request",
    }
    assert not is_mounted(mount.path)


@pytest.mark.parametrize("credential", [API_KEY])
def test_an_unknown_authority_is_a_configuration_error(service, mounts):
    mount = mounts.launch(None, *service.flags)
    assert mount.wait() == 4
    assert mount.events("mount_error")[0]["reason"] == "tls_mismatch"


@pytest.mark.parametrize(
    ("name", "flags", "advice"),
    [
        ("missing", [], "doesn't exist"),
        ("file", [], "Not a directory"),
        (".", [], "give a --state-dir outside"),
        ("empty", ["--credential", "sts:only:s3cret"], "all three parts"),
        ("empty", ["--credential", "s3cret"], "never sent over plain HTTP"),
    ],
)
def test_what_the_user_must_fix_is_named(service, mounts, tmp_path, name, flags, advice):
    (tmp_path / "file").touch()
    (tmp_path / "empty").mkdir()
    mount = mounts.launch(service, *flags, path=tmp_path / name)
    assert mount.wait() == 4
    assert advice in mount.log
    assert "s3cret" not in mount.log
    assert service.count() == 0


def test_mounting_over_files_warns_and_leaves_them(service, mounts, mount, tmp_path):
    assert "holds files" not in mount.log
    (path := tmp_path / "notes").mkdir()
    (path / ".mine").write_text("kept")
    covering = mounts.start(service, path=path)
    assert f"WARNING {path} holds files, which the mount hides" in covering.log
    assert covering.stop() == 0
    assert (path / ".mine").read_text() == "kept"
