"""Dividing a conversation, in order, into parts that each fit one request."""

from collections.abc import Mapping

import msgspec

from agent_memory_fuse.app.ops.messages import check_text
from agent_memory_fuse.model.conversations import MAX_MESSAGES, MAX_TEXT_BYTES, Message
from agent_memory_fuse.model.errors import ConfigError

_BOUNDARIES = ("\n\n", "\n", "。", ". ", " ")  # the best first


class Part(msgspec.Struct, frozen=True):
    """Messages or text. `first` and `last` count messages, or characters of text, from 1."""

    first: int
    last: int
    messages: list[Message] = []
    text: str | None = None


def split_messages(messages: Mapping[int, Message]) -> list[Part]:
    """By their numbers. Each message must fit a request by itself."""
    batches: list[list[int]] = []
    room = 0
    for number, message in messages.items():
        size = len(message.content.encode())
        if not batches or len(batches[-1]) == MAX_MESSAGES or size > room:
            batches.append([])
            room = MAX_TEXT_BYTES
        batches[-1].append(number)
        room -= size
    return [Part(batch[0], batch[-1], [messages[n] for n in batch]) for batch in batches]


def split_text(text: str) -> list[Part]:
    """Between paragraphs, lines, sentences or words if possible. Joined, the parts are `text`."""
    if not check_text("the text", text).strip():
        raise ConfigError("the text is empty")
    parts, start = [], 0
    while start < len(text):
        fitting = text[start : start + MAX_TEXT_BYTES].encode()[:MAX_TEXT_BYTES]
        piece = fitting.decode(errors="ignore")  # drops a character that was cut in two
        if start + len(piece) < len(text):
            found = ((piece.rfind(mark, len(piece) // 2), mark) for mark in _BOUNDARIES)
            piece = next((piece[:at] + mark for at, mark in found if at >= 0), piece)
        parts.append(Part(start + 1, start + len(piece), text=piece))
        start += len(piece)
    return parts
