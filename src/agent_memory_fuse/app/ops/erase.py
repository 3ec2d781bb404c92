"""The service's side of `scope delete`. What needs trio is imported in the answers."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from agent_memory_fuse.app.ops.context import OpenScope
from agent_memory_fuse.control.protocol import Caller, Request
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.changes import EraseRange
from agent_memory_fuse.model.errors import ConfigError, Reason, Refusal, StoreError
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.model.scope import Scope, ScopeRange

_PATIENCE = 120  # seconds for a ranged delete to end, after which files go one by one


class Survey(msgspec.Struct, frozen=True):
    files: list[tuple[Scope, int]]  # each scope in the range, and how many it has
    takes_ranges: bool  # the service can list them, and so may be able to delete them
    is_local: bool  # with `--local`, or through `serve`
    origin: Origin  # this and `state_dir` are of whoever answers
    state_dir: bytes
    lookalikes: list[Scope] = []  # if it found none: those that differ only in spelling


class SurveyScopes(Request[Survey], frozen=True):
    scopes: ScopeRange
    dry_run: bool
    writes = True

    async def answer(self, via: OpenScope, caller: Caller) -> Survey:
        from agent_memory_fuse.history.archive import Archive

        if not self.dry_run:
            via.memory.check(EraseRange(self.scopes))
        has_files = await self._has_files(via)
        is_local = via.connection.channel.erases_any_scope
        found, takes_ranges = await self._find(via, caller)
        files = []

        async def count(scope: Scope) -> None:
            archive = Archive(via.connection.store.of_scope(scope), caller.progress)
            if not is_local and (await archive.store.list_page(paths.ROOT, limit=1)).read_only:
                raise ConfigError("the service generates this store's files, and can't erase them")
            items = await archive.live_items() if has_files else []
            if items or scope in found or (has_files and await archive.has_versions()):
                files.append((scope, len(items)))
            await caller.progress("counting the files of scopes", len(files), len(found))

        await for_each(list(found or filter(None, [self.scopes.only])), count)
        files.sort(key=lambda entry: str(entry[0]))
        alike = [] if files else sorted(await _listed(via, self.scopes.resembles), key=str)
        state_dir = bytes(via.recovery.path.parent)
        return Survey(files, takes_ranges, is_local, via.origin, state_dir, alike)

    async def _has_files(self, via: OpenScope) -> bool:
        """It proves the store and the credential. Only our own service erases a store with none."""
        try:
            await via.store.list_page(paths.ROOT, limit=1)
        except StoreError as error:
            if error.http_status == 400:
                await _listed(via, self.scopes.holds)  # A refusal doesn't say whose service it is.
                if via.connection.channel.erases_any_scope:
                    return False
            raise
        return True

    async def _find(self, via: OpenScope, caller: Caller) -> tuple[set[Scope], bool]:
        """Either listing may be missing from a deployment, or from what the credential allows."""
        if self.scopes.only:
            return await _listed(via, self.scopes.holds), False
        stores, store = via.connection.stores, via.target.store
        try:
            on_page = partial(caller.progress, "listing files and versions")
            found = await stores.scopes_in_use(store, self.scopes, on_page)
        except StoreError as error:
            if error.retryable:
                raise
            return set(filter(self.scopes.holds, await stores.scopes(store))), False
        return set(filter(self.scopes.holds, found)) | await _listed(via, self.scopes.holds), True


class EraseScopes(Request[list[str]], frozen=True):
    """The reply names what is left."""

    scopes: ScopeRange
    survey: Survey
    writes = True

    async def answer(self, via: OpenScope, caller: Caller) -> list[str]:
        left: list[str] = []
        await caller.progress("erasing")
        if self.survey.is_local:  # Our own service takes any range, and ends at once.
            await via.memory.apply(EraseRange(self.scopes))
        elif not (self.survey.takes_ranges and await self._erase_range(via, caller)):
            for scope, _ in self.survey.files:
                left += (f"{scope}: {what}" for what in await _one_by_one(via, scope, caller))
            if not (self.survey.takes_ranges or self.scopes.only):
                left.append("any scope that the service's list of scopes doesn't show yet")
        names = sorted(map(str, await _listed(via, self.scopes.holds)))
        return left + [f"{name}: its name, which the service still lists" for name in names]

    async def _erase_range(self, via: OpenScope, caller: Caller) -> bool:
        import trio

        try:
            await via.memory.apply(EraseRange(self.scopes))
        except StoreError as error:
            # What a deployment without ranged deletes answers is unknown.
            if isinstance(error, Refusal) or error.reason in (
                Reason.THROTTLED,
                Reason.READ_ONLY_STORE,
            ):
                raise
            return False
        stores = via.connection.stores
        for waited in range(_PATIENCE):
            await caller.progress("waiting for the service, seconds:", waited)
            if not await stores.scopes_in_use(via.target.store, self.scopes, first=True):
                return True
            await trio.sleep(1)
        return False


async def _one_by_one(via: OpenScope, scope: Scope, caller: Caller) -> list[str]:
    from agent_memory_fuse.history.archive import LEGACY_LIMIT, Archive
    from agent_memory_fuse.history.erase import erase_scope
    from agent_memory_fuse.memory.memory import open_memory

    store = via.connection.store.of_scope(scope)
    archive = Archive(store, caller.progress)
    try:
        async with open_memory(store, via.memory.settings, via.copies) as memory:
            left = await erase_scope(archive, memory)
    except StoreError as error:
        if error.retryable:
            raise
        return [f"files or history: {error.message}"]
    if LEGACY_LIMIT in archive.notes:
        left.append("the history of any file deleted earlier, which the legacy dialect can't list")
    return left


async def _listed(via: OpenScope, is_wanted: Callable[[Scope], bool]) -> set[Scope]:
    with suppress(StoreError):
        return set(filter(is_wanted, await via.connection.stores.scopes(via.target.store)))
    return set()
