from datetime import UTC, datetime

import pytest

from agent_memory_fuse.model.conversations import Message, StoreInfo, TaskStatus
from agent_memory_fuse.model.errors import Reason
from tests.client.scripted import Script, connected, fails
from tests.support import faults

CHAT = StoreInfo("chat", input_type="messages", output_types=["file"])
WHEN = datetime(2026, 1, 2, tzinfo=UTC)


@pytest.fixture
async def chat(service):
    async with service.connect(store=CHAT.name) as connection:
        await connection.stores.create(CHAT)
        yield connection


async def test_stores_are_created_shown_and_listed_whole(chat):
    for n in range(25):
        await chat.stores.create(StoreInfo(f"old_{n}", "", storage_mode="filemem"))
    shown = await chat.stores.get("chat")
    assert (shown.input_type, shown.output_types) == ("messages", ["file"])
    assert len({store.name for store in await chat.stores.list_all()}) == 27
    with fails(Reason.STORE_NOT_FOUND):
        await chat.stores.get("absent")


async def test_a_listing_of_stores_may_hold_names_only():
    script = Script({"stores": ["a"], "nextToken": "1"}, {"stores": [{"memoryStoreName": "b"}]})
    async with connected(script) as connection:
        assert await connection.stores.list_all() == [StoreInfo("a"), StoreInfo("b")]


async def test_a_conversation_becomes_read_only_files(chat):
    messages = [Message("user", "hello", "", WHEN, {}), Message("assistant", "hi", "m2")]
    receipt = await chat.conversations.add(
        messages=messages, metadata={"topic": "greeting"}, reference_time=WHEN
    )
    assert receipt.accepted_messages == 2
    task = await chat.conversations.task(receipt.request_id)
    assert task.status is TaskStatus.COMPLETED
    assert await chat.conversations.task("unheard-of") is None

    page = await chat.store.list_page("/")
    assert page.read_only
    assert b"hello" in (await chat.store.get(page.items[0].path, with_content=True)).content
    with fails(Reason.READ_ONLY_STORE):
        await chat.store.create("/a.md", b"")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (faults.drop(applied=True), Reason.NETWORK),
        (faults.server_error(applied=False), Reason.SERVER_ERROR),
        (faults.stall(applied=True), Reason.TIMEOUT),
        (faults.truncate(), Reason.UNKNOWN),
    ],
)
async def test_memories_are_never_sent_twice_after_an_open_outcome(
    service, chat, fault, reason, autojump_clock
):
    service.inject(fault, "AddMemories")
    with fails(reason, outcome_open=True):
        await chat.conversations.add(text="hello")
    assert service.count("AddMemories") == 1


async def test_memories_that_were_throttled_are_sent_again(service, chat, autojump_clock):
    service.inject(faults.throttle(), "AddMemories", times=2)
    await chat.conversations.add(text="hello")
    assert [request.applied for request in service.requests("AddMemories")] == [False, False, True]


async def test_a_synchronous_request_may_take_minutes(service, autojump_clock):
    service.create_store("facts", "messages", ["structured"])
    service.delay = 120
    async with service.connect(store="facts") as connection:
        assert (await connection.conversations.add(text="said", sync=True)).request_id
    assert service.count("AddMemories") == 1
