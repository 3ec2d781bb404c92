"""`run --profile org --profile user`: several mounts for one command."""

import signal
import subprocess

import pytest

from agent_memory_fuse.model.scope import Scope
from tests.support import faults
from tests.support.mounts import PATIENCE, PROGRAM, environment, is_mounted

BOTH = ["run", "--profile", "org", "--profile", "user"]


@pytest.fixture
def configure(service, tmp_path):
    """Writes the default settings file, with more lines for each table."""

    def write(top=f"credential = '{service.credential}'", org="", user=""):
        file = tmp_path / "config/agent-memory-fuse/config.toml"
        file.parent.mkdir(parents=True)
        file.touch(0o600)
        file.write_text(
            f"""endpoint = '{service.endpoint}'
            instance = '{service.instance}'
            store = '{service.store}'
            {top}
            [profiles.org]
            scope = 'a#b#c#org'
            mountpoint = '../../org'
            {org}
            [profiles.user]
            scope = 'a#b#c#user'
            mountpoint = '../../user'
            {user}"""
        )

    yield write
    assert not is_mounted(tmp_path / "org")
    assert not is_mounted(tmp_path / "user")


def files(service, name):
    return service.files_in(Scope("a", "b", "c", name))


def test_each_has_its_own_settings_and_they_share_stdin(service, mounts, configure, tmp_path):
    configure(top="credential-stdin = true", org="read-only = true")
    files(service, "org").put("/rules.md", "be kind")
    script = 'cd "$0"; cp org/rules.md user/; touch org/mine.md || exit 7'
    mounts.cli(*BOTH, "--", "sh", "-c", script, tmp_path, input=service.credential, code=7)
    assert files(service, "org").all() == files(service, "user").all() == {"/rules.md": b"be kind"}


@pytest.mark.parametrize("failing", ["org", "user"])
def test_if_one_fails_to_start_none_stays(mounts, configure, failing):
    configure(**{failing: "credential = 'aksk:wrong:secret'"})
    result = mounts.cli(*BOTH, "--", "echo", "it ran", code=3)
    assert result.stdout == ""
    assert result.stderr.count(" readOnly=") == (failing == "user")


def test_a_failed_save_in_any_fails_the_run(service, mounts, configure, tmp_path):
    configure()
    service.inject(faults.refuse(409, "QUOTA_EXCEEDED"), "AddItem", times=None)
    script = 'echo x > "$0"/org/a.md; exit 0'
    mounts.cli(*BOTH, "--", "sh", "-c", script, tmp_path, code=1)


def test_a_signal_reaches_the_command_while_all_are_mounted(service, configure, tmp_path):
    configure(top="")
    env = environment(tmp_path, {"AGENT_MEMORY_CREDENTIAL": service.credential})
    script = """trap 'env | grep -c CREDENTIAL | tee org/a.md user/a.md; exit 5' TERM
    echo waiting; for n in $(seq 800); do sleep 0.05; done"""
    command = [PROGRAM, *BOTH, "--", "sh", "-c", script]
    with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"waiting\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 5
    assert files(service, "org").all() == files(service, "user").all() == {"/a.md": b"0\n"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*BOTH, "folder", "--", "true"], "each needs its own `mountpoint`"),
        (["run", "--profile=org", "python", "agent.py"], "The command goes after --"),
        ([*BOTH, "--profile=inner", "--", "true"], "overlap"),
        ([*BOTH, "--profile=bare", "--", "true"], "the profile bare has no mountpoint"),
    ],
)
def test_what_is_refused_before_anything_is_mounted(service, mounts, configure, words, message):
    configure(user="[profiles.inner]\nmountpoint = '../../org/inner'\n[profiles.bare]")
    assert message in mounts.cli(*words, code=4).stderr
    assert service.count() == 0


@pytest.mark.parametrize("sync", [[], ["--sync"]])
@pytest.mark.parametrize("flag", ["credential-file", "state-dir"])
def test_no_profile_keeps_its_own_files_in_another_s_folder(service, mounts, configure, flag, sync):
    key, private = f"credential = '{service.credential}'", f"{flag} = '../../user/private'"
    configure(top="", org=f"{private}\n{key if flag == 'state-dir' else ''}", user=key)
    message = mounts.cli(*BOTH, *sync, "--", "true", code=4).stderr
    assert f"another profile's folder; move --{flag} out" in message
    assert service.count() == 0
