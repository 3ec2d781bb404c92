"""`scope list`, and naming a scope or a database by mistake."""

import json

import pytest

from agent_memory_fuse.model.scope import Scope
from tests.support import faults
from tests.support.mounts import both_dialects


@both_dialects
def test_every_page_is_listed_as_the_flag_takes_it(service, mounts):
    scopes = [Scope("app", "租户", "agent", f"{number:03}") for number in range(105)]
    for scope in scopes:
        service.files_in(scope).put("/a.md", "text")
    service.inject(faults.refuse(409, "OTSOperationConflict"), "ListMemoryStoreScopes")
    lines = mounts.cli("scope", "list", *service.flags).stdout.splitlines()
    assert list(map(Scope.parse, lines)) == scopes


def test_those_that_cannot_be_mounted_are_left_out(service, mount):
    listing = ["scope", "list", "--json", "--mountpoint", mount.path]
    empty = mount.cli(*listing)
    assert (json.loads(empty.stdout), "may lag" in empty.stderr) == ([], True)

    wiki = {"appId": "a", "tenantId": "b", "agentId": "c"}
    entries = [wiki, wiki | {"runId": "d"}, wiki | {"runId": "d"}, wiki | {"runId": "d#e"}]
    service.inject(faults.rewrite(lambda reply: {"scopes": entries}), "ListMemoryStoreScopes")
    result = mount.cli(*listing)
    assert json.loads(result.stdout) == ["a#b#c#d"]
    assert "left out 1 scope" in result.stderr


COMPOSED, DECOMPOSED = "app#caf\xe9#agent#run", "app#cafe\u0301#agent#run"


@pytest.mark.parametrize("command", ["sync", "mount"])
def test_a_separate_accent_does_not_begin_a_second_memory(service, mounts, tmp_path, command):
    service.files_in(Scope.parse(COMPOSED)).put("/a.md", "text")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/b.md").write_text("more")
    refused = mounts.cli(command, *service.flags, "--scope", DECOMPOSED, tmp_path / "notes", code=4)
    assert "separate accent" in refused.stderr
    assert f"write it as {COMPOSED}" in refused.stderr
    assert service.count("AddItem") == 0


def test_a_scope_that_was_stored_with_a_separate_accent_opens(service, mounts):
    service.files_in(Scope.parse(DECOMPOSED)).put("/a.md", "text")
    mount = mounts.start(service, "--scope", DECOMPOSED)
    assert mount.sh("cat a.md; rm a.md").stdout == "text"
    assert "separate accent" in mount.log
    assert "a.md" in mounts.cli("history", *service.flags, "--scope", DECOMPOSED).stdout


@pytest.mark.parametrize(
    ("command", "code"),
    [("scope list", 4), ("store show a", 4), ("history", 4), ("task a", 4), ("store list", 0)],
)
def test_a_command_that_only_reads_creates_no_database(mounts, tmp_path, command, code):
    typo = tmp_path / "new/typo.db"
    result = mounts.cli(*command.split(), "--local", "--database", typo, code=code)
    assert f"no database at {typo}" in result.stderr
    assert not code or "`mount`, `run`, `sync`, `mcp`, `serve` and `store create`" in result.stderr
    assert not typo.parent.exists()


def test_a_dry_run_plans_as_for_an_empty_database_and_creates_none(mounts, tmp_path):
    typo, notes = tmp_path / "new/typo.db", tmp_path / "notes"
    notes.mkdir()
    (notes / "a.md").write_text("text")
    assert "a.md" in mounts.cli("sync", "--dry-run", "--local", "--database", typo, notes).stdout
    assert not typo.parent.exists()
