"""From flags and variables to the daemon's options."""

import dataclasses
import re
from pathlib import Path

import click
import pytest
import setproctitle

from agent_memory_fuse.app.runtime.options import CredentialOptions, LocalService
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.mounts.mount import mount
from agent_memory_fuse.cli.commands.mounts.run import run
from agent_memory_fuse.cli.main import cli
from agent_memory_fuse.cli.options.connection import mount_or_connection
from agent_memory_fuse.cli.options.mount import mount_options
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope

REMOTE = ["--endpoint", "https://127.0.0.1:1", "--instance", "i", "--store", "s"]


@pytest.fixture(autouse=True)
def keep_process_title(monkeypatch):
    monkeypatch.setattr(setproctitle, "setproctitle", lambda title: None)


def parse(*arguments, options=mount_options):
    @command("example")
    @options
    def capture(**built):
        return built.popitem()[1]

    return capture.main(list(arguments), standalone_mode=False)


def test_local_needs_no_other_flag(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", "/data")
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    options = parse("--local")
    assert options.connection.service == LocalService(Path("/data/agent-memory-fuse/memory.db"))
    assert (options.connection.store, options.connection.scope) == ("agent_files", Scope())
    assert options.state_dir == Path("/state/agent-memory-fuse")
    assert (options.settings, options.shutdown_timeout) == (Settings(), 8)
    assert options.connection.session != parse("--local").connection.session


@pytest.mark.parametrize("field", dataclasses.fields(Settings), ids=lambda field: field.name)
def test_every_setting_has_a_flag_and_a_variable(field, monkeypatch):
    samples = {bool: ("true", True), int: ("7", 7), float: ("7s", 7)}
    text, value = samples.get(field.type, ("a.md", ("a.md",)))
    if field.name.endswith("_mode"):
        text, value = "750", 0o750
    expected = Settings(**{field.name: value})
    assert parse("--local", f"--{field.name.replace('_', '-')}={text}").settings == expected
    monkeypatch.setenv(f"AGENT_MEMORY_{field.name.upper()}", text)
    assert parse("--local").settings == expected


def test_the_connection_can_come_wholly_from_variables(monkeypatch):
    for name, value in {
        "ENDPOINT": "http://127.0.0.1:1\r",
        "INSTANCE": " i ",
        "STORE": "s",
        "SCOPE": " a # b#c#d\r",
        "SESSION": "me",
        "REGION": "cn-beijing",
        "PROTOCOL": "Legacy\r",
        "ALLOW_INSECURE_HTTP": "True\r",
        "CREDENTIAL": "aksk:id:s3cret",
    }.items():
        monkeypatch.setenv(f"AGENT_MEMORY_{name}", value)
    options = parse().connection
    service = options.service
    assert (service.endpoint, service.instance, service.region, service.allow_insecure_http) == (
        "http://127.0.0.1:1",
        "i",
        "cn-beijing",
        True,
    )
    assert (options.store, options.scope, options.session, options.dialect) == (
        "s",
        Scope("a", "b", "c", "d"),
        "me",
        Dialect.LEGACY,
    )
    assert service.credential.value == b"aksk:id:s3cret"
    assert "s3cret" not in repr(options)


def test_variables_from_a_file_with_crlf_name_the_same_paths(monkeypatch):
    for name in ("DATABASE", "STATE_DIR", "CREDENTIAL_FILE"):
        monkeypatch.setenv(f"AGENT_MEMORY_{name}", "/a b\r")
    for name in ("REGION", "CREDENTIAL", "CONTENT_TTL"):
        monkeypatch.setenv(f"AGENT_MEMORY_{name}", "\r")
    local, remote = parse("--local"), parse(*REMOTE).connection.service
    paths = {local.connection.service.database, local.state_dir, remote.credential.file}
    assert paths == {Path("/a b")}
    assert (remote.region, local.settings) == (None, Settings())


def test_flags_outrank_variables(monkeypatch):
    monkeypatch.setenv("AGENT_MEMORY_CREDENTIAL_FILE", "key")
    monkeypatch.setenv("AGENT_MEMORY_ENDPOINT", "https://127.0.0.1:1")
    monkeypatch.setenv("AGENT_MEMORY_READ_ONLY", "true")
    options = parse(*REMOTE, "--credential-stdin", "--read-only=false")
    assert options.connection.service.credential == CredentialOptions(stdin=True)
    assert not options.settings.read_only
    assert isinstance(parse("--local").connection.service, LocalService)


def test_a_past_time_is_read_only():
    assert parse("--local", "--at", "2h").settings.read_only


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "--endpoint, or --local"),
        (REMOTE[:2], "--instance"),
        ([*REMOTE[:4], "--credential-stdin"], "--store"),
        (REMOTE, "--credential-file"),
        ([*REMOTE, "--credential=k", "--credential-stdin"], "one way only"),
        ([*REMOTE, "--credential=k", "--database=x"], "--database needs --local"),
        ([*REMOTE, "--credential-file=aksk:id:s3cret"], "^that is a credential, not where"),
        (["--local", *REMOTE[:2]], "can't be combined with --endpoint"),
        (["--local", "--scope", "a#b#c"], "four fields"),
        (["--local", "--scope", "a#*#c#d"], "wildcard"),
        (["--local", "--scope", ""], "four fields"),
        (["--local", "--content-ttl", "5"], "such as 500ms"),
    ],
)
def test_refusals_say_what_to_do(arguments, advice):
    with pytest.raises((ConfigError, click.UsageError), match=advice):
        parse(*arguments)


