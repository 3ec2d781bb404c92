"""The commands with connection flags, on a machine with no pyfuse3 and no /proc."""

import json
from functools import partial

import pytest

from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.recovery.folder import RecoveryFolder
from tests.support.copies import keep_in_format_1
from tests.support.mounts import assert_no_bug, both_dialects, environment, run
from tests.support.service import INSTANCE

BARE_MACHINE = """
import sys

def hide_proc(event, arguments):
    if event == "open" and str(arguments[0]).startswith("/proc"):
        raise FileNotFoundError(2, "No such file or directory", arguments[0])

sys.addaudithook(hide_proc)
sys.modules["pyfuse3"] = None
from agent_memory_fuse.cli.main import main
main()
"""


def on_a_bare_machine(home, flags, *arguments, env=None, **how):
    result = run(["python", "-c", BARE_MACHINE, *arguments, *flags], environment(home, env), **how)
    assert_no_bug(result.stderr)
    return result


@pytest.fixture
def cli(service, tmp_path):
    return partial(on_a_bare_machine, tmp_path, service.flags)


def variables(service):
    names = {"ENDPOINT": service.endpoint, "INSTANCE": INSTANCE, "STORE": service.store}
    names["CREDENTIAL"] = service.credential
    return {f"AGENT_MEMORY_{name}": value for name, value in names.items()}


@both_dialects
def test_reading_and_restoring(service, cli):
    service.files.put("/notes/a.md", "one\n", "first")
    service.files.put("/notes/a.md", "two\n", "second")
    [entry] = json.loads(cli("history", ".", "--session", "first", "--json").stdout)
    version = ["--version", entry["version"]]
    assert cli("show", "notes/a.md", *version).stdout == "one\n"
    assert cli("diff", "/notes//a.md").stdout.endswith("-one\n+two\n")
    cli("restore", "./notes/a.md", *version, "--session", "restorer")
    assert service.files.get("/notes/a.md") == b"one\n"
    assert service.files.history("/notes/a.md")[-1].session == "restorer"


def test_undo_selects_the_session_and_writes_under_another(service, cli):
    service.files.put_all({"/kept.md": "old", "/gone.md": "old"}, "first")
    service.files.put("/kept.md", "new", "agent")
    service.files.delete("/gone.md", "agent")
    cli("undo", "--session", "agent", "--yes", env={"AGENT_MEMORY_SESSION": "agent"})
    assert service.files.all() == {"/kept.md": b"old", "/gone.md": b"old"}
    assert service.files.history("/kept.md")[-1].session != "agent"


def test_redact_and_recover_apply(service, cli, tmp_path):
    for text in "secret", "clean":
        service.files.put("/a.md", text)
    state, place = ["--state-dir", tmp_path], {"store": service.store, "scope": str(Scope())}
    copy = keep_in_format_1(RecoveryFolder(tmp_path), "/b.md", b"secret", **place)
    version = service.files.history("/a.md")[0].id
    assert copy.id in cli("redact", "a.md", "--version", version, "--yes", *state).stderr
    cli("show", "a.md", "--version", version, code=4)
    assert "is a file" in cli("recover", "apply", copy.id, "--to", "a.md/b", *state, code=4).stderr
    cli("recover", "apply", "--all", *state)
    assert service.files.get("/b.md") == b"secret"


def test_the_environment_serves_where_there_is_no_mount(service, tmp_path):
    service.files.put("/a.md", "text")
    cli = partial(on_a_bare_machine, tmp_path, [])
    assert "/a.md" in cli("history", "a.md", env=variables(service)).stdout
    assert "--endpoint or --local" in cli("history", "a.md", code=4).stderr
    assert "inside the scope" in cli("history", "../a.md", env=variables(service), code=4).stderr


def test_a_path_in_a_mount_goes_to_it_whatever_the_environment_names(service, mounts):
    service.files.put("/a.md", "in the service", "remote")
    mount = mounts.start(None, "--local", "--session", "local")
    mount.sh("echo text > a.md")
    env = variables(service) | {"AGENT_MEMORY_CREDENTIAL_FILE": "/a/second/source"}
    for arguments, expected in [
        ([mount.path / "a.md"], "local"),
        (["a.md", "--local", "--database", mount.status()["endpoint"]], "local"),
        (["a.md", *service.flags], "remote"),
    ]:
        [entry] = json.loads(mounts.cli("history", *arguments, "--json", env=env).stdout)
        assert entry["author"] == expected


@pytest.mark.parametrize("command", ["status", "umount"])
def test_a_command_for_mounts_names_the_missing_proc(tmp_path, command):
    result = on_a_bare_machine(tmp_path, [], command, *[tmp_path] * (command == "umount"), code=4)
    assert "/proc is not mounted" in result.stderr


def test_several_folders_are_synced_for_one_command(tmp_path):
    config = tmp_path / "config.toml"
    profiles = (
        f"[profiles.{name}]\nmountpoint = '{name}'\nscope = 'a#b#c#{name}'" for name in "xy"
    )
    config.write_text("local = true\n" + "\n".join(profiles))
    words = ["run", "--sync", f"--config={config}", "--profile=x", "--profile=y", "--"]
    on_a_bare_machine(tmp_path, ["test", "-f", tmp_path / "y/.amf-sync"], *words)


@pytest.mark.parametrize("dialect", [Dialect.LEGACY])
@pytest.mark.parametrize("name", ["undo", "restore"])
def test_what_legacy_deletes_is_kept_in_the_state_folder_given(service, cli, tmp_path, name):
    service.files.put("/earlier.md", "stays\n")
    [entry] = json.loads(cli("history", ".", "--json").stdout)
    service.files.put("/a.md", "one\n", "bad")
    words = ["--session", "bad"] if name == "undo" else [".", "--at", entry["time"]]
    cli(name, *words, "--yes", "--state-dir", tmp_path / "elsewhere")
    assert [copy.path for copy in RecoveryFolder(tmp_path / "elsewhere").copies()] == ["/a.md"]
