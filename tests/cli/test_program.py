"""The program as a whole: help, version, completion and usage errors."""

import click
import pytest

from agent_memory_fuse import __version__
from agent_memory_fuse.cli.main import cli
from tests.support.mounts import environment, run


def commands(command=cli, words=("agent-memory-fuse",)):
    yield " ".join(words), command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), (*words, name))


def test_every_command_has_help_with_an_example_of_itself():
    for name, command in commands():
        text = command.get_help(click.Context(command))
        assert name in text.partition("\nExample")[2], text


def test_mcp_offers_no_credential_from_stdin_and_says_why_it_refuses_one(mounts):
    assert "--credential-stdin" not in mounts.cli("mcp", "--help").stdout
    remote = ["--endpoint=https://127.0.0.1:1", "--instance=i", "--store=s"]
    assert "give its file" in mounts.cli("mcp", *remote, "--credential-stdin", code=4).stderr


def test_the_list_of_commands_cuts_no_summary_short():
    listed = cli.get_help(click.Context(cli)).partition("Use a memory:")[2]
    assert "..." not in listed
    assert all(f"\n  {name} " in listed for name in cli.list_commands(click.Context(cli)))


@pytest.mark.parametrize("word", ["version", "--version"])
def test_version(mounts, word):
    assert mounts.cli(word).stdout == f"agent-memory-fuse {__version__}\n"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["mont"],
        ["mount", "--local"],
        ["mount", "--credentail=s3cret", "m"],
        ["mount", "m", "--credential", "apikey:", "s3cret"],
        ["run", "--local", "m"],
        ["run", "--local", "--", "/dev/null/python", "agent.py"],
    ],
)
def test_a_usage_error_exits_with_4_and_quotes_no_secret(mounts, arguments):
    stderr = mounts.cli(*arguments, code=4).stderr
    assert "Usage:" in stderr
    assert "s3cret" not in stderr


def test_short_commands_import_nothing_heavy(mounts):
    script = "from agent_memory_fuse.cli.main import cli; import sys; " + (
        "[cli.get_command(None, name) for name in cli.list_commands(None)]; print(*sys.modules)"
    )
    imported = run(["python", "-c", script], environment(mounts.folder)).stdout.split()
    assert "agent_memory_fuse.cli.commands.mounts.status" in imported
    assert {"trio", "httpx", "pyfuse3"}.isdisjoint(imported)


def test_bash_completes_commands_and_flags(tmp_path):
    script = """
        eval "$(agent-memory-fuse completion bash)"
        complete_line() {
            COMP_WORDS=(agent-memory-fuse "$@") COMP_CWORD=$# COMPREPLY=()
            _agent_memory_fuse_completion agent-memory-fuse
            echo "${COMPREPLY[@]}"
        }
        complete_line rot
        complete_line mount --read-
        complete_line mount --protocol l
    """
    assert run(["bash", "-c", script], environment(tmp_path)).stdout.splitlines() == [
        "rotate-credential",
        "--read-only --read-guard",
        "legacy",
    ]
