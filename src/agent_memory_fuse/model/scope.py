"""The four-part name of one agent's memory within a store."""

import unicodedata
from typing import Self

import msgspec

from agent_memory_fuse.model.errors import ConfigError

DEFAULT_FIELD = "__default__"
MAX_FIELD_BYTES = 128
_FIELD_NAMES = ("app", "tenant", "agent", "run")


class Scope(msgspec.Struct, frozen=True):
    app: str = DEFAULT_FIELD
    tenant: str = DEFAULT_FIELD
    agent: str = DEFAULT_FIELD
    run: str = DEFAULT_FIELD

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `app#tenant#agent#run`, or raise ConfigError."""
        fields = [field.strip() for field in text.split("#")]
        if len(fields) != len(_FIELD_NAMES):
            raise ConfigError(
                f"a scope has four fields, app#tenant#agent#run, but {text!r} has {len(fields)}"
            )
        for name, field in zip(_FIELD_NAMES, fields, strict=True):
            if problem := _field_problem(field):
                raise ConfigError(f"the scope's {name} field {problem}")
        return cls(*fields)

    def composed(self) -> Self:
        """With each letter and its accents as one character, as a keyboard gives them."""
        fields = msgspec.structs.astuple(self)
        return type(self)(*(unicodedata.normalize("NFC", field) for field in fields))

    def __str__(self) -> str:
        return "#".join(msgspec.structs.astuple(self))


def _field_problem(field: str) -> str | None:
    if not field:
        return f"is empty; write {DEFAULT_FIELD} for the default"
    if "*" in field:
        return "holds the wildcard *, but a mount shows exactly one scope"
    if "/" in field or "\0" in field:
        return "holds a slash or NUL"
    try:
        size = len(field.encode())
    except UnicodeEncodeError:
        return "is not UTF-8"
    return f"is longer than {MAX_FIELD_BYTES} bytes" if size > MAX_FIELD_BYTES else None
