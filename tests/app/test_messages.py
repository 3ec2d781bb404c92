"""Reading, checking and splitting conversations."""

import json
import random
import tracemalloc
from datetime import UTC, datetime

import pytest

from agent_memory_fuse.app.ops.message_parts import split_messages, split_text
from agent_memory_fuse.app.ops.messages import parse_messages
from agent_memory_fuse.model.conversations import Message
from agent_memory_fuse.model.errors import ConfigError

SAID = [{"role": "user", "content": " 茶\r\n\u2028tea "}, {"role": "assistant", "content": ""}]
LINES = [json.dumps(message, ensure_ascii=False) for message in SAID]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(SAID),
        json.dumps({"messages": SAID}, indent=2).replace("\n", "\r\n"),
        "\n".join(LINES),
        "\r\n" + "\r\n \r\n".join(LINES) + "\r\n\r\n",
        "\n\ufeff".join(LINES),
        "\n".join(json.dumps({"Messages": [message]}) for message in SAID),
    ],
)
def test_every_form_gives_the_same_messages(text, encoding):
    assert parse_messages(text.encode(encoding)) == (
        {1: Message(**SAID[0]), 2: Message(**SAID[1])},
        [],
    )


def test_optional_fields_and_other_spellings():
    data = b"""{"model": "m", "messages": [
        {"Role": " User", "content": "a", "message_id": 7, "name": "n", "tool_calls": null,
         "timestamp": "2026-01-02 08:00:00+08:00", "metadata": {"price": 1.50}},
        {"role": "Mei", "content": "b", "messageId": "", "timestamp": null, "metadata": {}}]}"""
    first = Message("user", "a", "7", datetime(2026, 1, 2, tzinfo=UTC), {"price": "1.50"})
    assert parse_messages(data) == ({1: first, 2: Message("Mei", "b")}, ["model", "name"])


@pytest.mark.parametrize("role", ["USER", "user.", "User:", "\uff55\uff53\uff45\uff52"])
def test_a_usual_role_is_recognised_however_it_is_typed(role):
    assert parse_messages(second(role=role))[0][2].role == "user"


CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
OPENAI_CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]},
    {"role": "assistant", "content": None, "refusal": None, "tool_calls": [CALL]},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "assistant", "content": "Rain.\nAll day."},
]
OPENAI_RESPONSES = [
    {"role": "user", "content": [{"type": "Input_Text ", "text": "Hi"}]},
    {"type": "function_call", "name": "weather"},
    {"type": "function_call_output", "output": "rain"},
    {"role": "assistant", "content": [{"type": "output_text", "text": "Rain.\nAll day."}]},
]
ANTHROPIC = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": [{"type": "thinking"}, {"type": "tool_use", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "content": "rain"}]},
    {"role": "assistant", "content": [{"type": "text", "text": t} for t in ("Rain.", "All day.")]},
]


@pytest.mark.parametrize(
    ("conversation", "left_out"),
    [
        (OPENAI_CHAT, ["image_url", "tool_calls"]),
        (OPENAI_RESPONSES, ["function_call", "function_call_output"]),
        (ANTHROPIC, ["thinking", "tool_result", "tool_use"]),
    ],
)
def test_of_what_a_model_api_writes_the_text_is_sent_under_its_own_number(conversation, left_out):
    said = {1: Message("user", "Hi"), 4: Message("assistant", "Rain.\nAll day.")}
    assert parse_messages(json.dumps(conversation).encode()) == (said, left_out)
    assert [(part.first, part.last) for part in split_messages(said)] == [(1, 4)]


@pytest.mark.parametrize("around", [b"[%b]", b'{"messages": [%b]}'])
@pytest.mark.parametrize(("entry", "cause"), [(b"1", "an object"), (b"{}", "more than 100000")])
def test_a_heap_of_tiny_values_is_refused_in_little_memory(around, entry, cause):
    data = around % b",".join([entry] * 200_000)
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match=cause):
            parse_messages(data)
        assert tracemalloc.get_traced_memory()[1] < 15 * len(data)
    finally:
        tracemalloc.stop()


def second(**fields):
    return json.dumps([SAID[0], SAID[0] | fields]).encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "no messages"),
        (b'{"messages": []}', "no messages"),
        (b'{"messages": "hi"}', "must be an object.*got `str`"),
        (b'["hi"]', r"must be an object.*\$\[0\]"),
        (LINES[0].encode() + b'\n\n{"role": "user"}', "message 2: `content` is missing"),
        (LINES[0].encode() + b"\n{oops", "line 2: JSON is malformed"),
        (b'{"role": "user", "content": "caf\xe9"}', "byte 32 is not UTF-8"),
        (b'{"role": "user", "content": "a", "Content": "b"}', "'Content' twice"),
        (b"```json\n[]\n```", "line 1: .*invalid character, at '```json"),
        (b"// exported\n[]", "line 1: .*invalid character, at '// "),
        (b'[{"role": "user", "content": "a"},\n]', "line 2: .*trailing comma"),
        (b'{"a":' + b"[" * 100_000, "nested too deeply"),
        (second(role=" "), "message 2: `role` is missing or empty"),
        (second(content=[{"type": "text"}]), "block's `text`: Expected"),
        (second(content="\udc00"), "line 1: .*surrogate"),
        (second(content="é" * 16_001), "32002 bytes, over the limit of 32000"),
        (second(timestamp=1701011200), "not a time such as"),
        (second(timestamp="01/02/2026"), "not a time such as"),
        (second(metadata={"a": True}), "metadata 'a': .*got `bool`"),
        (second(metadata=dict.fromkeys("abcdefghijklmnopq", "")), "17 keys"),
        (second(metadata={"k" * 65: ""}), "not 65"),
        (second(metadata={"k": "v" * 65_536}), "65536 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_messages(data)


@pytest.mark.parametrize(
    ("sizes", "ranges"),
    [
        ([1] * 41, [(1, 20), (21, 40), (41, 41)]),
        ([16_000, 16_000, 0, 1, 32_000], [(1, 3), (4, 4), (5, 5)]),
    ],
)
def test_requests_are_filled_to_either_limit(sizes, ranges):
    messages = [Message(str(number), "x" * size) for number, size in enumerate(sizes)]
    parts = split_messages(dict(enumerate(messages, 1)))
    assert [(part.first, part.last) for part in parts] == ranges
    assert [message for part in parts for message in part.messages] == messages


@pytest.mark.parametrize("alphabet", ["a", "茶😀é", "ab 茶\n"])
def test_text_is_split_within_the_limit_and_loses_nothing(alphabet):
    text = "".join(random.Random(0).choices(alphabet, k=70_000))
    parts = split_text(text)
    assert "".join(part.text for part in parts) == text
    assert all(16_000 <= len(part.text.encode()) <= 32_000 for part in parts[:-1])
    assert all(part.text == text[part.first - 1 : part.last] for part in parts)


def test_text_is_split_between_paragraphs():
    first = "word " * 4000 + "\n\n"
    assert [part.text for part in split_text(first * 2)] == [first, first]


def test_empty_content_beside_tool_calls_is_no_message():
    call = {"role": "assistant", "content": "", "tool_calls": [{"id": "1"}]}
    messages, left_out = parse_messages(json.dumps([SAID[0], call]).encode())
    assert (list(messages), left_out) == ([1], ["tool_calls"])
