"""ListMemoryStoreScopes."""

import pytest

from agent_memory_fuse.model.scope import Scope

FIELDS = ("appId", "tenantId", "agentId", "runId")
DEFAULT = "#".join(["__default__"] * 4)
WRITTEN = [DEFAULT, "a#t#g#1", "a#t#g#2", "a#t#h#1", "a#u#g#1", "a b#t#g#1", "é#t#g#1"]


def query(pattern):
    return {
        "memoryStoreName": "agent_files",
        "scope": dict(zip(FIELDS, pattern.split("#"), strict=True)),
    }


def listed(api, **fields):
    pages = api.pages("ListMemoryStoreScopes", **fields)
    return [["#".join(entry[f] for f in FIELDS) for entry in page["scopes"]] for page in pages]


@pytest.fixture
def written(api):
    for scope in reversed(WRITTEN):
        api.harness.files_in(Scope.parse(scope)).put("/a.md", "")
    api.CreateMemoryStore(memoryStoreName="chat", storageMode="ots")
    api.AddMemories(memoryStoreName="chat", scope={"appId": "other"}, text="hello")
    return api


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*#*#*#*", WRITTEN),
        ("a#*#*#*", WRITTEN[1:5]),
        ("a#t#g#*", WRITTEN[1:3]),
        ("a#t#g#2", ["a#t#g#2"]),
        ("other#*#*#*", []),
    ],
)
def test_a_pattern_selects_scopes_of_its_store_page_by_page(written, pattern, expected):
    pages = [expected[start : start + 2] for start in range(0, len(expected) or 1, 2)]
    assert listed(written, **query(pattern), limit=2) == pages


def test_no_pattern_means_the_default_scope(written):
    [entry] = written.ListMemoryStoreScopes(memoryStoreName="agent_files")["scopes"]
    key = {"scopeType": "run", "scopeKey": DEFAULT.replace("#", "/")}
    assert entry == query(DEFAULT)["scope"] | key


def test_a_conversation_makes_a_scope_and_a_refused_write_does_not(written):
    with written.invalid():
        written.AddItem(**query("new#t#g#1"), path="no slash.md", content="")
    assert listed(written, **query("new#*#*#*")) == [[]]
    [[scope]] = listed(written, **query("*#*#*#*") | {"memoryStoreName": "chat"})
    assert scope.startswith("other#")


def test_refusals(written):
    token = written.ListMemoryStoreScopes(**query("*#*#*#*"), limit=1)["nextToken"]
    for wrong in (
        query("a#*#g#*"),
        query("a*#*#*#*"),
        query("a##*#*"),
        query("*#*#*#*") | {"limit": 101},
        query("a#*#*#*") | {"nextToken": token},
    ):
        with written.invalid():
            written.ListMemoryStoreScopes(**wrong)
    with written.refused(404, "OTSObjectNotExist"):
        written.ListMemoryStoreScopes(memoryStoreName="absent")
