"""The operations on history. Paths are shown paths.

A plan is applied a few changes to a call, so that the command knows what was done however it ends.
Commands that only ask a mount start without trio, so what needs it is imported in the answers.
"""

from datetime import datetime
from typing import TYPE_CHECKING, Self

import msgspec

from agent_memory_fuse.app.ops.context import OpenScope
from agent_memory_fuse.control.protocol import Caller, Failure, Request
from agent_memory_fuse.history.results import Blame, Comparison, Exposure, Findings, Log, Text
from agent_memory_fuse.history.revert import apply
from agent_memory_fuse.history.revert.plans import Plan, RevertAction, RevertKind
from agent_memory_fuse.history.secret import Secret
from agent_memory_fuse.history.watch.bookmarks import Bookmark, News
from agent_memory_fuse.model import changes
from agent_memory_fuse.model.ages import When, service_time
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect, Item, Version
from agent_memory_fuse.model.store import Store

if TYPE_CHECKING:
    from agent_memory_fuse.history.archive import Archive


class Point(msgspec.Struct, frozen=True):
    """A point in a file's past: a version's id or a time."""

    version: str | None
    at: When | None

    @classmethod
    def of(cls, version: str | None, at: When | None) -> Self | None:
        if version and at:
            raise ConfigError("give --version or --at, not both")
        return cls(version, at) if version or at else None

    async def which(self, store: Store) -> str | datetime:
        return await service_time(self.at, store) or self.version or ""


class ReadLog(Request[Log], frozen=True):
    path: str
    session: str | None
    since: When | None
    limit: int | None

    async def answer(self, scope: OpenScope, caller: Caller) -> Log:
        from agent_memory_fuse.history import queries

        archive = _archive(scope, caller)
        since = await service_time(self.since, scope.store)
        return await queries.log(
            archive, self.path, session=self.session, since=since, limit=self.limit
        )


class ReadNews(Request[News], frozen=True):
    """With no bookmark, the reply has one at the present."""

    bookmark: Bookmark | None

    async def answer(self, scope: OpenScope, caller: Caller) -> News:
        from agent_memory_fuse.history.watch import by_scope

        if self.bookmark is None:
            return await by_scope.start(_archive(scope, caller))
        return await by_scope.since(_archive(scope, caller), self.bookmark)


class ReadVersion(Request[Text], frozen=True):
    path: str
    point: Point

    async def answer(self, scope: OpenScope, caller: Caller) -> Text:
        from agent_memory_fuse.history import queries

        archive = _archive(scope, caller)
        return await queries.show(archive, self.path, await self.point.which(scope.store))


class Compare(Request[Comparison], frozen=True):
    path: str
    point: Point | None
    to: Point | None = None

    async def answer(self, scope: OpenScope, caller: Caller) -> Comparison:
        from agent_memory_fuse.history import queries

        which = await self.point.which(scope.store) if self.point else None
        to = await self.to.which(scope.store) if self.to else None
        return await queries.compare(_archive(scope, caller), self.path, which, to)


class ReadBlame(Request[Blame], frozen=True):
    path: str

    async def answer(self, scope: OpenScope, caller: Caller) -> Blame:
        from agent_memory_fuse.history.blame import blame

        return await blame(_archive(scope, caller), self.path)


class PlanRestore(Request[tuple[Plan, bool]], frozen=True):
    """The reply also says whether `path` is a folder."""

    path: str
    point: Point
    dry_run: bool
    writes = True

    async def answer(self, scope: OpenScope, caller: Caller) -> tuple[Plan, bool]:
        from agent_memory_fuse.history.revert import planner

        if not self.dry_run:
            scope.memory.rules.check_writable()
        archive = _archive(scope, caller)
        which = await self.point.which(scope.store)
        plan, is_folder = await planner.plan_restore(archive, self.path, which)
        return _noting_copies(plan, scope), is_folder


class PlanUndo(Request[Plan], frozen=True):
    session: str
    dry_run: bool
    since: When | None = None
    writes = True

    async def answer(self, scope: OpenScope, caller: Caller) -> Plan:
        from agent_memory_fuse.history.revert import undo

        if not self.dry_run:
            scope.memory.rules.check_writable()
        since = await service_time(self.since, scope.store)
        plan = await undo.plan_undo(_archive(scope, caller), self.session, since)
        return _noting_copies(plan, scope)


Performed = tuple[list[tuple[Item | None, Failure | None]], int]


class Perform(Request[Performed], frozen=True):
    actions: list[RevertAction]
    writes = True

    async def answer(self, scope: OpenScope, caller: Caller) -> Performed:
        made, at_once = await apply.perform(self.actions, scope.store, scope.memory, scope.copies)
        return [
            (None, Failure.of(one)) if isinstance(one, Exception) else (one, None) for one in made
        ], at_once


class PlanRedaction(Request[Exposure], frozen=True):
    path: str
    version: str
    writes = True

    async def answer(self, scope: OpenScope, caller: Caller) -> Exposure:
        import trio

        from agent_memory_fuse.history import queries

        scope.memory.rules.check_writable()
        archive = _archive(scope, caller)
        exposure = await queries.exposure(archive, self.path, self.version)
        exposure.warnings.extend(
            f"the recovery copy {copy.id} of {copy.path} still holds these bytes"
            for copy in await trio.to_thread.run_sync(scope.recovery.copies)
            if exposure.version.sha256 is not None
            and exposure.version.sha256 in (copy.sha256, copy.has_base and copy.base_sha256)
        )
        return exposure


class FindSecret(Request[tuple[Findings, bytes]], frozen=True):
    """The reply also names the state folder of whoever answers."""

    secret: Secret
    dry_run: bool
    writes = True

    async def answer(self, scope: OpenScope, caller: Caller) -> tuple[Findings, bytes]:
        from agent_memory_fuse.history.secret_search import search

        if not self.dry_run:
            scope.memory.rules.check_writable()
        findings = await search(_archive(scope, caller), self.secret)
        return findings, bytes(scope.recovery.path.parent)


class Redact(Request[None], frozen=True):
    version: Version
    more_follow: bool = False
    writes = True

    async def answer(self, scope: OpenScope, caller: Caller) -> None:
        await scope.memory.apply(changes.Redact(self.version, self.more_follow))


def _noting_copies(plan: Plan, scope: OpenScope) -> Plan:
    deletes = any(action.kind is RevertKind.DELETE for action in plan.actions)
    if deletes and scope.store.dialect is not Dialect.CURRENT:
        plan.notes.append(apply.KEPT_IN_RECOVERY)
    return plan


def _archive(scope: OpenScope, caller: Caller) -> "Archive":
    from agent_memory_fuse.history.archive import Archive

    return Archive(scope.store, caller.progress)
