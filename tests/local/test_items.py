"""The rules of the item actions."""

import pytest

from agent_memory_fuse.local.call import Limits
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.scope import Scope
from tests.support.sdk import DEFAULT_SCOPE


@pytest.mark.parametrize("content", ["", "\ufeffa\r\nb", "nul \0 inside", "e\u0301 \U0001f600"])
def test_content_is_kept_exactly(api, content):
    added = api.AddItem(path="/a.md", content=content)
    assert "content" not in added
    assert added["contentSha256"] == sha256(content.encode())
    assert added["contentSizeBytes"] == len(content.encode())
    assert api.GetItem(path="/a.md", view="full") == added | {"content": content}


def test_the_dialects_differ_in_their_items(current, legacy):
    assert {"latestVersionId", "scope"} <= current.AddItem(path="/a.md", content="x").keys()
    assert {"latestVersionId", "scope"}.isdisjoint(legacy.AddItem(path="/a.md", content="x"))
    assert "content" not in current.GetItem(path="/a.md")
    assert legacy.GetItem(path="/a.md")["content"] == "x"
    assert "content" not in legacy.GetItem(path="/a.md", includeContent=False)


@pytest.mark.parametrize(
    ("dialect", "action", "fields"),
    [
        ("current", "GetItem", {"path": "/a.md", "includeContent": True}),
        ("current", "UpdateItem", {"itemId": "i", "newPath": "/b.md"}),
        ("current", "DeleteItem", {"path": "/a.md", "expectedSha256": "00"}),
        ("current", "GetItemVersion", {"versionId": "v", "versionSeq": 1}),
        ("current", "ListItemVersions", {"path": "/a.md"}),
        ("current", "GetItem", {"path": "/a.md", "sessionId": "s"}),
        ("legacy", "ListItems", {"depth": 1}),
        ("legacy", "GetItem", {"itemId": "i"}),
        ("legacy", "DeleteItem", {"path": "/a.md", "precondition": {"expectedVersionId": "v"}}),
        ("legacy", "ListItemVersions", {"itemId": "i", "sessionId": "s"}),
    ],
)
def test_unknown_fields_are_refused(request, dialect, action, fields):
    api = request.getfixturevalue(dialect)
    with api.refused(400, "BAD_REQUEST"):
        getattr(api, action)(**fields)


@pytest.mark.parametrize(
    "fields",
    [
        *({"path": p} for p in ("a.md", "/", "//a.md", "/./a.md", "/../a.md", "/\0.md", "")),
        *({"content": content} for content in (..., None, 1)),
        *({"sessionId": session} for session in ("", None)),
        *({"scope": DEFAULT_SCOPE | {"runId": r}} for r in ("", "*", "a/b", "\0", "é" * 65)),
        *({"memoryStoreName": name} for name in ("", "a-b", "a" * 33, "a\n")),
        {"scope": {"appId": "a"}},
        {"type": ...},
        {"type": "memory"},
        {"view": "all"},
    ],
    ids=repr,
)
def test_invalid_requests_are_refused(current, fields):
    with current.invalid():
        current.AddItem(**{"path": "/a.md", "content": ""} | fields)
    assert current.files.all() == {}


@pytest.mark.parametrize("body", [b"", b"{", b'{"path":"\xff"}', b'{"path":"\\ud800"}'])
def test_a_body_that_is_not_json_is_refused(current, body):
    with current.refused(400, "BAD_REQUEST"):
        current.harness.service.perform("AddItem", body)


def test_only_the_current_dialect_insists_on_markdown(current, legacy):
    item = current.AddItem(path="/a.md", content="")
    with current.invalid():
        current.AddItem(path="/a.json", content="")
    with current.invalid():
        current.UpdateItem(itemId=item["itemId"], path="/a.MD")
    assert legacy.AddItem(path="/a.json", content="")["path"] == "/a.json"


def test_paths_are_normalised_and_case_sensitive(api):
    assert api.AddItem(path="/e\u0301.md", content="")["path"] == "/é.md"
    with api.refused(409, "PATH_EXISTS"):
        api.AddItem(path="/é.md", content="")
    api.AddItem(path="/É.md", content="")
    api.AddItem(path="/é.md/b.md", content="")
    assert len(api.files.all()) == 3


