"""On a profile of our own, which allows the kinds of folder that Ubuntu's does."""

import re
import sys
from pathlib import Path

import pytest

from agent_memory_fuse.daemon import apparmor
from agent_memory_fuse.model.errors import ConfigError
from tests.support.mounts import run

FILES = {
    "enabled": "Y\n",
    "tunables/global": "include <tunables/home>\n@{run}=/run/ /var/run/\n@{uid}=[1-9]*\n",
    "tunables/home": "@{HOMEDIRS}=/home/\n@{HOME}=@{HOMEDIRS}/*/ /root/\n#include <tunables/site>",
    "tunables/site/local": "@{HOMEDIRS}+=/people/  # not /srv/\n",
    "fusermount3": """include <tunables/global>
profile fusermount3 /usr/bin/fusermount3 {
  mount fstype=fuse.* options in (rw,nosuid,nodev,noatime) -> @{HOME}/**/,
  mount fstype=fuse.* -> /mnt/{,**/},
  mount fstype=fuse.* -> @{run}/user/@{uid}/**/,
  mount fstype=fuse.* -> /media/**/,  # removable disks
  # mount fstype=fuse.* -> /srv/**/,
  umount /**/,
  include if exists <local/fusermount3>
}
""",
}


def write(policy, files):
    for name, text in files.items():
        (policy / name).parent.mkdir(parents=True, exist_ok=True)
        (policy / name).write_text(text)


@pytest.fixture(autouse=True)
def policy(tmp_path, monkeypatch):
    folder = tmp_path / "apparmor.d"
    write(folder, FILES)
    monkeypatch.setattr(apparmor, "_POLICY", folder)
    monkeypatch.setattr(apparmor, "_ENABLED", folder / "enabled")
    return folder


@pytest.mark.parametrize(
    "path",
    [
        "/home/a/memory",
        "/root/m",
        "/people/a/m",
        "/mnt",
        "/mnt/a/b",
        "/run/user/1000/m",
        "/media/m",
    ],
)
def test_a_folder_that_the_profile_allows(path):
    assert apparmor.check(path).startswith("lets")


@pytest.mark.parametrize(
    "path", ["/memory", "/srv/agent/memory", "/home/a", "/mntx/m", "/media", "/srv/a b,[c]{*}"]
)
def test_another_folder_is_refused_until_the_advice_is_followed(policy, path):
    with pytest.raises(ConfigError, match="AppArmor doesn't let") as refusal:
        apparmor.check(path)
    *rules, _ = re.findall("`(.*?)`", str(refusal.value))
    write(policy, {"local/fusermount3": "\n".join(rules)})
    assert apparmor.check(path).startswith("lets")
    with pytest.raises(ConfigError):
        apparmor.check(f"{path}x")


@pytest.mark.parametrize(
    "change",
    [
        {"enabled": "N\n"},
        {"fusermount3": ""},
        {"disable/fusermount3": ""},
        {"fusermount3": FILES["fusermount3"].replace(" {\n", " flags=(complain) {\n")},
        {"local/fusermount3": "mount,"},
        {"local/fusermount3": "mount -> @{unknown}/,"},
        {"local/fusermount3": "mount -> /{unclosed/,"},
    ],
)
def test_no_blame_unless_the_profile_clearly_forbids(policy, change):
    write(policy, change)
    assert apparmor.check("/memory")


@pytest.mark.parametrize("example", ["systemd/example.env", "packaging/kubernetes/sidecar.yaml"])
def test_our_examples_are_allowed(example):
    text = (Path(__file__).parents[2] / example).read_text()
    assert apparmor.check(re.search(r"MOUNTPOINT(?:=|, value: )([\w/]+)", text)[1])


def test_doctor_and_a_failed_mount_name_it(policy, mounts):
    as_a_confined_user = f"""
import pathlib, pyfuse3, unittest.mock
from agent_memory_fuse.cli.main import main
from agent_memory_fuse.daemon import apparmor, host
apparmor._POLICY = pathlib.Path({str(policy)!r})
apparmor._ENABLED = apparmor._POLICY / "enabled"
host._process_flags = lambda name: host._CAP_SYS_ADMIN if name == "CapBnd" else 0
pyfuse3.init = unittest.mock.Mock(side_effect=RuntimeError)
main()
"""
    write(policy, {"tunables/home": "@{HOME}=/nowhere/"})
    program = (sys.executable, "-c", as_a_confined_user)
    mount = mounts.launch(None, "--local", program=program)
    assert mount.wait() == 4
    refusal = f"AppArmor doesn't let fusermount3 mount at {mount.path}."
    assert refusal in mount.log
    assert refusal in run([*program, "doctor", "--local", mount.path], mount.env, code=4).stdout
