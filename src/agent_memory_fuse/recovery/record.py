"""The record of a recovery copy. A stored format, which docs/recovery.md describes. No I/O.

Format 2 only adds fields to format 1. `service` is `INSTANCE at ENDPOINT`, or a database's path.
Without `item_id`, a merge needs the base to be in the present file's history.
"""

import secrets
from datetime import datetime
from typing import Annotated, Self

import msgspec

from agent_memory_fuse.model.changes import Attempt, Write, WriteKind
from agent_memory_fuse.model.items import Item, sha256
from agent_memory_fuse.model.origin import Origin

FORMAT = 2

CopyId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-z]+\Z")]


class Sent(msgspec.Struct, frozen=True, kw_only=True):
    """A write of a copy's bytes that may have landed: all that is needed to find it in history."""

    origin: Origin
    session: str
    time: datetime  # it can't have landed before
    path: str
    base: Item | None  # None for a creation
    sha256: str  # of the whole file that it would make
    size: int
    covers: int  # how many of the copy's bytes it holds: an append may have grown since

    @classmethod
    def of(cls, attempt: Attempt, path: str, covers: int, origin: Origin, session: str) -> Self:
        return cls(
            origin=origin,
            session=session,
            time=attempt.began,
            path=path,
            base=attempt.base and msgspec.structs.replace(attempt.base, content=None),
            sha256=sha256(attempt.content),
            size=len(attempt.content),
            covers=covers,
        )

    @property
    def effect(self) -> object:
        """Writes with one effect look the same in history, and at most one of them has landed."""
        base = self.base and (self.base.id, self.base.version_id or self.base.seq)
        return (self.origin, self.session, self.path, base, self.sha256)


class Copy(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: CopyId
    store: str
    scope: str
    path: str
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    cause: str
    size: int
    sha256: str
    base_sha256: str | None
    append: bool
    may_be_stored: bool
    incomplete: bool = False
    # Since format 2
    service: str | None = None
    has_base: bool = False
    superseded: bool = False
    replaces: tuple[CopyId, ...] = ()  # copies that count no more, should a crash have left them
    attempts: tuple[Sent, ...] = ()
    item_id: str | msgspec.UnsetType = msgspec.UNSET  # whose version the base was, if known

    @classmethod
    def of(cls, write: Write, cause: str, time: datetime, origin: Origin, session: str) -> Self:
        base, append = write.base or write.expected, write.kind is WriteKind.APPEND
        attempts: tuple[Sent, ...] = ()
        if (attempt := write.unsettled) and (append or attempt.own_text == write.content):
            attempts = (Sent.of(attempt, write.path, len(attempt.own_text), origin, session),)
        same_text = [b for b in (base, write.expected) if b and base and b.sha256 == base.sha256]
        return cls(
            id=secrets.token_hex(6),
            service=origin.service,
            store=origin.store,
            scope=origin.scope,
            path=write.path,
            time=time,
            cause=cause,
            size=len(write.content),
            sha256=sha256(write.content),
            base_sha256=base.sha256 if base else None,
            has_base=bool(base and base.sha256 and base.content is not None and not append),
            append=append,
            may_be_stored=attempt is not None,
            incomplete=write.incomplete,
            attempts=attempts,
            item_id=next((b.item_id for b in same_text if b.item_id), msgspec.UNSET),
        )

    def is_from(self, origin: Origin) -> bool:
        """A copy in format 1 doesn't know its service, and goes by the names alone."""
        return Origin(self.service or origin.service, self.store, self.scope) == origin

    @property
    def is_in_doubt(self) -> bool:
        return self.may_be_stored or bool(self.attempts)

    def with_attempt(self, sent: Sent) -> Self:
        return self._with([*self.attempts, sent])

    def without_attempt(self, refused: Sent) -> Self:
        return self._with([sent for sent in self.attempts if sent != refused])

    def without_attempts_like(self, landed: Sent) -> Self:
        """For when another save has made the one version that they could have made."""
        return self._with([sent for sent in self.attempts if sent.effect != landed.effect])

    def _with(self, attempts: list[Sent]) -> Self:
        lists_all = self.append and self.format > 1
        in_doubt = bool(attempts) if lists_all else self.may_be_stored
        return msgspec.structs.replace(self, attempts=tuple(attempts), may_be_stored=in_doubt)
