"""Reading a conversation as people and model APIs save it. Whatever is wrong raises ConfigError."""

import json
import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Raw

from agent_memory_fuse.model import conversations as limits
from agent_memory_fuse.model.conversations import Message
from agent_memory_fuse.model.errors import ConfigError

MAX_INPUT_MESSAGES = 100_000
_FIELDS = ("role", "content", "messageid", "timestamp", "metadata")
_ROLES = ("user", "assistant", "system", "tool")
_IN_PLACE_OF_CONTENT = {"toolcalls", "functioncall", "refusal", "audio"}
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_EXAMPLE = '{"role": "user", "content": "Hello"}'

# Values stay undecoded until they are wanted, so what is left out takes no memory.
_Object = dict[str, Raw]


class _Unread(msgspec.Struct, gc=False):
    """Any object, in the least room."""


class _Block(msgspec.Struct, gc=False):
    type: str
    text: Raw = Raw(b"null")

    def __post_init__(self) -> None:
        self.type = self.type.strip().lower()


_COUNTER = msgspec.json.Decoder(_Unread | list[_Unread])
_OBJECTS = msgspec.json.Decoder(_Object | list[_Object])


def parse_messages(data: bytes) -> tuple[dict[int, Message], list[str]]:
    """The messages with text, by their number in `data`, and the names of what was left out.

    `data` is any series of messages, arrays of them, and objects with `messages`.
    """
    entries: list[_Object] = []
    left_out: set[str] = set()
    for value in _top_objects(data):
        if "messages" in map(_folded, value):
            listed = _pick(value, ("messages",), left_out).get("messages", b"")
            entries += _objects(listed, room=MAX_INPUT_MESSAGES - len(entries))
        else:
            entries.append(value)
    messages = {}
    for number, entry in enumerate(entries, 1):
        try:
            if message := _message(entry, left_out):
                messages[number] = message
        except ConfigError as error:
            raise ConfigError(f"message {number}: {error}") from None
    if not messages:
        raise ConfigError("there are no messages with text")
    return messages, sorted(left_out)


def check_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    if len(metadata) > limits.MAX_METADATA_KEYS:
        raise ConfigError(
            f"metadata has {len(metadata)} keys, over the limit of {limits.MAX_METADATA_KEYS}"
        )
    checked = {}
    for key, value in metadata.items():
        if not 0 < len(key) <= limits.MAX_METADATA_KEY_LENGTH:
            raise ConfigError(
                f"a metadata key has 1 to {limits.MAX_METADATA_KEY_LENGTH} characters, "
                f"not {len(key)}"
            )
        checked[check_text("a metadata key", key)] = check_text(f"metadata {key!r}", value)
    if len(msgspec.json.encode(checked)) > limits.MAX_METADATA_BYTES:
        raise ConfigError(f"metadata is over the limit of {limits.MAX_METADATA_BYTES} bytes")
    return checked


def check_text(what: str, text: str) -> str:
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        raise ConfigError(f"{what} is not valid Unicode text") from None


def _top_objects(data: bytes) -> list[_Object]:
    try:
        # Joining files leaves byte-order marks between them.
        data = data.decode(json.detect_encoding(data)).encode().replace(b"\n\xef\xbb\xbf", b"\n")
        return _objects(data, room=MAX_INPUT_MESSAGES)
    except UnicodeDecodeError as error:
        raise ConfigError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise ConfigError("the JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        cause, _, byte = str(error).removesuffix(")").partition(" (byte ")
        at = int(byte or len(data))
        line, near = data.count(b"\n", 0, at) + 1, data[at : at + 8].decode(errors="ignore")
        raise ConfigError(f"line {line}: {cause}" + (near and f", at {near!a}")) from None


def _objects(series: bytes | Raw, *, room: int) -> list[_Object]:
    """They are counted first, since each then takes many times its size."""
    try:
        if len(_flat(_COUNTER.decode_lines(series))) > room:
            raise ConfigError(
                f"there are more than {MAX_INPUT_MESSAGES} messages; send them in several runs"
            )
    except msgspec.ValidationError as error:
        raise ConfigError(f"each message must be an object such as {_EXAMPLE}: {error}") from None
    return _flat(_OBJECTS.decode_lines(series))


def _flat(values: list[Any]) -> list[Any]:
    return [each for value in values for each in (value if isinstance(value, list) else [value])]


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _pick(fields: _Object, known: tuple[str, ...], left_out: set[str]) -> _Object:
    """The `known` fields, however their names are spelled. Null counts as absent."""
    picked: _Object = {}
    for name, value in fields.items():
        if value == Raw(b"null"):
            continue
        if (key := _folded(name)) not in known:
            left_out.add(name)
        elif picked.setdefault(key, value) is not value:
            raise ConfigError(f"an object has the field {name!r} twice")
    return picked


def _decode(what: str, value: Raw, kind: Any) -> Any:
    try:
        return msgspec.json.decode(value, type=kind)
    except msgspec.DecodeError as error:
        raise ConfigError(f"{what}: {error}") from None


def _text(what: str, value: Raw | None) -> str:
    """A string, or a number as it was spelled."""
    if value is None:
        return ""
    text = _decode(what, value, str | float)
    return text if isinstance(text, str) else bytes(value).decode()


def _message(entry: _Object, left_out: set[str]) -> Message | None:
    """None if it has no text."""
    if "type" in entry and "role" not in map(_folded, entry):  # such as a call of a tool
        left_out.add(_text("`type`", entry["type"]))
        return None
    fields = _pick(entry, _FIELDS, left_out)
    if not (role := _text("`role`", fields.get("role")).strip()):
        raise ConfigError("`role` is missing or empty")
    needs_content = _IN_PLACE_OF_CONTENT.isdisjoint(map(_folded, entry))
    if "content" not in fields and needs_content:
        raise ConfigError("`content` is missing")
    content = _content(fields["content"], left_out) if "content" in fields else None
    if content is None or not (content or needs_content):
        return None
    if (size := len(content.encode())) > limits.MAX_TEXT_BYTES:
        raise ConfigError(
            f"its content has {size} bytes, over the limit of {limits.MAX_TEXT_BYTES}; "
            "divide it into several messages"
        )
    pairs = _decode("`metadata`", fields.get("metadata", Raw(b"{}")), _Object)
    metadata = {key: _text(f"metadata {key!r}", value) for key, value in pairs.items()}
    plain_role = unicodedata.normalize("NFKC", role).lower().rstrip(".:")
    return Message(
        role=plain_role if plain_role in _ROLES else role,  # any other may be a name
        content=content,
        message_id=_text("`messageId`", fields.get("messageid")).strip() or None,
        timestamp=_time(fields.get("timestamp")),
        metadata=check_metadata(metadata) or None,
    )


def _content(value: Raw, left_out: set[str]) -> str | None:
    blocks = _decode("`content`", value, str | float | list[_Block])
    if not isinstance(blocks, list):
        return _text("`content`", value)
    left_out.update(block.type for block in blocks if block.type not in _TEXT_BLOCKS)
    texts = [_text("a block's `text`", b.text) for b in blocks if b.type in _TEXT_BLOCKS]
    return "\n".join(texts) if texts else None


def _time(value: Raw | None) -> datetime | None:
    text = _text("`timestamp`", value).strip()
    try:
        if value and not bytes(value).startswith(b'"'):
            raise ValueError("seconds or milliseconds?")
        return datetime.fromisoformat(text.upper()).astimezone(UTC) if text else None
    except (ValueError, OverflowError):
        raise ConfigError(
            f"the timestamp {text[:40]!r} is not a time such as 2026-01-02T15:04:05Z"
        ) from None
