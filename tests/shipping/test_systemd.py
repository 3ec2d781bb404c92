import re
import shlex
import shutil
import socket
from collections import defaultdict
from pathlib import Path

import pytest

from agent_memory_fuse.model.errors import FailureClass
from tests.support.mounts import PATIENCE, Mount, environment, is_mounted, run

FOLDER = Path(__file__).parents[2] / "systemd"
UNIT = FOLDER / "agent-memory-fuse@.service"

# Options known to need no mount namespace and to leave setuid alone. Dozens of others do one or
# the other, and each release of systemd adds more, so check a new one before listing it here.
HARMLESS = {
    *("Description", "Wants", "After", "StartLimitIntervalSec", "WantedBy"),
    *("Type", "User", "ExecStart", "SyslogIdentifier", "Environment", "EnvironmentFile"),
    *("StateDirectory", "StateDirectoryMode", "LoadCredential", "SetCredential", "LimitCORE"),
    *("Restart", "RestartSec", "RestartPreventExitStatus", "KillMode", "TimeoutStopSec"),
}


def settings(file):
    values = defaultdict(list)
    for name, value in re.findall(r"^(\w+)=(.*)", file.read_text(), re.MULTILINE):
        values[name].append(value)
    return values


@pytest.fixture
def unit():
    return settings(UNIT)


def test_systemd_finds_no_fault(tmp_path):
    instance = shutil.copy(UNIT, tmp_path / "agent-memory-fuse@test.service")
    result = run(["systemd-analyze", "verify", instance], environment(tmp_path))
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


def test_the_units_command_mounts_with_the_example_file_and_then_says_ready(
    unit, service, mounts, tmp_path
):
    assert unit["Type"] == ["notify"]
    [(credential_name, _)] = (value.split(":") for value in unit["LoadCredential"])
    (tmp_path / credential_name).write_text(service.credential)
    memory = tmp_path / "memory"
    memory.mkdir()

    variables = dict(re.sub("%[dS]", str(tmp_path), v).split("=") for v in unit["Environment"])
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
