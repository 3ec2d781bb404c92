"""Credentials, and the forms in which people write them. No message here quotes its input."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

import msgspec

from agent_memory_fuse.model.errors import ConfigError

MAX_CREDENTIAL_BYTES = 64 * 1024

_FORMS = "apikey:KEY, aksk:ID:SECRET, sts:ID:SECRET:TOKEN or JSON"
_VISIBLE_ASCII = re.compile(r"[!-~]+")
_TOO_LONG_FOR_CHANCE = 6


class CredentialUnavailable(ConfigError):
    """The source is there but gave nothing this time, perhaps for a reason that will pass."""


class CredentialKind(StrEnum):
    API_KEY = "apikey"
    ACCESS_KEY = "aksk"
    STS = "sts"


@dataclass(frozen=True, slots=True)
class Credential:
    """An API key has only a `secret`, and only an STS credential has a `token`."""

    kind: CredentialKind
    secret: str = field(repr=False)
    key_id: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    expires_at: datetime | None = None

    def redact(self, text: str) -> str:
        """`text` without any part of this credential, for when the service echoes one."""
        for part in sorted((self.token, self.secret, self.key_id), key=len, reverse=True):
            if len(part) >= _TOO_LONG_FOR_CHANCE:
                text = text.replace(part, "***")
            elif part:  # only as a word, or the id `me` would garble "memory"
                text = re.sub(rf"(?<![A-Za-z]){re.escape(part)}(?![A-Za-z])", "***", text)
        return text


def parse_credential(data: bytes, *, allow_bare_key: bool = True) -> Credential:
    """Read a credential in any of its forms, or raise ConfigError."""
    if len(data) > MAX_CREDENTIAL_BYTES:
        raise ConfigError(f"the credential is longer than {MAX_CREDENTIAL_BYTES // 1024} KiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("the credential is not UTF-8 text; save it as UTF-8") from None
    if not text.strip():
        raise ConfigError(f"the credential is empty; give {_FORMS}")
    try:
        return _from_text(text.strip(), allow_bare_key=allow_bare_key)
    except ConfigError:
        _refuse_extra_lines(text)
        raise


def _refuse_extra_lines(text: str) -> None:
    """They are the cause then, rather than whatever they made of a part."""
    lines = {n: line.strip() for n, line in enumerate(text.splitlines(), 1) if line.strip()}
    for number, line in lines.items():
        if line.startswith(("#", "//", ";")):
            raise ConfigError(f"line {number} of the credential is a comment; remove it")
    if len(lines) > 1 and not text.lstrip().startswith(("{", "[")):
        first, second, *_ = lines
        raise ConfigError(
            f"the credential must be one line, or JSON, but has text on lines {first} and {second}"
        )


def _from_text(text: str, *, allow_bare_key: bool) -> Credential:
    if text[0] in "{[":
        return _from_json(text)
    if text[0] in "\"'":
        raise ConfigError("the credential starts with a quotation mark; remove the quotes")

    prefix, colon, rest = text.partition(":")
    match prefix.strip().lower() + colon, rest.split(":", 2):
        case "apikey:", _:
            return Credential(CredentialKind.API_KEY, _part(rest, "API key"))
        case "aksk:", [key_id, secret]:
            return _access_key(key_id, secret, None)
        case "aksk:", _:
            raise ConfigError("write an AccessKey as aksk:ID:SECRET, or sts:ID:SECRET:TOKEN")
        case "sts:", [key_id, secret, token]:
            return _access_key(key_id, secret, token)
        case "sts:", _:
            raise ConfigError("an STS credential needs all three parts: sts:ID:SECRET:TOKEN")
    if not allow_bare_key:
        raise ConfigError(f"the credential must name its kind; give {_FORMS}")
    return Credential(CredentialKind.API_KEY, _part(text, "API key"))


def _from_json(text: str) -> Credential:
    try:
        fields = _lower_keys(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError):
        raise ConfigError("the credential starts like JSON but is not valid JSON") from None
    if "credentials" in fields:
        fields = _lower_keys(fields["credentials"])
    return _access_key(
        fields.get("accesskeyid"),
        fields.get("accesskeysecret"),
        fields.get("ststoken") or fields.get("securitytoken") or None,
        _expiry(fields.get("expiration")),
    )


def _lower_keys(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ConfigError("a JSON credential is an object with accessKeyId and accessKeySecret")
    return {name.lower(): member for name, member in value.items()}


def _expiry(value: object) -> datetime | None:
    if not value:
        return None
    try:
        moment = msgspec.convert(value, datetime)
    except msgspec.ValidationError:
        raise ConfigError("the credential's Expiration is not an RFC 3339 time") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _access_key(
    key_id: object, secret: object, token: object, expires_at: datetime | None = None
) -> Credential:
    return Credential(
        CredentialKind.ACCESS_KEY if token is None else CredentialKind.STS,
        key_id=_part(key_id, "accessKeyId"),
        secret=_part(secret, "accessKeySecret"),
        token="" if token is None else _part(token, "STS token"),
        expires_at=expires_at,
    )


def _part(value: object, name: str) -> str:
    """One part of a credential, fit to go in a header."""
    if not isinstance(value, str) or not (part := value.strip()):
        raise ConfigError(f"the credential's {name} is missing, empty or not text")
    if not _VISIBLE_ASCII.fullmatch(part):
        raise ConfigError(
            f"the credential's {name} holds a blank, a line break or a character outside ASCII"
        )
    return part
