"""Ordinary users, containers and sidecars, in a mount namespace that spares the machine."""

import json
import os
import pwd
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import agent_memory_fuse
from agent_memory_fuse.control.mount_table import FILESYSTEM_TYPE
from agent_memory_fuse.daemon.requests import ROTATION_XATTR
from tests.support.mounts import PROGRAM, environment, run

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

OWNER, STRANGER = "nobody", "daemon"
NEW_KEY = "aksk:new-id:new-secret"


class Machine:
    """A private view of this machine, in which every user can open /dev/fuse and run PROGRAM."""

    def __init__(self, folder, holder):
        self.folder = folder
        self.memory = folder / "home/memory"
        self.env = environment(folder / "home")
        self._enter = ["nsenter", "--target", holder.pid, "--mount", "--root", "--wd"]
        owner = pwd.getpwnam(OWNER)
        self.sh(
            f"""
            # These copies would keep other tests' mounts alive.
            umount --all --lazy --no-canonicalize --types {FILESYSTEM_TYPE} || true
            mount -t tmpfs -o mode=755 none .
            cd "$PWD"
            mknod -m 666 fuse c 10 229
            mount --bind fuse /dev/fuse
            install -m 644 /dev/null fuse.conf
            mount --bind fuse.conf /etc/fuse.conf
            install -d -o {owner.pw_uid} home home/memory
            """
        )
        self._expose(sys.base_prefix, sys.prefix, Path(agent_memory_fuse.__file__).parents[1])

    def _expose(self, *folders):
        """Cover each private ancestor with an open one that holds only these folders."""
        folders = [Path(folder).resolve() for folder in folders]
        script = [f"mkdir {n}; mount --bind {quote(f)} {n}" for n, f in enumerate(folders)]
        private = {p for f in folders for p in f.parents if not p.stat().st_mode & 0o001}
        for path in sorted(private):
            script.append(f"mkdir -p {quote(path)}; mount -t tmpfs -o mode=755 none {quote(path)}")
        for number, folder in enumerate(folders):
            script.append(f"mkdir -p {quote(folder)}; mount --bind {number} {quote(folder)}")
        self.sh("\n".join(script))

    def prefix(self, user="root", *limits):
        account = pwd.getpwnam(user)
        ids = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
        return [*self._enter, "setpriv", *ids, *limits]

    def sh(self, script, user="root", **how):
        script = f"umask 022; cd {quote(self.folder)}\n{script}"
        return run([*self.prefix(user), "bash", "-ec", script], self.env, **how)

    def launch(self, mounts, service, user, *flags, limits=()):
        program = [*self.prefix(user, *limits), PROGRAM]
        homes = {name: self.env[name] for name in ("XDG_STATE_HOME", "XDG_DATA_HOME")}
        return mounts.launch(service, *flags, path=self.memory, program=program, env=homes)


def quote(path):
    return shlex.quote(str(path))


@pytest.fixture
def machine():
    hold = ["unshare", "--mount", "--propagation", "private", "sh", "-c", "echo ready; exec cat"]
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # pytest's is closed to other users
        subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline() == b"ready\n"
        yield Machine(Path(folder), holder)


STATUS = "agent-memory-fuse status --mountpoint home/memory"
ROTATE = "agent-memory-fuse rotate-credential --mountpoint home/memory"
SET_ATTRIBUTE = f"setfattr -n {ROTATION_XATTR} -v {NEW_KEY} home/memory"


def test_an_ordinary_user_mounts_survives_a_crash_and_unmounts(machine, mounts, service):
    mount = machine.launch(mounts, service, OWNER).wait_until_mounted()
    machine.sh(f"echo x > home/memory/a.md; {STATUS}; agent-memory-fuse doctor --local", OWNER)
    assert "Permission denied" in machine.sh("cat home/memory/a.md", STRANGER, code=1).stderr
    machine.sh(f"{STATUS}; {ROTATE}", "root", input=service.credential)

    mount.restart(signal.SIGKILL)
    assert machine.sh("cat home/memory/a.md", OWNER).stdout == "x\n"
    machine.sh("agent-memory-fuse umount home/memory", OWNER)
    assert mount.wait() == 0

    assert mount.restart().stop() == 0
    assert machine.sh("ls home/memory").stdout == ""


