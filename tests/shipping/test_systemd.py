import re
import shlex
import shutil
import socket
from collections import defaultdict
from pathlib import Path

import pytest

from agent_memory_fuse.model.errors import FailureClass
from tests.support.mounts import PATIENCE, PROGRAM, Mount, environment, is_mounted, run

FOLDER = Path(__file__).parents[2] / "systemd"
UNITS = {"system": "agent-memory-fuse@.service", "user": "user/agent-memory-fuse@.service"}

# Options that systemd 239 has, and that need no mount namespace and leave setuid alone. Dozens of
# others do one or the other, and each release adds more, so check a new one before listing it here.
HARMLESS = {
    *("Description", "Wants", "After", "StartLimitIntervalSec", "WantedBy"),
    *("Type", "User", "ExecStart", "SyslogIdentifier", "Environment", "EnvironmentFile"),
    *("StateDirectory", "StateDirectoryMode", "LimitCORE"),
    *("Restart", "RestartSec", "RestartPreventExitStatus", "KillMode", "TimeoutStopSec"),
}


def settings(file):
    values = defaultdict(list)
    for name, value in re.findall(r"^(\w+)=(.*)", file.read_text(), re.MULTILINE):
        values[name].append(value)
    return values


@pytest.fixture(params=UNITS)
def manager(request):
    return request.param


@pytest.fixture
def unit(manager):
    return settings(FOLDER / UNITS[manager])


def test_systemd_finds_no_fault(manager, tmp_path):
    instance = shutil.copy(FOLDER / UNITS[manager], tmp_path / "agent-memory-fuse@test.service")
    variables = environment(tmp_path, {"XDG_RUNTIME_DIR": tmp_path})
    result = run(["systemd-analyze", f"--{manager}", "verify", instance], variables)
    assert "agent-memory-fuse" not in result.stdout + result.stderr  # a typo is only a warning


def test_crashes_and_statuses_1_and_2_restart_but_3_and_4_do_not(unit):
    assert unit["Restart"] == ["on-failure"]
    assert "SuccessExitStatus" not in unit
    [prevented] = unit["RestartPreventExitStatus"]
    assert prevented.split() == ["3", "4"]
    restarted = {c for c in FailureClass if str(c.exit_code) not in prevented.split()}
    assert restarted == {FailureClass.UNKNOWN, FailureClass.RETRYABLE}
    assert unit["StartLimitIntervalSec"] == ["0"]


def test_no_option_hides_the_mount_or_disarms_fusermount(unit):
    assert set(unit) <= HARMLESS


def test_systemd_239_knows_every_specifier(unit):
    assert set(re.findall("%.", str(unit))) <= {"%i", "%h", "%S"}


def test_the_units_command_mounts_with_the_example_file_and_then_says_ready(
    unit, service, mounts, tmp_path
):
    assert unit["Type"] == ["notify"]
    memory = tmp_path / "memory"
    memory.mkdir()

    here = (re.sub("%[hS]|/etc", str(tmp_path), value) for value in unit["Environment"])
    variables = dict(value.replace("%i", "test").split("=") for value in here)
    credential = Path(variables["AGENT_MEMORY_CREDENTIAL_FILE"])
    credential.parent.mkdir(parents=True)
    credential.write_text(service.credential)
    if "PATH" in variables:
        installed = Path(variables["PATH"].split(":")[0])
        installed.mkdir(parents=True)
        (installed / "agent-memory-fuse").symlink_to(PROGRAM)
    for name, [value] in settings(FOLDER / "example.env").items():
        [variables[name]] = shlex.split(value)
    variables |= {
        "AGENT_MEMORY_ENDPOINT": service.endpoint,
        "AGENT_MEMORY_INSTANCE": service.instance,
        "AGENT_MEMORY_STORE": service.store,
        "AGENT_MEMORY_ALLOW_OTHER": "false",  # this machine's fuse.conf may not allow it
        "NOTIFY_SOCKET": f"@{tmp_path.name}-{id(service)}",
    }
    [command] = unit["ExecStart"]
    words = [memory if word == "${MOUNTPOINT}" else word for word in command.split()]

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(variables["NOTIFY_SOCKET"].replace("@", "\0"))
        supervisor.settimeout(PATIENCE)
        mount = Mount(words, memory, environment(tmp_path, variables), tmp_path / "log")
        mounts.callback(mount.close)
        assert supervisor.recv(100) == b"READY=1"
        assert is_mounted(memory)
        assert mount.status()["scope"] == "app#tenant#agent#run"
        assert mount.stop() == 0
