"""The four-part name of one agent's memory within a store."""

import unicodedata
from typing import Self

import msgspec

from agent_memory_fuse.model.errors import ConfigError

DEFAULT_FIELD = "__default__"
MAX_FIELD_BYTES = 128
WILDCARD = "*"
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
        scope = cls(*fields)
        for name, field in zip(_FIELD_NAMES, scope.named_fields(), strict=False):
            if problem := _field_problem(field):
                raise ConfigError(f"the scope's {name} field {problem}")
        return scope

    def named_fields(self) -> tuple[str, ...]:
        return msgspec.structs.astuple(self)

    def composed(self) -> Self:
        """With each letter and its accents as one character, as a keyboard gives them."""
        fields = msgspec.structs.astuple(self)
        return type(self)(*(unicodedata.normalize("NFC", field) for field in fields))

    def __str__(self) -> str:
        return "#".join(msgspec.structs.astuple(self))


class ScopeRange(Scope, frozen=True):
    """One scope or, with `*` for the run or for both agent and run, several of one tenant."""

    def named_fields(self) -> tuple[str, ...]:
        wild = 0 if self.run != WILDCARD else 2 if self.agent == WILDCARD else 1
        return msgspec.structs.astuple(self)[: len(_FIELD_NAMES) - wild]

    @property
    def only(self) -> Scope | None:
        return None if self.run == WILDCARD else Scope(*self.named_fields())

    def holds(self, scope: Scope) -> bool:
        named = self.named_fields()
        return scope.named_fields()[: len(named)] == named

    def resembles(self, scope: Scope) -> bool:
        """Whether it would hold `scope`, but for letter case and how accents are spelt."""
        pairs = zip(self.composed().named_fields(), scope.composed().named_fields(), strict=False)
        return all(ours.casefold() == theirs.casefold() for ours, theirs in pairs)


def _field_problem(field: str) -> str | None:
    if not field:
        return f"is empty; write {DEFAULT_FIELD} for the default"
    if WILDCARD in field:
        return "holds the wildcard *, which only `scope delete` takes, as a#b#c#* or a#b#*#*"
    if "/" in field or "\0" in field:
        return "holds a slash or NUL"
    try:
        size = len(field.encode())
    except UnicodeEncodeError:
        return "is not UTF-8"
    return f"is longer than {MAX_FIELD_BYTES} bytes" if size > MAX_FIELD_BYTES else None