def test_allow_other_shares_the_files_but_not_the_controls(machine, mounts, service):
    refused = machine.launch(mounts, service, OWNER, "--allow-other")
    assert refused.wait() == 4
    assert "needs the line user_allow_other" in refused.log

    machine.sh("echo user_allow_other > fuse.conf")
    mount = machine.launch(mounts, service, OWNER, "--allow-other").wait_until_mounted()
    machine.sh("cd home/memory; echo x > a.md; sed -i s/x/y/ a.md", STRANGER)
    assert service.files.all() == {"/a.md": b"y\n"}

    for command in (STATUS, ROTATE, "agent-memory-fuse umount home/memory"):
        assert "only its owner" in machine.sh(command, STRANGER, input=NEW_KEY, code=3).stderr
    assert "not permitted" in machine.sh(SET_ATTRIBUTE, STRANGER, code=1).stderr
    assert "rotated" not in mount.log
    machine.sh(SET_ATTRIBUTE, OWNER)
    machine.sh(SET_ATTRIBUTE, "root")
    assert mount.log.count("credential rotated") == 2


def test_the_socket_itself_refuses_another_user(machine, mounts, service):
    machine.launch(mounts, service, OWNER).wait_until_mounted()
    without_the_clients_own_check = (
        "from agent_memory_fuse.cli.main import main\n"
        "from agent_memory_fuse.control import client as control_client\n"
        "control_client.require_control_of = lambda mount: None\n"
        "main()"
    )
    command = f"python -c '{without_the_clients_own_check}' status --mountpoint home/memory"
    assert "only the mount's owner and root" in machine.sh(command, STRANGER, code=3).stderr


def test_a_sidecar_that_shares_only_the_mountpoint_can_rotate(machine, mounts, service):
    machine.launch(mounts, service, "root").wait_until_mounted()
    assert "network namespace" in machine.sh(f"unshare --net {STATUS}", code=2).stderr
    refused = machine.sh(f"unshare --net {ROTATE}", input="apikey:over-http", code=4)
    assert "refused the credential" in refused.stderr
    machine.sh(f"unshare --net {ROTATE}", input=NEW_KEY)
    service.accept(NEW_KEY)
    machine.sh("/bin/echo x > home/memory/a.md")


def test_unmounting_a_bind_mount_leaves_the_process_running(machine, mounts, service):
    mount = machine.launch(mounts, service, "root").wait_until_mounted()
    result = machine.sh(
        "mkdir bound; mount --bind home/memory bound; agent-memory-fuse umount bound"
    )
    assert "goes on serving" in result.stderr
    assert json.loads(machine.sh(f"{STATUS} --json").stdout)["pid"] == mount.process.pid


@pytest.mark.parametrize(
    ("user", "change", "limits", "fix"),
    [
        ("root", "mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3", [], "modprobe fuse"),
        (OWNER, "chmod 600 fuse", [], "chmod 666 /dev/fuse"),
        ("root", "", ["--bounding-set=-sys_admin", "--inh-caps=-all"], "--cap-add SYS_ADMIN"),
        (OWNER, "", ["--no-new-privs"], "NoNewPrivileges"),
        (OWNER, "chown root home/memory", [], "writable by this user"),
    ],
)
def test_a_missing_device_or_privilege_comes_with_its_fix(
    machine, mounts, service, user, change, limits, fix
):
    machine.sh(change)
    mount = machine.launch(mounts, service, user, limits=limits)
    assert mount.wait() == 4
    assert fix in mount.log
    doctor = [*machine.prefix(user, *limits), PROGRAM, "doctor", "--local", machine.memory]
    assert fix in run(doctor, machine.env, code=4).stdout
