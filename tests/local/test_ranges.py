"""Listing and deleting a range of scopes."""

import sqlite3
from contextlib import closing

import pytest

from agent_memory_fuse.model.scope import Scope

ADA = {"appId": "app", "tenantId": "ada", "agentId": "*", "runId": "*"}
SCOPES = [
    Scope("app", "ada", "a", "1"),
    Scope("app", "ada", "b", "2"),
    Scope("app", "adam", "a", "1"),
]


@pytest.fixture
def api(current):
    for scope in SCOPES:
        current.harness.files_in(scope).put_all({f"/{n}.md": "shared text" for n in range(3)})
    return current


def counts(api):
    files = map(api.harness.files_in, SCOPES)
    return [(len(scope.all()), len(scope.history())) for scope in files]


@pytest.mark.parametrize(
    ("action", "field"), [("ListItems", "items"), ("ListItemVersions", "versions")]
)
def test_each_entry_of_a_listing_names_its_scope(api, action, field):
    entries = [entry for page in api.pages(action, scope=ADA, limit=2) for entry in page[field]]
    assert [entry["scope"]["agentId"] for entry in entries] == list("aaabbb")
    with api.invalid():
        getattr(api, action)(scope=ADA, nextToken="x")


def test_history_goes_only_after_the_files(api):
    with api.refused(409, "OTSOperationConflict"):
        api.DeleteItemVersions(scope=ADA)
    assert api.DeleteItem(scope=ADA)["status"] == "pending"
    assert counts(api) == [(0, 6), (0, 6), (3, 3)]
    api.DeleteItemVersions(scope=ADA)
    assert counts(api) == [(0, 0), (0, 0), (3, 3)]
    assert api.harness.files_in(SCOPES[2]).get("/0.md") == b"shared text"


def test_a_delete_takes_no_wider_or_narrower_range(api, legacy):
    with api.invalid():
        api.DeleteItem(scope=ADA | {"tenantId": "*"}, deleteVersions=True)
    with api.invalid():
        api.DeleteItemVersions(scope=ADA | {"agentId": "a", "runId": "1"})
    with api.refused(400, "BAD_REQUEST"):
        api.DeleteItem(scope=ADA, path="/0.md")
    with legacy.invalid():
        legacy.DeleteItemVersions(scope=ADA)
    assert counts(api) == [(3, 3)] * 3


def test_a_delete_is_not_done_while_a_reader_keeps_the_bytes_in_the_log(api):
    database = api.harness.service.database
    with database.transaction(write=True) as sql:
        sql.execute("PRAGMA busy_timeout = 10")
        [(_, _, path), *_] = sql.execute("PRAGMA database_list").fetchall()
    with closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM scopes")
        with api.refused(503, "OTSServerBusy"):
            api.DeleteItem(scope=ADA, deleteVersions=True)
    assert api.DeleteItem(scope=ADA, deleteVersions=True)["taskId"]
