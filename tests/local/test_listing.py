"""Listing items: pages, prefixes and depth."""

import random

import pytest


def paths_in(pages):
    return [entry["path"] for page in pages for entry in page["items"]]


def test_page_sizes_follow_the_dialect_and_the_view(api):
    api.files.put_all({f"/{n}.md": "x" for n in range(600)})
    default, most = (20, 100) if api.is_current else (100, 500)
    assert len(api.ListItems()["items"]) == default
    assert len(api.ListItems(limit=most)["items"]) == most
    assert [item["content"] for item in api.ListItems(view="full")["items"]] == ["x"] * 20
    assert paths_in(api.pages("ListItems", limit=most)) == list(api.files.all())
    for fields in ({"limit": most + 1}, {"limit": 0}, {"limit": 21, "view": "full"}):
        with api.invalid():
            api.ListItems(**fields)


@pytest.mark.parametrize("seed", range(5))
def test_listings_agree_with_a_plain_filter(current, seed):
    draw = random.Random(seed)
    names = ["a", "a0", "a.", "a b", "a.md", "%", "_", "é", "\uffff", "\U0001f600"]
    stored = {"/" + "/".join(draw.choices(names, k=draw.randint(1, 3))) for _ in range(120)}
    current.files.put_all(dict.fromkeys(stored, ""))
    for prefix in ["/", "/none/", *(f"/{name}/" for name in names)]:
        query = {"pathPrefix": prefix, "limit": draw.randint(1, 7)}
        below = sorted(path for path in stored if path.startswith(prefix))
        children = {prefix + "".join(p.removeprefix(prefix).partition("/")[:2]) for p in below}
        assert paths_in(current.pages("ListItems", **query)) == below
        assert paths_in(current.pages("ListItems", **query, depth=1)) == sorted(children)


def test_a_subfolder_is_a_prefix_entry(current):
    current.files.put("/a/b/c.md", "")
    assert current.ListItems(pathPrefix="/a/", depth=1, view="full") == {
        "type": "memoryfile",
        "items": [{"type": "memoryfile_prefix", "path": "/a/b/"}],
    }


@pytest.mark.parametrize("prefix", ["a/", "/a", "//", "/../", "/a\n/", "/a\u200db/", ""])
def test_bad_prefixes_are_refused(current, prefix):
    with current.invalid():
        current.ListItems(pathPrefix=prefix)


def test_a_token_suits_only_its_own_query(current):
    current.files.put_all({"/a/1.md": "", "/a/2.md": ""})
    token = current.ListItems(limit=1)["nextToken"]
    for fields in ({"pathPrefix": "/a/"}, {"depth": 1}, {"nextToken": "é"}, {"nextToken": "AAAA"}):
        with current.invalid():
            current.ListItems(**{"nextToken": token} | fields)


def steps(api, action, **fields):
    """How many instructions SQLite runs for a request."""
    counted = []
    for write in (False, True):
        with api.harness.service.database.transaction(write=write) as sql:
            sql.set_progress_handler(lambda: counted.append(1), 1)
    counted.clear()
    getattr(api, action)(**fields)
    return len(counted)


def test_no_request_works_harder_in_a_full_scope(current, monkeypatch):
    # The one exception: after a redaction, only rewriting the file leaves no trace in it.
    monkeypatch.setattr(current.harness.service.database, "_scrub", lambda: None)

    def measure():
        item = current.AddItem(path="/a.md", content="a")
        by_id, version = {"itemId": item["itemId"]}, {"versionId": item["latestVersionId"]}
        return [
            steps(current, "ListItems", depth=1),
            steps(current, "ListItems", view="full"),
            steps(current, "GetItem", **by_id),
            steps(current, "ListItemVersions"),
            steps(current, "ListItemVersions", **by_id),
            steps(current, "UpdateItem", **by_id, content="b"),
            steps(current, "RedactItemVersion", **version),
            steps(current, "DeleteItem", **by_id),
            steps(current, "AddItem", path=f"/big/{item['itemId']}.md", content=""),
        ]

    current.files.put_all({f"/big/{n}.md": str(n) for n in range(30)})
    small = measure()
    current.files.put_all({f"/big/{n}.md": str(n) for n in range(30, 1000)})
    assert measure() == pytest.approx(small, rel=0.5)
