"""`--profile` and `--config`: what a settings file gives, what outranks it, and what is refused."""

import json
from pathlib import Path

import click
import pytest
import setproctitle

from agent_memory_fuse.app.runtime.options import CredentialOptions, LocalService
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.main import cli
from agent_memory_fuse.cli.options.mount import mount_options
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.scope import Scope

FLEET = """
endpoint = 'https://127.0.0.1:1'
instance = 'i'
store = 'top'
credential-file = 'key'
content-ttl = '3s'

[profiles.org]
store = 'org'
scope = 'a#b#c#d'
read-only = true
max-files = 7

[profiles.here]
local = true
"""


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(setproctitle, "setproctitle", lambda title: None)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (folder := tmp_path / "config/agent-memory-fuse").mkdir(parents=True)
    (folder / "config.toml").write_text(FLEET)
    return folder / "config.toml"


def parse(*arguments):
    @command("example")
    @mount_options
    def capture(options):
        return options

    return capture.main(list(map(str, arguments)), standalone_mode=False)


def test_a_profile_adds_to_the_top_of_the_file(file):
    options = parse("--profile", "org")
    connection, settings = options.connection, options.settings
    assert (connection.store, connection.scope) == ("org", Scope("a", "b", "c", "d"))
    assert connection.service.credential == CredentialOptions(file=file.with_name("key"))
    assert (settings.content_ttl, settings.read_only, settings.max_files) == (3, True, 7)
    assert parse("--config", file).connection.store == "top"


def test_a_flag_outranks_the_profile_which_outranks_a_variable(monkeypatch):
    for name, value in {"STORE": "variable", "CREDENTIAL": "k", "SESSION": "me"}.items():
        monkeypatch.setenv(f"AGENT_MEMORY_{name}", value)
    connection = parse("--profile=org").connection
    assert (connection.store, connection.session) == ("org", "me")
    assert connection.service.credential.value is None

    options = parse("--profile=org", "--store=flag", "--read-only=false", "--credential-stdin")
    assert (options.connection.store, options.settings.read_only) == ("flag", False)
    assert options.connection.service.credential == CredentialOptions(stdin=True)


def test_the_same_order_chooses_between_local_and_an_endpoint():
    assert isinstance(parse("--profile=here").connection.service, LocalService)
    assert isinstance(parse("--profile=org", "--local").connection.service, LocalService)
    remote = parse("--profile=here", "--endpoint=https://127.0.0.1:2").connection.service
    assert remote.endpoint == "https://127.0.0.1:2"


def test_no_file_is_read_unless_a_flag_or_its_variable_asks(file, tmp_path, monkeypatch):
    other = file.rename(tmp_path / "other.toml")
    file.write_text("not TOML")
    monkeypatch.setenv("AGENT_MEMORY_PROFILE", "\r")
    monkeypatch.setenv("AGENT_MEMORY_CONFIG", "\r")
    assert parse("--local").connection.store == "agent_files"
    monkeypatch.setenv("AGENT_MEMORY_CONFIG", f"{other}\r")
    assert parse().connection.store == "top"
    monkeypatch.setenv("AGENT_MEMORY_PROFILE", "org\r")
    assert parse().connection.store == "org"


def test_a_file_saved_on_windows(file):
    clean = parse("--profile=org", "--session=me")
    text = FLEET.replace("read-only", "Read_Only").replace("\n", " \r\n")
    file.write_bytes(text.encode("utf-8-sig"))
    assert parse("--profile=org", "--session=me") == clean


