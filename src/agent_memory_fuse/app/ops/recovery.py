"""The operations behind `recover apply`. `recovery_apply` is the command's side of them.

Planning and sending are separate calls, so that the command can record a write before it is sent.
"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

from agent_memory_fuse.app.ops.context import OpenScope
from agent_memory_fuse.control.protocol import Caller, Request
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.changes import UNKNOWN_TEXT, Attempt, Base, Exact, Write
from agent_memory_fuse.model.errors import ConfigError, MergeConflict, Reason, StoreError
from agent_memory_fuse.model.items import Item, Operation
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.recovery.record import Copy, Sent

if TYPE_CHECKING:
    from agent_memory_fuse.memory.read.freshness import Fetched

_WAYS_OUT = "--force to overwrite it, or --to with a free name"


class GetOrigin(Request[Origin], frozen=True):
    writes = True

    async def answer(self, scope: OpenScope, caller: Caller) -> Origin:
        scope.memory.rules.check_writable()
        return scope.origin


class CopyPlan(msgspec.Struct, frozen=True):
    landed: list[Sent]  # the copy's earlier attempts that history shows
    next: Sent | None = None  # None if nothing is left to write
    content: bytes = b""  # the whole file
    merged: bool = False


class PlanCopy(Request[CopyPlan], frozen=True):
    copy: Copy
    content: bytes
    base: bytes | None
    to: str | None
    force: bool
    merge: bool
    writes = True

    @property
    def path(self) -> str:
        return self.to or self.copy.path

    async def answer(self, scope: OpenScope, caller: Caller) -> CopyPlan:
        copy = self.copy
        scope.memory.rules.check_writable()
        self._check_applies_here(scope)
        # Read first: an earlier attempt that lands after it was judged then fails the next's guard.
        current = await scope.memory.fresh.current(self.path)
        if current and not copy.append and current.content == self.content:
            return CopyPlan([])
        landed = await self._landed_attempts(scope)
        rest = self.content[max((sent.covers for sent in landed), default=0) :]
        if landed and not rest:
            return CopyPlan(landed)
        if copy.append:
            self._check_not_appended(current)
            content = (current.content if current else b"") + rest
        else:
            content = await self._replacement(scope, current)
        if current and content == current.content:
            return CopyPlan(landed)
        attempt = Attempt(current.item if current else None, content, content)
        sent = Sent.of(attempt, self.path, len(self.content), scope.origin, scope.target.session)
        return CopyPlan(landed, sent, content, merged=not copy.append and content != self.content)

    def _check_applies_here(self, scope: OpenScope) -> None:
        copy = self.copy
        if self.to is None and not copy.is_from(scope.origin):
            service = f" of {copy.service}" if copy.service else ""
            raise ConfigError(
                f"the copy is from store {copy.store}, scope {copy.scope}{service}, which is not "
                "this one; to put it here all the same, pass --to PATH"
            )
        if not paths.is_well_formed(self.path):
            raise ConfigError(f"{self.path!r} can't name a file; pass --to PATH")

    async def _landed_attempts(self, scope: OpenScope) -> list[Sent]:
        landed = []
        for sent in self.copy.attempts:
            is_here = (sent.origin, sent.path) == (scope.origin, self.path)
            if not is_here or scope.memory.failures.is_outdone(self.copy, sent):
                continue
            verdict = await _has_landed(scope, sent)
            if verdict is None and not self.force:
                raise self._refusal(
                    "has changed, and history doesn't show whether an earlier try stored this "
                    "copy; look at it, then drop the copy or pass --force"
                )
            if verdict:
                landed.append(sent)
        return landed

    def _check_not_appended(self, current: "Fetched | None") -> None:
        """Format 1 doesn't say what was sent, so the bytes themselves are the only hint."""
        is_in_doubt = self.copy.format == 1 and self.copy.may_be_stored and not self.force
        if is_in_doubt and current and self.content in current.content:
            raise self._refusal(
                "already holds these bytes, so the append seems to have been stored; "
                "drop the copy, or pass --force to append them again"
            )

    async def _replacement(self, scope: OpenScope, current: "Fetched | None") -> bytes:
        copy = self.copy
        if current is None:
            if not copy.base_sha256 or self.to:
                return self.content
            objection = "has been deleted since; pass --force to bring it back"
        elif copy.incomplete:
            objection = f"would be replaced by a save that was cut off part-way; pass {_WAYS_OUT}"
        elif await self._is_namesake(scope, current.item):
            objection = "is another file than the one that was edited; pass --to PATH to choose"
        elif current.item.sha256 == copy.base_sha256:
            return self.content
        elif not self.merge:
            objection = f"has changed since; pass --merge to keep both edits, {_WAYS_OUT}"
        else:
            try:
                return await self._merged(scope, current)
            except MergeConflict as conflict:
                objection = f"has changed since, and {conflict.why}; pass {_WAYS_OUT}"
        if not self.force:
            raise self._refusal(objection)
        return self.content

    async def _is_namesake(self, scope: OpenScope, item: Item) -> bool:
        """Whether the edited file has been renamed or deleted, and `item` has taken its name."""
        from agent_memory_fuse.memory.read.versions import read_until  # it imports trio

        digest = self.copy.base_sha256
        if self.to or digest is None:
            return False
        if self.copy.item_id:
            return item.id != self.copy.item_id
        if digest == item.sha256 or not self.merge:
            return False
        versions = await read_until(scope.store, item.id, lambda v: v.sha256 == digest)
        return all(version.sha256 != digest for version in versions)

    async def _merged(self, scope: OpenScope, current: "Fetched") -> bytes:
        # Of a new file, only its namesake is a version.
        is_unrelated = self.copy.base_sha256 is None and self.path != self.copy.path
        base = UNKNOWN_TEXT if is_unrelated else Base(self.copy.base_sha256, self.base)
        return (await scope.memory.merge(Write(self.path, self.content), base, current)).content

    def _refusal(self, objection: str) -> StoreError:
        return StoreError(Reason.STALE_VERSION, f"{self.path} {objection}")


class SendCopy(Request[None], frozen=True):
    path: str
    base: Item | None
    content: bytes
    writes = True

    async def answer(self, scope: OpenScope, caller: Caller) -> None:
        await scope.memory.apply(Write(self.path, self.content, base=Exact.at(self.base)))


async def _has_landed(scope: OpenScope, sent: Sent) -> bool | None:
    from agent_memory_fuse.client.lost_reply.recorded import has_landed
    from agent_memory_fuse.client.lost_reply.verdict import Effect

    operation = Operation.MODIFIED if sent.base else Operation.CREATED
    verdicts = [
        await has_landed(
            scope.connection.store,
            Effect(operation, sent.base, stored, sent.sha256, sent.size),
            sent.session,
            age=(datetime.now(UTC) - sent.time).total_seconds(),
            longest_write=scope.memory.settings.mutation_timeout,
        )
        for stored in ([sent.base.path] if sent.base else paths.stored_forms(sent.path))
    ]
    return any(verdicts) or (None if None in verdicts else False)
