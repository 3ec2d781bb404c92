"""Stores, AddMemories and transcripts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_memory_fuse.local.actions.transcripts import MIN_FILE_SIZE, paginate
from agent_memory_fuse.local.call import Limits
from agent_memory_fuse.model.scope import Scope

CHAT = {"memoryStoreName": "chat", "scope": {"appId": "app"}}
HELLO = {"role": "user", "content": "hello"}


@pytest.fixture
def transcripts(current):
    current.harness.create_store("chat", "messages", ["file", "structured"])
    return current.harness.files_in(Scope(app="app"), "chat")


@pytest.mark.parametrize(
    ("kind", "listing"),
    [
        ({"storageMode": "filemem"}, {}),
        ({"inputType": "file", "outputTypes": ["structured", "file"]}, {}),
        ({"storageMode": "file+ots"}, {"readOnly": True}),
        ({"inputType": "messages", "outputTypes": ["file"]}, {"readOnly": True}),
        ({"storageMode": "ots"}, None),
        ({"inputType": "file", "outputTypes": ["structured"]}, None),
    ],
)
def test_a_stores_kind_decides_what_its_files_are(current, kind, listing):
    current.CreateMemoryStore(memoryStoreName="s", **kind)
    if listing is None:
        with current.refused(400, "INVALID_PARAMETER"):
            current.ListItems(memoryStoreName="s")
    else:
        empty = {"type": "memoryfile", "items": []}
        assert current.ListItems(memoryStoreName="s") == empty | listing


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"inputType": "file"},
        {"inputType": "file", "outputTypes": []},
        {"inputType": "file", "outputTypes": ["vector"]},
        {"storageMode": "filemem", "inputType": "file", "outputTypes": ["file"]},
        {"storageMode": "other"},
    ],
)
def test_a_store_is_described_in_exactly_one_way(current, kind):
    with current.invalid():
        current.CreateMemoryStore(memoryStoreName="s", **kind)


def test_stores_are_listed_in_pages_and_never_replaced(current):
    for name in "cb":
        current.CreateMemoryStore(memoryStoreName=name, storageMode="ots", description=name)
    with current.refused(409, "OTSObjectAlreadyExist"):
        current.harness.create_store("b")
    current.harness.service.ensure_store("b")
    pages = current.pages("ListMemoryStores", limit=2)
    assert [[s.get("description") for s in page["stores"]] for page in pages] == [
        [None, "b"],
        ["c"],
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": ...},
        {"messages": []},
        {"text": "as well"},
        {"messages": [HELLO] * 21},
        {"messages": [{"role": "user", "content": "é" * 8000}] * 2 + [HELLO]},
        {"messages": ..., "text": "x" * 32_001},
        {"messages": [{"content": "no role"}]},
        {"messages": [HELLO | {"name": "unknown"}]},
        {"messages": [HELLO | {"timestamp": "yesterday"}]},
        {"messages": [HELLO, HELLO | {"metadata": {"k": "x" * 65_536}}]},
        {"metadata": {"k": 1}},
        {"metadata": {"k" * 65: ""}},
        {"metadata": {str(n): "" for n in range(17)}},
        {"metadata": {"k": "x" * (65_536 - 7)}},
        {"referenceTime": "2026-01-02"},
        {"scope": {"tenantId": "t"}},
        {"scope": {"appId": "app", "runId": "*"}},
    ],
)
def test_invalid_conversations_leave_nothing_behind(current, transcripts, fields):
    with current.invalid():
        current.AddMemories(**CHAT | {"messages": [HELLO]} | fields)
    assert transcripts.all() == {}
    with current.harness.service.database.transaction(write=False) as sql:
        assert sql.execute("SELECT * FROM tasks").fetchall() == []


def test_a_request_at_every_limit_is_accepted(current, transcripts):
    current.harness.service.limits = Limits(max_files=1, max_file_size=10_000)
    said = [f"{n:02}" + "é" * 799 for n in range(20)]
    labels = {f"{n:064}": "" for n in range(16)}
    messages = [{"role": "user", "content": text, "metadata": labels} for text in said]
    receipt = current.AddMemories(**CHAT, messages=messages, metadata={"k": "x" * (65_536 - 8)})
    assert receipt["acceptedMessages"] == 20
    files = transcripts.all().values()
    assert max(map(len, files)) <= 10_000
    assert [text for file in files for text in said if text.encode() in file] == said


def test_each_kind_of_store_refuses_what_it_cannot_do(current, transcripts):
    with current.refused(400, "INVALID_PARAMETER"):
        current.AddMemories(**CHAT, text="x", sync=True)
    with current.refused(400, "INVALID_PARAMETER"):
        current.AddMemories(**CHAT | {"memoryStoreName": "agent_files"}, text="x")
    with current.refused(400, "BAD_REQUEST"):
        current.AddMemories(**CHAT, text="x", requestId="mine")
    task = current.AddMemories(**CHAT, text="x")["requestId"]
    with current.refused(404, "NOT_FOUND"):
        current.GetMemoryTask(memoryStoreName="agent_files", requestId=task)


def test_a_structured_store_reports_no_memories(current):
    current.harness.create_store("chat", "messages", ["structured"])
    receipt = current.AddMemories(**CHAT, text="x", sync=True)
    assert (receipt["memcellsCreated"], receipt["unitsCreated"], receipt["memoryIds"]) == (0, 0, [])


def test_a_transcript_is_verbatim_and_dated(current, transcripts):
    messages = [
        {"role": "user\n## forged", "content": " # *a*\r\n\0", "messageId": "m1"},
        HELLO | {"timestamp": "2020-01-01T08:00:00+08:00", "metadata": {"k": "v"}},
    ]
    receipt = current.AddMemories(**CHAT, messages=messages, referenceTime="2021-01-01T00:00:00Z")
    assert transcripts.get("/transcripts/00000001.md").decode() == (
        f"# Transcript of {receipt['requestId']}\n\n"
        '## user\\n## forged\n\n- time: "2021-01-01T00:00:00Z"\n- id: "m1"\n\n # *a*\r\n\0\n\n'
        '## user\n\n- time: "2020-01-01T08:00:00+08:00"\n- metadata: {"k":"v"}\n\nhello\n\n'
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.text()), st.integers(MIN_FILE_SIZE, 40))
def test_pages_lose_nothing_and_cut_no_character(sections, limit):
    pages = list(paginate(sections, limit))
    assert "".join(page.decode() for page in pages) == "".join(sections)
    assert all(0 < len(page) <= limit for page in pages)
