"""`mount /dev/fd/N`, with root as the parent and a daemon that could never mount by itself."""

import pwd

import pytest

from tests.support.machine import OWNER, STRANGER
from tests.support.mounts import PROGRAM, run, wait_until

ACCOUNT = pwd.getpwnam(OWNER)
NEW_KEY = "aksk:new-id:new-secret"
OPEN = "chmod 600 fuse; exec 3<>/dev/fuse"
MOUNT = (
    f"{OPEN}; mount -i -t fuse.agent-memory-fuse memory home/memory -o fd=3,rootmode=40000,"
    f"user_id={ACCOUNT.pw_uid},group_id={ACCOUNT.pw_gid},allow_other"
)
UNPRIVILEGED = (
    f"setpriv --reuid={ACCOUNT.pw_uid} --regid={ACCOUNT.pw_gid} --clear-groups --no-new-privs "
    f"--bounding-set=-all {PROGRAM}"
)
USED = f"{MOUNT}; {UNPRIVILEGED} run --local /dev/fd/3 -- true 2>/dev/null"


@pytest.fixture
def launch(machine, mounts, service):
    def launch(*flags, parent=MOUNT):
        script = f'cd {machine.folder}; {parent}; exec {UNPRIVILEGED} "$@"'
        program = [*machine.prefix(), "bash", "-ec", script, "parent"]
        homes = {name: machine.env[name] for name in ("XDG_STATE_HOME", "XDG_DATA_HOME")}
        return mounts.launch(service, *flags, path="/dev/fd/3", program=program, env=homes)

    return launch


def test_a_signal_stores_what_is_pending_and_leaves_nobody_waiting(machine, service, launch):
    service.files.put("/a.md", "one\n")
    mount = launch().wait_until_mounted()
    machine.sh("cd home/memory; echo two >> a.md; echo draft > b.md.tmp", STRANGER)
    assert service.files.all() == {"/a.md": b"one\ntwo\n"}

    assert mount.stop() == 0
    assert sorted(service.files.all().values()) == [b"draft\n", b"one\ntwo\n"]
    assert "not connected" in machine.sh("ls home/memory/", code=2).stderr
    assert machine.sh("agent-memory-fuse umount home/memory; ls home/memory").stdout == ""


@pytest.mark.parametrize("command", ["umount", "agent-memory-fuse umount"])
def test_an_unmount_ends_it(machine, launch, command):
    mount = launch().wait_until_mounted()
    machine.sh(f"{command} home/memory")
    assert mount.wait() == 0


def test_of_the_other_commands_only_rotation_reaches_it(machine, service, launch):
    launch().wait_until_mounted()
    machine.sh("agent-memory-fuse rotate-credential --mountpoint home/memory", input=NEW_KEY)
    service.accept(NEW_KEY)
    machine.sh("/bin/echo x > home/memory/a.md; ls home/memory/.amf")
    for command in ("status --mountpoint home/memory", "history home/memory/a.md"):
        assert "no control socket" in machine.sh(f"agent-memory-fuse {command}", code=2).stderr


def test_it_goes_into_the_background(machine, service, launch):
    assert launch("--daemon").wait() == 0
    machine.sh("/bin/echo x > home/memory/a.md; umount home/memory")
    assert service.files.all() == {"/a.md": b"x\n"}
    wait_until(lambda: "has ended" in machine.sh("cat home/state/*/logs/dev-fd-3.log").stdout)


def test_doctor_asks_for_no_privilege(machine):
    script = f"cd {machine.folder}; {MOUNT}; {UNPRIVILEGED} doctor --local /dev/fd/3"
    assert (
        "mounted by the parent"
        in run([*machine.prefix(), "bash", "-ec", script], machine.env).stdout
    )


@pytest.mark.parametrize(
    ("parent", "cause"),
    [
        ("exec 3</dev/null", "neither a folder nor an open /dev/fuse"),
        (OPEN, "is not mounted"),
        (USED, "has served /dev/fd/3"),
        (f"{USED}; (ls home/memory 3>&- &)", "has served /dev/fd/3"),
    ],
    ids=["another file", "unmounted", "used", "used, with a caller waiting"],
)
def test_a_descriptor_that_cant_be_served_is_refused(launch, parent, cause):
    mount = launch(parent=parent)
    assert mount.wait() == 4
    assert cause in mount.log
    assert "readOnly=" not in mount.log


def test_a_descriptor_that_was_not_passed_on_is_refused(mounts):
    assert "/dev/fd/99 is not open" in mounts.cli("mount", "--local", "/dev/fd/99", code=4).stderr
