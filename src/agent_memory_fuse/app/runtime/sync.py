"""From the flags to a synced folder, and one pass over it."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_memory_fuse.app.runtime.direct import open_store
from agent_memory_fuse.app.runtime.options import (
    ConnectionOptions,
    LocalService,
    SyncOptions,
    own_places,
)
from agent_memory_fuse.client.http.endpoint import parse_endpoint
from agent_memory_fuse.client.store import HttpStore
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.memory.memory import Memory, open_memory
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.model.store import WritableStore
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery
from agent_memory_fuse.sync.plan.steps import OnProgress, Report
from agent_memory_fuse.sync.scan.folder import Folder
from agent_memory_fuse.sync.state.marker import Target, read_marker, synced_folder_above
from agent_memory_fuse.sync.syncer import Syncer
from agent_memory_fuse.sync.work import Link

# Contents go to the disk as they arrive, and none is wanted twice.
_CACHE_SIZE = 1024 * 1024


async def sync_once(options: SyncOptions, on_progress: OnProgress) -> Report:
    async with open_syncer(options) as syncer:
        return await syncer.sync(replace(options.wishes, on_progress=on_progress))


@asynccontextmanager
async def open_syncer(options: SyncOptions) -> AsyncIterator[Syncer]:
    """Holds the folder's lock, and keeps the credential fresh."""
    wanted, target = options.connection, target_of(options.connection)
    path = _checked_path(options, target)
    with ExitStack() as stack:
        if options.wishes.dry_run:  # which creates nothing: empty ones stand in for the missing
            service = wanted.service
            if isinstance(service, LocalService) and not os.path.exists(service.database):
                empty = Path(stack.enter_context(TemporaryDirectory()), "memory.db")
                wanted = replace(wanted, service=LocalService(empty))
            if not os.path.lexists(path):
                path = Path(stack.enter_context(TemporaryDirectory()))
        folder = stack.enter_context(closing(_locked_folder(path, options)))
        read_marker(folder, target)
        names = wanted.store, wanted.scope, wanted.session
        async with (
            open_store(wanted, options.settings, options.state_dir, creates=True) as opened,
            open_link(opened.connection.store, names, options.settings, options.state_dir) as link,
        ):
            yield Syncer(link, folder, target, options.state_dir)


@asynccontextmanager
async def open_link(
    store: WritableStore, names: tuple[str, Scope, str], settings: Settings, state_dir: Path
) -> AsyncIterator[Link]:
    """`names` are those of the store, the scope and the session that `store` is connected to."""
    name, scope, session = names
    settings = replace(settings, cache_size=_CACHE_SIZE)
    origin = Origin("", name, str(scope))  # no copy will name it: the folder keeps what fails
    recovery = ScopeRecovery(RecoveryFolder(state_dir), origin, session)

    def resume(session: str, age: float) -> AbstractAsyncContextManager[Memory]:
        assert isinstance(store, HttpStore)
        return open_memory(store.resumed(session, age), settings, recovery)

    async with open_memory(store, settings, recovery) as memory:
        yield Link(memory, session, resume)


def target_of(options: ConnectionOptions) -> Target:
    service, scope = options.service, str(options.scope)
    if isinstance(service, LocalService):
        database = os.fsencode(os.path.realpath(service.database)).decode(errors="backslashreplace")
        return Target(database, "", options.store, scope)
    endpoint = str(parse_endpoint(service.endpoint)).rstrip("/")
    return Target(endpoint, service.instance, options.store, scope)


def _checked_path(options: SyncOptions, target: Target) -> Path:
    _refuse_mount(options.folder)
    path = Path(os.path.realpath(options.folder))
    for flag, own in own_places(options.connection, options.state_dir):
        if Path(os.path.realpath(own.expanduser())).is_relative_to(path):
            raise ConfigError(f"{own} is inside {path}, and would be synced; move {flag} out")
    if above := synced_folder_above(path, target):
        raise ConfigError(f"{path} is in {above}, which is synced with this scope; sync that one")
    return path


def _locked_folder(path: Path, options: SyncOptions) -> Folder:
    try:
        if not os.path.lexists(path):
            path.mkdir(parents=True, exist_ok=True)
        return Folder(path, options.settings.max_file_size, options.settings_file)
    except OSError as error:
        raise ConfigError(f"can't use {path} as a folder: {error.strerror}") from None


def _refuse_mount(path: Path) -> None:
    try:
        mount, _ = mount_table.locate(str(path))
    except (ConfigError, OSError):  # it is in no mount
        return
    raise ConfigError(f"{path} is in the mount at {mount.mountpoint}; sync an ordinary folder")
