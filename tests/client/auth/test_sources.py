import os
import shlex
from pathlib import Path

import pytest
import trio

from agent_memory_fuse.app.reporting.failures import classify
from agent_memory_fuse.client.auth import keyring as keyring_module
from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.auth.sources import CredentialCommand, CredentialFile
from agent_memory_fuse.model.credentials import CredentialUnavailable
from agent_memory_fuse.model.errors import ConfigError


def secret_file(path, text, mode=0o600):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


async def test_a_swapped_symlink_is_followed(tmp_path, nursery, monkeypatch):
    """This is how Kubernetes updates a mounted secret."""
    monkeypatch.setattr(keyring_module, "WATCH_INTERVAL", 0.01)
    for name in ("old", "new"):
        secret_file(tmp_path / name / "key", f"aksk:{name}:secret")
    (tmp_path / "..data").symlink_to("old")
    (tmp_path / "key").symlink_to("..data/key")
    keyring = await Keyring.from_source(CredentialFile(tmp_path / "key"))
    assert keyring.current.key_id == "old"
    nursery.start_soon(keyring.keep_fresh)

    (tmp_path / "next").symlink_to("new")
    (tmp_path / "next").replace(tmp_path / "..data")
    with trio.fail_after(20):
        while keyring.current.key_id != "new":
            await trio.sleep(0.01)


@pytest.mark.parametrize(("mode", "warnings"), [(0o600, 0), (0o640, 1), (0o604, 1)])
async def test_a_file_that_others_can_read_is_warned_of_once(tmp_path, caplog, mode, warnings):
    source = CredentialFile(secret_file(tmp_path / "key", "hunter2", mode))
    assert [await source.fetch(), await source.fetch()] == [b"hunter2"] * 2
    assert caplog.text.count("readable by others") == warnings


async def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent.*No such file"):
        await CredentialFile(tmp_path / "absent").fetch()


async def test_a_pipe_is_read_once():
    reading, writing = os.pipe()
    os.write(writing, b"hunter2")
    os.close(writing)
    source = CredentialFile(Path(f"/dev/fd/{reading}"))
    assert await source.fetch() == b"hunter2"
    with pytest.raises(ConfigError, match="only once"):
        await source.fetch()
    os.close(reading)


async def test_a_command_is_split_like_a_shell_would_but_runs_without_one():
    assert await CredentialCommand("printf '%s|%s' 'a b' $HOME;").fetch() == b"a b|$HOME;"


@pytest.mark.parametrize(
    ("command", "cause", "code"),
    [
        ("sh -c 'echo hunter2; echo hunter2 >&2; exit 3'", "status 3", 2),
        ("sh -c 'false hunter2 | cat; echo'", "printed nothing", 2),
        ("no-such-provider hunter2", "No such file", 4),
        ("env TOKEN=hunter2 no-such-provider", "status 127", 4),
        ("provider 'hunter2", "cannot split", 4),
        ("TOKEN=hunter2 provider", "without a shell", 4),
        (" ", "empty", 4),
        ("yes hunter2", "64 KiB", 4),
    ],
)
async def test_a_failing_command_is_explained_without_its_secrets(command, cause, code, capfd):
    with pytest.raises(ConfigError, match=cause) as caught:
        await Keyring.from_source(CredentialCommand(command))
    assert "hunter2" not in f"{caught.value} {capfd.readouterr()}"
    assert classify(caught.value).exit_code == code


async def test_a_command_that_hangs_is_killed_with_its_children(tmp_path):
    os.mkfifo(pipe := tmp_path / "held")
    held = trio.lowlevel.FdStream(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK))
    script = f"exec 3>{shlex.quote(str(pipe))}; sleep 60 & echo started >&3; wait"
    with pytest.raises(CredentialUnavailable, match="timed out"):
        await CredentialCommand(shlex.join(["sh", "-c", script]), timeout=1).fetch()
    async with held:
        with trio.fail_after(20):  # The pipe ends only when the child, too, has died.
            assert [chunk async for chunk in held] == [b"started\n"]