def test_a_command_takes_a_mountpoint_or_a_connection_but_not_both():
    either = mount_or_connection(needs_store=False)
    assert parse(*REMOTE[:4], "--credential-stdin", options=either).store == ""
    with pytest.raises(ConfigError, match="--mountpoint, --endpoint or --local"):
        parse(options=either)
    with pytest.raises(ConfigError, match="combined with --store"):
        parse("--mountpoint=m", "--store=s", options=either)


def test_the_manual_has_every_command_and_mount_flag():
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    flags = [flag for parameter in mount.params for flag in parameter.opts if flag[0] == "-"]
    names = [*flags, *cli.list_commands(None)]
    assert [name for name in names if not re.search(f"`{name}[` ]", manual)] == []


def test_long_flags_take_one_dash():
    flags = [*REMOTE, "--credential", "k", "--session=me", "--metadata-ttl=2s", "--read-only"]
    flags += ["--allow-other=true", "--allow-insecure-http=false"]
    assert parse(*[flag.replace("--", "-") for flag in flags]) == parse(*flags)


@pytest.mark.parametrize("value", ["-read-only", "--read-only=true", "-session", "--"])
@pytest.mark.parametrize("flag", ["-session", "--session"])
def test_a_value_that_looks_like_a_flag_stays_a_value(flag, value):
    options = parse(flag, value, "-local")
    assert (options.connection.session, options.settings.read_only) == (value, False)


def test_arguments_and_what_follows_two_dashes_are_left_alone():
    program = ["agent", "-local", "-read-only=false", "--", "-help"]
    with run.make_context("run", ["-local", "read-only", "-read-only", "--", *program]) as context:
        given = context.params
    assert (given["mountpoint"], given["read_only"]) == ("read-only", True)
    assert list(given["program"]) == program


def test_the_program_leaves_a_commands_words_to_it(capsys):
    cli.main(["-version"], "amf", standalone_mode=False)
    assert capsys.readouterr().out.startswith("amf ")
    with pytest.raises(click.BadParameter, match="'-version'"):
        cli.main(["mount", "-log-format", "-version", "m"], standalone_mode=False)


@pytest.mark.parametrize("flag", ["-credential", "--credential"])
@pytest.mark.parametrize("joiner", [" ", "="])
def test_the_secret_leaves_the_process_list_and_stays_out_of_errors(flag, joiner, monkeypatch):
    titles, secret = [], f"{flag}{joiner}aksk:id:s3cret=".split()
    monkeypatch.setattr(setproctitle, "setproctitle", titles.append)
    monkeypatch.setattr("sys.argv", ["amf", "mount", *secret, "m"])
    assert parse(*REMOTE, *secret).connection.service.credential.value == b"aksk:id:s3cret="
    assert titles == [f"agent-memory-fuse mount {flag}{joiner}*** m"]
    for wrong in (["mount", *secret, "m", "s3cret"], ["umount", *secret], [*secret, "mount"]):
        with pytest.raises(click.UsageError) as raised:
            cli.main(wrong, standalone_mode=False)
        assert "s3cret" not in raised.value.format_message()