def test_a_path_may_start_at_home(file, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    file.write_text("local = true\nstate-dir = '~/state'")
    assert parse("--config", file).state_dir == Path("/home/me/state")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[profiles.p]\nscoep = 'x'", "profile p: scoep: no such setting; did you mean scope"),
        ("[profile.p]\nlocal = true", r"profile: no such table; .* \[profiles.NAME\]"),
        ("[profiles]\nlocal = true", "each profile needs a heading"),
        ("[profiles.q]", r"has no \[profiles.p\]; it has q"),
        ("content-ttl = 5", "content-ttl: .*such as 500ms"),
        ("scope = 'a#b'", "scope: .*four fields"),
        ("read-only = 'maybe'", "read-only: 'maybe' is not a valid boolean"),
        ("store = true", "store: it must be in quotes"),
        ("store = ['a']", "store: it must be in quotes"),
        ("store = ' '", "store: it is empty"),
        ('state-dir = "a\\u0000"', "state-dir: it holds a NUL"),
        ("file-mode = 0o644", "file-mode: it must be in quotes"),
        ("read-only = true\nread_only = false", "read_only: it is given twice"),
        ("store = unquoted", "is not TOML: .*line 1"),
        ("credential-file = 'aksk:id:s3cret'", "credential-file: that is a credential"),
        ("credential = aksk:id:s3cret", "is not TOML"),
        ("store = 'a'\r\nlocal = True\r\n", r"Invalid value .*line 2.*: local = True; .* true,"),
        ("store = \u2018a\u2019", r": store = \\u2018a\\u2019; .*straight"),
        ("store\xa0= 'a'", r"Expected '='.*: store\\xa0= 'a'$"),
        ("store = 'a", "end of document.*: store = 'a$"),
        ("credential = \u201cs3cret\u201d", r": credential = \\u201c\*\*\*\\u201d"),
        ("apikey = s3cret", r": \*\*\* = \*\*\*;"),
        pytest.param("s3cret", "is not TOML", id="a bare key"),
        ("endpoint = https://me:s3cret@host", "is not TOML"),
        *(
            pytest.param(f"\n{part * 50_000}a = 1", "line 2: .* 16 dotted parts", id=part)
            for part in ("a.", "'a' . ", '"\\"".')
        ),
        ("credentail = 'aksk:id:s3cret'", "did you mean credential"),
        pytest.param("local = true".encode("utf-16"), "is not UTF-8", id="UTF-16"),
        pytest.param(b"session = 'caf\xe9'", "is not UTF-8", id="Latin-1"),
        pytest.param("#" * 2**20 + "\n", "1 MiB", id="huge"),
    ],
)
def test_a_mistake_is_named(file, text, message):
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(ConfigError, match=message) as raised:
        parse("--profile=p")
    assert str(file) in str(raised.value)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=absent.toml"], "can't read the settings file .*absent.toml"),
        (["--profile="], "--profile is empty"),
        (["--profile=org", "--profile=here"], "Only `run`"),
    ],
)
def test_a_wrong_flag_is_named(arguments, message):
    with pytest.raises((ConfigError, click.UsageError), match=message):
        parse(*arguments)


@pytest.mark.parametrize(("mode", "warns"), [(0o644, True), (0o600, False)])
def test_a_credential_that_others_can_read_gets_a_warning(file, capsys, mode, warns):
    file.write_text(FLEET.replace("credential-file", "credential"))
    file.chmod(mode)
    assert parse("--profile=org").connection.service.credential.value == b"key"
    assert ("chmod 600" in capsys.readouterr().err) == warns


def test_every_command_that_connects_takes_a_profile():
    def flags_of(group):
        for name in group.list_commands(None):
            found = group.get_command(None, name)
            yield {flag for parameter in found.params for flag in parameter.opts}
            if isinstance(found, click.Group):
                yield from flags_of(found)

    connecting = [flags for flags in flags_of(cli) if flags & {"--endpoint", "--mountpoint"}]
    assert len(connecting) > 15
    assert all({"--profile", "--config"} <= flags for flags in connecting)


def test_one_profile_serves_every_command(mounts, file, tmp_path):
    file.write_text(
        f"local = true\ninterval = '1s'\nmountpoint = '{tmp_path}/notes'\n"
        "[profiles.writer]\n[profiles.reader]\nread-only = true\n[profiles.typo]\nscoep = 1"
    )
    (note := tmp_path / "notes/a.md").parent.mkdir()
    note.write_text("one\n")
    mounts.cli("sync", "--profile=writer")
    note.write_text("two\n")
    mounts.cli("sync", "--profile=reader", code=None)
    [version] = json.loads(mounts.cli("history", "--profile=reader", "--json", note).stdout)
    restore = ["restore", "--profile=reader", "a.md", "--version", version["version"]]
    assert "the scope is read-only" in mounts.cli(*restore, code=4).stderr
    assert (
        "scoep: no such setting" in mounts.cli("history", "--profile=typo", "a.md", code=4).stderr
    )