def test_limits_are_in_bytes_and_inclusive(api):
    longest = "/" + "é" * ((1020 if api.is_current else 796) // 2) + ".md"
    api.AddItem(path=longest, content="é" * 51_200)
    with api.invalid():
        api.AddItem(path="/x" + longest[1:], content="")
    with api.refused(413, "CONTENT_TOO_LARGE"):
        api.AddItem(path="/b.md", content="é" * 51_200 + "x")


def test_the_quota_counts_one_scopes_live_files(current):
    current.harness.service.limits = Limits(max_files=2)
    current.harness.files_in(Scope(run="other")).put("/x.md", "")
    a = current.AddItem(path="/a.md", content="")
    current.AddItem(path="/b.md", content="")
    current.UpdateItem(itemId=a["itemId"], content="edits still work")
    with current.refused(409, "QUOTA_EXCEEDED"):
        current.AddItem(path="/c.md", content="")
    current.UpdateItem(itemId=a["itemId"], path="/b.md", overwrite=True)
    current.AddItem(path="/c.md", content="")
    current.DeleteItem(path="/c.md")
    current.AddItem(path="/d.md", content="")
    assert list(current.files.all()) == ["/b.md", "/d.md"]


def test_ids_do_not_reach_into_another_scope(current):
    item = current.AddItem(path="/a.md", content="")
    other = DEFAULT_SCOPE | {"tenantId": "other"}
    current.AddItem(path="/b.md", content="", scope=other)
    with current.refused(404, "NOT_FOUND"):
        current.DeleteItem(itemId=item["itemId"], scope=other)
    with current.refused(404, "NOT_FOUND"):
        current.GetItemVersion(versionId=item["latestVersionId"], scope=other)
    assert current.ListItemVersions(itemId=item["itemId"], scope=other)["versions"] == []


def test_current_writes_are_guarded_by_version(current):
    item = current.AddItem(path="/a.md", content="one")
    base = {"itemId": item["itemId"]}
    base["precondition"] = {"expectedVersionId": item["latestVersionId"]}
    assert current.UpdateItem(**base, content="one", path="/a.md") == item
    moved = current.UpdateItem(**base, content="two", path="/b.md")
    assert (moved["itemId"], moved["latestSeq"]) == (item["itemId"], 2)
    with current.refused(409, "PRECONDITION_FAILED"):
        current.UpdateItem(**base, content="three")
    with current.refused(409, "PRECONDITION_FAILED"):
        current.DeleteItem(**base)
    assert current.files.all() == {"/b.md": b"two"}


def test_legacy_writes_are_guarded_by_hash(legacy):
    base = {"path": "/a.md", "expectedSha256": sha256(b"one")}
    legacy.AddItem(path="/a.md", content="one")
    legacy.UpdateItem(**base, content="")
    for action, fields in [("UpdateItem", {"newPath": "/b.md"}), ("DeleteItem", {})]:
        with legacy.refused(409, "SHA_MISMATCH"):
            getattr(legacy, action)(**base, **fields)
    assert legacy.files.all() == {"/a.md": b""}


def test_a_request_says_exactly_one_thing(current, legacy):
    for api, action, fields in [
        (current, "GetItem", {}),
        (current, "DeleteItem", {"path": "/a.md", "itemId": "i"}),
        (current, "UpdateItem", {"itemId": "i"}),
        (current, "DeleteItem", {"itemId": "i", "precondition": {}}),
        (legacy, "UpdateItem", {"path": "/a.md"}),
        (legacy, "UpdateItem", {"path": "/a.md", "newPath": "/b.md", "content": ""}),
        (legacy, "DeleteItem", {"path": "/a.md", "expectedSha256": ""}),
        (legacy, "ListItemVersions", {}),
    ]:
        with api.invalid():
            getattr(api, action)(**fields)


def test_a_rename_displaces_only_when_told_to(api):
    item = api.AddItem(path="/a.md", content="a")
    api.AddItem(path="/b.md", content="b")
    move = {"path": "/a.md", "newPath": "/b.md"}
    if api.is_current:
        move = {"itemId": item["itemId"], "path": "/b.md"}
    with api.refused(409, "PATH_EXISTS"):
        api.UpdateItem(**move)
    assert api.UpdateItem(**move, overwrite=True)["itemId"] == item["itemId"]
    assert api.files.all() == {"/b.md": b"a"}
    assert [version.operation for version in api.files.history()[2:]] == ["deleted", "modified"]


def test_a_missing_item_differs_from_a_missing_store(api):
    with api.refused(404, "NOT_FOUND"):
        api.DeleteItem(path="/a.md")
    with api.refused(404, "OTSObjectNotExist"):
        api.DeleteItem(path="/a.md", memoryStoreName="other")
