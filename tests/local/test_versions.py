"""History and redaction."""

import pytest


def listed(api, **query):
    pages = api.pages("ListItemVersions", **query)
    return [version for page in pages for version in page["versions"]]


def naming(api, version):
    fields = ["versionId"] if api.is_current else ["versionId", "itemId", "versionSeq"]
    return {field: version[field] for field in fields}


def test_history_follows_an_item_and_outlives_it(api):
    item_id = api.AddItem(path="/a.md", content="one", sessionId="author")["itemId"]
    api.files.put("/a.md", "two")
    api.files.rename("/a.md", "/b.md")
    api.DeleteItem(path="/b.md")
    assert api.AddItem(path="/b.md", content="two")["itemId"] != item_id

    versions = listed(api, itemId=item_id, limit=3, view="full")[:: -1 if api.is_current else 1]
    assert [(v["operation"], v["path"], v.get("content")) for v in versions] == [
        ("created", "/a.md", "one"),
        ("modified", "/a.md", "two"),
        ("modified", "/b.md", "two"),
        ("deleted", "/b.md", None),
    ]
    assert len(listed(api, itemId=item_id, operation="modified")) == 2
    if api.is_current:
        assert versions[0]["createdBy"] == {"actorType": "session", "actorId": "author"}
    else:
        assert versions[0]["sessionId"] == "author"
        assert [version["versionSeq"] for version in versions] == [1, 2, 3, 4]
    assert {"createdBy", "sessionId"}.isdisjoint(versions[-1])


def test_a_scopes_history_filters_by_session_and_inclusive_times(current):
    for n in range(6):
        current.harness.service.clock = lambda n=n: 60 * n
        current.files.put(f"/{n}.md", "", session="odd" if n % 2 else "even")
    times = {"createdAtGte": "1970-01-01T08:01:00+08:00", "createdAtLte": "1970-01-01T00:03:00Z"}
    assert [v["path"] for v in listed(current, **times, limit=1)] == ["/3.md", "/2.md", "/1.md"]
    assert [v["path"] for v in listed(current, **times, sessionId="even")] == ["/2.md"]
    with current.invalid():
        listed(current, createdAtGte="1970-01-01T00:00:00")


def test_time_moves_on_even_if_the_clock_does_not(current):
    for clock, content in [(100, "a"), (100, "b"), (50, "c")]:
        current.harness.service.clock = lambda clock=clock: clock
        current.files.put("/a.md", content)
    assert current.files.contents("/a.md") == [b"a", b"b", b"c"]
    assert current.GetItem(path="/a.md")["updatedAt"] == "1970-01-01T00:01:40.000002Z"


def test_redaction_is_idempotent_and_spares_the_live_file(api):
    item = api.AddItem(path="/a.md", content="secret")
    name = naming(api, *listed(api, itemId=item["itemId"]))
    redacted = api.RedactItemVersion(**name, sessionId="first")
    assert redacted["redacted"] is True
    actor = {"actorType": "session", "actorId": "first"} if api.is_current else "first"
    assert redacted["redactedBy"] == actor
    assert {"path", "content", "contentSha256", "contentSizeBytes"}.isdisjoint(redacted)
    assert api.RedactItemVersion(**name, sessionId="second") == redacted
    assert api.GetItemVersion(**name, view="full") == redacted
    assert listed(api, itemId=item["itemId"]) == [redacted]
    assert api.GetItem(path="/a.md", view="full") == item | {"content": "secret"}


@pytest.mark.parametrize("wrong", [{"versionSeq": 2}, {"itemId": "x"}, {"versionId": "x"}])
def test_a_legacy_version_needs_all_three_names_right(legacy, wrong):
    item = legacy.AddItem(path="/a.md", content="one")
    name = naming(legacy, *listed(legacy, itemId=item["itemId"]))
    with legacy.refused(404, "NOT_FOUND"):
        legacy.RedactItemVersion(**name | wrong)
    assert legacy.GetItemVersion(**name)["content"] == "one"
