"""`mount --daemon`, fstab, and the list of mounts."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from agent_memory_fuse.control import mount_table
from agent_memory_fuse.daemon import mountpoint
from tests.support.machine import OWNER, STRANGER
from tests.support.mounts import PATIENCE, PROGRAM, environment, is_mounted, run, wait_until


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "memory").mkdir()
    yield folder
    if entry := mount_table.mount_at(str(folder)):
        mountpoint.detach(entry)


def test_it_returns_mounted_and_holds_nothing_of_its_caller(service, mounts, path, tmp_path):
    (tmp_path / "key").write_text(service.credential)
    flags = [*service.flags[:-2], "--credential-file=key", "--log-file=log", "memory"]
    # `run` waits for the end of stdout, which the mount also inherits as descriptor 7.
    script = 'cd "$0"; "$@" 7>&1 <&- && echo x > memory/a.md'
    command = ["sh", "-c", script, tmp_path, PROGRAM, "mount", "--daemon", *flags]
    assert f" mounted {path}: " in run(command, environment(tmp_path)).stderr
    assert service.files.all() == {"/a.md": b"x\n"}
    pid = json.loads(mounts.cli("status", "--mountpoint", path, "--json").stdout)["pid"]
    assert (os.getsid(pid), os.readlink(f"/proc/{pid}/cwd")) == (pid, "/")

    service.accept("aksk:new:secret")
    (tmp_path / "key").write_text(service.credential)
    (path / "a.md").unlink()
    mounts.cli("umount", path)
    log = (tmp_path / "log").read_text()
    assert [log.count(text) for text in (" mounted ", "renewed", "has ended")] == [1, 1, 1]


def test_a_failure_has_the_code_and_message_of_the_foreground(service, mounts, path, tmp_path):
    service.accept()
    result = mounts.cli("mount", "--daemon", *service.flags, path, code=3)
    assert "initial directory load failed" in result.stderr
    [log] = (tmp_path / "state/agent-memory-fuse/logs").iterdir()
    assert log.read_text() == result.stderr


def test_a_signal_before_it_is_ready_leaves_no_mount(service, path, tmp_path):
    service.delay = PATIENCE
    command = [PROGRAM, "mount", "--daemon", *service.flags, path]
    with subprocess.Popen(command, env=environment(tmp_path)) as process:
        wait_until(service.count)
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert not is_mounted(path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--log-file={}/../log"], "give --daemon"),
        (["--daemon", "--log-file={}/log"], "give a --log-file outside"),
        (["--daemon", "--log-file={}"], "give a --log-file outside"),
        (["--daemon", "--log-file={}/.."], "can't write the log"),
    ],
)
def test_a_log_that_cannot_be_had_is_refused(mounts, path, flags, message):
    flags = [flag.format(path) for flag in flags]
    assert message in mounts.cli("mount", "--local", *flags, path, code=4).stderr


def test_status_lists_your_mounts_and_fails_if_one_is_unhealthy(machine, mounts, service):
    def status(*flags, user="root", **how):
        return machine.sh(f"agent-memory-fuse status {' '.join(flags)}", user, **how).stdout

    assert status() == "no mounts\n"
    theirs = machine.launch(mounts, service, OWNER).wait_until_mounted()
    machine.sh(
        "agent-memory-fuse mount --daemon --local --state-dir state --database db own\n"
        "mkdir bound; mount --bind own bound"
    )
    paths = [str(machine.memory), str(machine.folder / "own")]
    assert [row.split()[0] for row in status().splitlines()[1:]] == paths
    assert [row["mountpoint"] for row in json.loads(status("--json", user=OWNER))] == paths[:1]
    assert json.loads(status("--json", user=STRANGER)) == []

    theirs.stop(signal.SIGKILL)
    assert [row["healthy"] for row in json.loads(status("--json", code=2))] == [False, True]
    metrics = status("--prometheus", code=2).splitlines()
    assert [line[-1] for line in metrics if line.startswith("agent_memory_healthy")] == ["0", "1"]
    assert len(metrics) == len(set(metrics))


@pytest.fixture
def installed(machine):
    """With the program where mount(8) looks for it, and settings that `sync` shares."""
    if not Path("/sbin/mount.fuse3").exists():
        pytest.skip("needs mount.fuse3")
    machine.sh(
        f"""mount -t tmpfs none /usr/local/sbin; ln -s {PROGRAM} /usr/local/sbin/
        mkdir -p /run/mount; mount -t tmpfs none /run/mount
        printf 'local = true\\ninterval = "1s"\\n' > config.toml
        printf '[profiles.org]\\nscope = "a#b#c#org"\\n' >> config.toml"""
    )
    return machine


def test_an_fstab_line_mounts_a_profile_once_as_its_user(installed):
    options = f"config={installed.folder}/config.toml,setuid={OWNER},_netdev,nofail,x-a.b=c,merge"
    installed.sh(
        f"""echo 'org {installed.memory} fuse.agent-memory-fuse {options} 0 0' > fstab
        mount --fstab fstab {installed.memory}; mount --fstab fstab --all"""
    )
    script = "date > home/memory/a.md; agent-memory-fuse status --json"
    [status] = json.loads(installed.sh(script, OWNER).stdout)
    assert (status["scope"], status["files"]) == ("a#b#c#org", 1)
    assert installed.sh("umount home/memory; ls home/memory").stdout == ""


def test_mount_dash_t_takes_flags_as_options_and_passes_failures_on(installed):
    mount = "mount -t fuse.agent-memory-fuse none home/memory -o"
    assert "--max-files" in installed.sh(f"{mount} local,max_flies=5", code=4).stderr
    refused = installed.sh(f"{mount} credential=aksk:id:s3cret", code=4).stderr
    assert "anyone can read mount options" in refused
    assert "s3cret" not in refused
    touched = installed.sh(f"{mount} ro,local,max_files=5; touch home/memory/a.md", code=1)
    assert "Read-only file system" in touched.stderr
    assert "unmount it" in installed.sh(f"{mount} remount,rw", code=4).stderr
    assert "already mounted" in installed.sh(f"{mount} 'local,scope=a#b#c#d'", code=4).stderr


def test_quotes_around_a_mount_option_are_no_part_of_its_value(installed):
    line = f"none {installed.memory} fuse.agent-memory-fuse local,state_dir={installed.folder}/s"
    mount = f"database={installed.folder}/db 0 0\nEND\nmount --fstab fstab --all"
    script = f"""cat > fstab <<'END'\n{line},scope='a#b#c#d',session="x,y's",{mount}
        agent-memory-fuse status --json; agent-memory-fuse umount home/memory"""
    [status] = json.loads(installed.sh(script).stdout)
    assert (status["scope"], status["session"]) == ("a#b#c#d", "x,y's")
    unclosed = 'mount -t fuse.agent-memory-fuse none home/memory -o "local,session=y\'s"'
    assert "isn't closed" in installed.sh(unclosed, code=4).stderr
