"""Reading a conversation as people save it. Whatever is wrong raises ConfigError."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

import msgspec

from agent_memory_fuse.model import conversations as limits
from agent_memory_fuse.model.conversations import Message
from agent_memory_fuse.model.errors import ConfigError

_BLANK = re.compile(r"[\s\ufeff]*")  # joining files leaves byte-order marks between them
_FIELDS = ("role", "content", "messageid", "timestamp", "metadata")
_ROLES = ("user", "assistant", "system", "tool")


class _Number(str):
    """A JSON number, as it was spelled."""


def parse_messages(data: bytes) -> tuple[list[Message], list[str]]:
    """The messages, and the names of the fields that the service has no place for.

    `data` is any series of messages, arrays of them, and objects with `messages`.
    """
    messages: list[Message] = []
    unused: set[str] = set()
    for line, value in _json_values(data):
        entries = value if isinstance(value, list) else [value]
        if isinstance(value, dict) and "messages" in map(_folded, value):
            listed = _pick(value, ("messages",), unused).get("messages")
            if not isinstance(listed, list):
                raise ConfigError(f"line {line}: `messages` must be an array")
            entries = listed
        for entry in entries:
            try:
                messages.append(_message(entry, unused))
            except ConfigError as error:
                place = f" (line {line})" if entry is value else ""
                raise ConfigError(f"message {len(messages) + 1}{place}: {error}") from None
    if not messages:
        raise ConfigError("there are no messages")
    return messages, sorted(unused)


def check_metadata(metadata: Mapping[str, object]) -> dict[str, str]:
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


def check_text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"{what} is missing" if value is None else f"{what} must be a string")
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise ConfigError(f"{what} is not valid Unicode text") from None


def _json_values(data: bytes) -> Iterator[tuple[int, object]]:
    """Each top-level value, with the line on which it starts."""
    decoder = json.JSONDecoder(parse_int=_Number, parse_float=_Number, object_pairs_hook=_object)
    line, counted, position = 1, 0, 0
    try:
        text = data.decode(json.detect_encoding(data))
        while (blank := _BLANK.match(text, position)) and blank.end() < len(text):
            line += text.count("\n", counted, blank.end())
            counted = blank.end()
            value, position = decoder.raw_decode(text, counted)
            yield line, value
    except UnicodeDecodeError as error:
        raise ConfigError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"line {error.lineno}, column {error.colno} is not valid JSON: {_cause(error)}"
        ) from None
    except RecursionError:
        raise ConfigError(f"line {line}: the JSON is nested too deeply") from None


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith("```"):
        return "remove the Markdown code fence"
    if rest.startswith(("//", "/*", "#")):
        return "remove the comment"
    # Python points at the bracket or, from 3.13 on, at the comma.
    if re.match(r",\s*[\]}]", rest) or (before.endswith(",") and rest.startswith(("]", "}"))):
        return "remove the comma before the closing bracket"
    return error.msg


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for name, value in pairs:
        if name in fields:
            raise ConfigError(f"an object has the field {name!r} twice")
        fields[name] = value
    return fields


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _pick(fields: dict[str, object], known: tuple[str, ...], unused: set[str]) -> dict[str, object]:
    """The `known` fields, however their names are spelled. Null counts as absent."""
    given = {name: value for name, value in fields.items() if value is not None}
    unused.update(name for name in given if _folded(name) not in known)
    return _object([(_folded(n), value) for n, value in given.items() if _folded(n) in known])


def _message(entry: object, unused: set[str]) -> Message:
    if not isinstance(entry, dict):
        raise ConfigError('it must be an object such as {"role": "user", "content": "Hello"}')
    fields = _pick(entry, _FIELDS, unused)
    role = check_text("`role`", fields.get("role")).strip()
    if not role:
        raise ConfigError("`role` is empty")
    content = check_text("`content`", fields.get("content"))
    if (size := len(content.encode())) > limits.MAX_TEXT_BYTES:
        raise ConfigError(
            f"its content has {size} bytes, over the limit of {limits.MAX_TEXT_BYTES}; "
            "divide it into several messages"
        )
    metadata = fields.get("metadata", {})
    if not isinstance(metadata, dict):
        raise ConfigError("`metadata` must be an object")
    plain_role = unicodedata.normalize("NFKC", role).lower().rstrip(".:")
    return Message(
        role=plain_role if plain_role in _ROLES else role,  # any other may be a name
        content=content,
        message_id=check_text("`messageId`", fields.get("messageid", "")).strip() or None,
        timestamp=_time(fields.get("timestamp", "")),
        metadata=check_metadata(metadata) or None,
    )


def _time(value: object) -> datetime | None:
    text = check_text("`timestamp`", value).strip()
    try:
        if isinstance(value, _Number):
            raise ValueError("seconds or milliseconds?")
        return datetime.fromisoformat(text.upper()).astimezone(UTC) if text else None
    except (ValueError, OverflowError):
        raise ConfigError(
            f"the timestamp {text[:40]!r} is not a time such as 2026-01-02T15:04:05Z"
        ) from None
