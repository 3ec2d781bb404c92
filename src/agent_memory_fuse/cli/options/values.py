"""Durations, sizes, times and scopes, as people type them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import click
import durationpy

from agent_memory_fuse.model.ages import Age, When
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.scope import Scope

MAX_NAME_LENGTH = 256
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *(?:([kmg])(i?))?b?")


def parse_duration(text: str) -> float:
    """Seconds, from Go's notation."""
    try:
        seconds: float = durationpy.from_str("".join(text.lower().split())).total_seconds()
    except durationpy.DurationError:
        raise ConfigError(f"{text!r} is not a duration such as 500ms, 10s or 1m30s") from None
    if seconds < 0:
        raise ConfigError(f"{text!r} is negative")
    return seconds


def format_duration(seconds: float) -> str:
    return durationpy.to_str(timedelta(seconds=seconds))


def parse_timeout(text: str) -> float:
    if seconds := parse_duration(text):
        return seconds
    raise ConfigError("a time-out must be more than 0")


def parse_size(text: str) -> int:
    """Bytes. KiB and a bare K are 1024, and KB is 1000."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ConfigError(f"{text!r} is not a size such as 4096, 100KiB or 64MiB")
    number, prefix, binary = match.groups()
    base = 1000 if match[0].endswith("b") and not binary else 1024
    return int(float(number) * base ** " kmg".index(prefix or " "))


def format_size(size: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> power:
            return f"{size / (1 << power):.4g}{unit}"
    return f"{size}B"


def parse_mode(text: str) -> int:
    if not re.fullmatch(r"(0o?)?[0-7]{3}", text.strip().lower()):
        raise ConfigError(f"{text!r} is not a mode such as 644 or 0750")
    return int(text, 8)


def parse_time(text: str) -> When:
    """RFC 3339, a date, or an age such as `2h`. A time with no zone is local."""
    try:
        try:
            return datetime.fromisoformat(text.strip().upper()).astimezone(UTC)
        except ValueError:
            return Age(datetime.now(UTC) - timedelta(seconds=parse_duration(text)))
    except (ConfigError, OverflowError):
        raise ConfigError(
            f"{text!r} is not a time such as 2026-01-02T15:04:05Z, a date, or an age such as 2h"
        ) from None


def parse_name(text: str) -> str:
    name = text.strip()
    if not name:
        raise ConfigError("it is empty")
    if len(name) > MAX_NAME_LENGTH:
        raise ConfigError(f"it has {len(name)} characters, over the limit of {MAX_NAME_LENGTH}")
    if not name.isprintable():
        raise ConfigError(f"{name!r} holds a character that can't be printed")
    return name


def parse_author(text: str) -> str:
    """Left as it is, since another client's name may hold anything."""
    if not text.strip():
        raise ConfigError("it is empty")
    if text.encode(errors="replace").decode() != text:
        raise ConfigError("it is not UTF-8")
    return text


def parse_pattern(text: str) -> str:
    """Refused if it could name nothing, since its user would rely on it."""
    pattern = re.sub(r"^(!?)\./", r"\1/", text.strip())
    names = set(pattern.removeprefix("!").split("/"))
    if pattern.startswith("#") or names <= {""} or names & {".", "..", "~"} or "\n" in pattern:
        raise ConfigError(f"{text!r} is not a pattern such as AGENTS.md, /rules/ or '*'")
    return pattern


def refuse_secret(place: object) -> None:
    """A file or a command that can't be found is named in the log."""
    if re.match(r"\s*(\{|(apikey|aksk|sts):)", str(place), re.IGNORECASE):
        raise ConfigError("that is a credential, not where to get one; pass it with --credential")


@dataclass(eq=False)
class Kind(click.ParamType[Any]):
    name: str
    parse: Callable[[str], object]
    format: Callable[[Any], str] = str

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except ConfigError as error:
            self.fail(str(error), param, ctx)


class Choice(click.Choice[str]):
    """In any letter case, and with blanks around it, such as the CR from an environment file."""

    def __init__(self, *choices: str) -> None:
        super().__init__(choices, case_sensitive=False)

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).strip().lower()


DURATION = Kind("duration", parse_duration, format_duration)
TIMEOUT = Kind("duration", parse_timeout, format_duration)
SIZE = Kind("size", parse_size, format_size)
MODE = Kind("mode", parse_mode, "{:04o}".format)
TIME = Kind("time", parse_time)
NAME = Kind("name", parse_name)
AUTHOR = Kind("name", parse_author)
PATTERN = Kind("pattern", parse_pattern)
SCOPE = Kind("scope", Scope.parse)
