"""Ordinary users, containers and sidecars, in a mount namespace that spares the machine."""

import json
import signal
from pathlib import Path

import pytest

from agent_memory_fuse.daemon.requests import ROTATION_XATTR
from tests.support.machine import OWNER, STRANGER
from tests.support.mounts import PROGRAM, run

NEW_KEY = "aksk:new-id:new-secret"
SIDECAR = Path(__file__).parents[2] / "packaging/kubernetes/sidecar.yaml"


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


def test_an_agent_that_shares_the_pid_namespace_is_guarded_and_cannot_reach_the_credential(
    machine, mounts, service
):
    assert "\n  shareProcessNamespace: true\n" in SIDECAR.read_text()
    machine.sh("echo user_allow_other > fuse.conf")
    mount = machine.launch(mounts, service, OWNER, "--allow-other").wait_until_mounted()
    proc = f"/proc/{mount.process.pid}"
    for probe in (f"cat {proc}/environ", f"cat {proc}/mem", f"ls {proc}/root/", f"ls {proc}/fd"):
        assert "Permission denied" in machine.sh(f"! {probe}", STRANGER).stderr
    assert service.credential not in machine.sh(f"cat {proc}/cmdline", STRANGER).stdout

    script = """cd home/memory; echo tea > a.md; mkfifo ../../turn; set +e
    (read line < a.md; echo > ../../turn; read < ../../turn; echo chess > a.md) &
    (read < ../../turn; echo jazz > a.md; echo > ../../turn); wait"""
    machine.sh("chmod 777 .")
    assert "Stale file handle" in machine.sh(script, STRANGER).stderr
    assert service.files.all() == {"/a.md": b"jazz\n"}


def test_another_user_can_preserve_permissions(machine, mounts, service):
    machine.sh("echo user_allow_other > fuse.conf; mkdir d; echo tea > d/a.md; chmod -R a+rX d")
    machine.launch(mounts, service, OWNER, "--allow-other").wait_until_mounted()
    script = "cp -a d home/memory; sed -i s/tea/jazz/ home/memory/d/a.md"
    assert machine.sh(script, STRANGER).stderr == ""
    assert service.files.all() == {"/d/a.md": b"jazz\n"}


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


def test_an_ordinary_user_mounts_on_a_symlink_as_the_image_does(machine):
    script = """ln -s memory home/link
    agent-memory-fuse run --local home/link -- sh -c 'date > home/link/a.md; ls home/memory'
    ls home/memory"""
    assert machine.sh(script, OWNER).stdout == "a.md\n"
