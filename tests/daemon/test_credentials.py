"""Each way of giving a mount its credential, and of replacing it."""

import errno
import json
import os
import shlex
from pathlib import Path

import pytest

from agent_memory_fuse.daemon.requests import ROTATION_XATTR
from tests.support.mounts import PROGRAM, run
from tests.support.service import ACCESS_KEY, API_KEY, STS

NEW_STS = "sts:new-id:new-secret:new-token"
NEW_STS_JSON = json.dumps(
    {
        "Credentials": {
            "AccessKeyId": "new-id",
            "AccessKeySecret": "new-secret",
            "SecurityToken": "new-token",
            "Expiration": "2999-01-02T03:04:05Z",
        }
    }
)


def without_credential(service):
    flags = service.flags
    at = flags.index("--credential")
    return flags[:at] + flags[at + 2 :]


@pytest.mark.parametrize(
    ("credential", "way"), [(API_KEY, "flag"), (ACCESS_KEY, "joined"), (STS, "variable")]
)
def test_a_secret_shows_in_no_process_list_log_or_status(service, mounts, credential, way):
    flags, env = {
        "flag": (["--credential", credential], {}),
        "joined": ([f"--credential={credential}"], {}),
        "variable": ([], {"AGENT_MEMORY_CREDENTIAL": credential}),
    }[way]
    flags += [*without_credential(service), "--log-level", "debug"]
    mount = mounts.start(None, *flags, env=service.env | env)
    mount.sh("echo x > a.md")
    cmdline, environ = (
        os.fsdecode(Path(f"/proc/{mount.process.pid}/{name}").read_bytes())
        for name in ("cmdline", "environ")
    )
    assert "agent-memory-fuse mount" in cmdline
    assert str(mount.path) in cmdline
    visible = cmdline + environ + json.dumps(mount.status()) + mount.log
    assert [part for part in credential.split(":")[1:3] if part in visible] == []


def test_stdin_as_a_windows_editor_would_save_it(service, mounts):
    mount = mounts.launch(None, *without_credential(service), "--credential-stdin")
    mount.process.stdin.write(f"\ufeff {service.credential}\r\n".encode())
    mount.process.stdin.close()
    mount.wait_until_mounted().sh("echo x > a.md")


def test_stdin_that_never_ends_is_given_up_on(service, mounts):
    flags = ("--credential-stdin", "--credential-stdin-timeout", "100ms")
    mount = mounts.launch(None, *without_credential(service), *flags)
    assert mount.process.wait(30) == 4
    assert "stdin didn't end within 0.1s" in mount.log


@pytest.mark.parametrize("credential", [STS])
@pytest.mark.parametrize("source", ["file", "command"])
def test_a_refused_credential_is_renewed_unseen(service, mounts, tmp_path, source):
    file = tmp_path / "a key"
    file.write_text(STS)
    value = file if source == "file" else shlex.join(["cat", str(file)])
    mount = mounts.start(None, *without_credential(service), f"--credential-{source}", value)
    service.accept(NEW_STS)
    file.write_text(NEW_STS_JSON)
    mount.sh("echo x > a.md")
    assert mount.events() == []
    assert mount.status()["credential_expires_at"] == "2999-01-02T03:04:05Z"


def test_a_provider_that_fails_at_start_asks_for_a_restart(service, mounts):
    mount = mounts.launch(None, *without_credential(service), "--credential-command", "false")
    assert mount.wait() == 2
    assert "the credential command 'false' failed" in mount.log


def test_a_changed_file_is_noticed_while_idle(service, mounts, tmp_path):
    file = tmp_path / "key"
    file.write_text(service.credential)
    file.chmod(0o644)
    mount = mounts.start(None, *without_credential(service), "--credential-file", file)
    assert "readable by others" in mount.log
    file.write_text(NEW_STS)
    mount.wait_for_log("credential renewed: kind=sts")


@pytest.mark.parametrize("credential", [STS])
def test_rotation_with_a_file_open_and_from_an_empty_environment(service, mount):
    with (mount.path / "a.md").open("w") as file:
        service.accept(STS, NEW_STS)
        run([PROGRAM, "rotate-credential", "--mountpoint", mount.path], {}, input=NEW_STS_JSON)
        service.accept(NEW_STS)
        file.write("text")
    assert service.files.get("/a.md") == b"text"


@pytest.mark.parametrize("credential", [STS])
def test_bad_input_leaves_the_old_credential(mount):
    for text, cause in [
        ("", "empty"),
        ("s3cret", "name its kind"),
        ('{"accessKeyId": "s3cret"', "not valid JSON"),
        ("aksk:id:s3cret", "all three parts"),
        ("apikey:" + "s3cret" * 20_000, "64 KiB"),
    ]:
        result = mount.cli("rotate-credential", "--mountpoint", mount.path, input=text, code=4)
        assert cause in result.stderr
        assert "s3cret" not in result.stderr + mount.log
    mount.sh("echo x > a.md")


def test_the_attribute_rotates_even_a_read_only_mount_and_is_not_kept(service, mounts):
    mount = mounts.start(service, "--read-only")
    with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        os.setxattr(mount.path, ROTATION_XATTR, b"{")
    os.setxattr(mount.path, ROTATION_XATTR, NEW_STS_JSON.encode())
    service.accept(NEW_STS)
    service.files.put("/a.md", "text")
    assert mount.sh("until cat a.md; do sleep 0.1; done", timeout=10).stdout == "text"
    with pytest.raises(OSError, match=os.strerror(errno.ENOTSUP)):
        os.getxattr(mount.path, ROTATION_XATTR)


def test_a_local_mount_has_nothing_to_rotate(mounts):
    mount = mounts.start(None, "--local")
    result = mount.cli("rotate-credential", "--mountpoint", mount.path, input=NEW_STS, code=4)
    assert "no credential" in result.stderr
