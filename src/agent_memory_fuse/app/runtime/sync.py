"""From the flags to a synced folder, and one pass over it."""

import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import trio

from agent_memory_fuse.app.runtime.connection import connect_with, keyring_for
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
from agent_memory_fuse.sync.apply.outcomes import OnProgress
from agent_memory_fuse.sync.apply.push import Link
from agent_memory_fuse.sync.passes import Wishes
from agent_memory_fuse.sync.plan.steps import Report
from agent_memory_fuse.sync.scan.folder import Folder
from agent_memory_fuse.sync.state.marker import Target, read_marker, synced_folder_above
from agent_memory_fuse.sync.syncer import Syncer

# Contents go to the disk as they arrive, and none is wanted twice.
_CACHE_SIZE = 1024 * 1024


async def sync_once(
    options: SyncOptions, settings_file: Path | None, on_progress: OnProgress
) -> Report:
    async with open_syncer(options, settings_file) as syncer:
        return await syncer.sync(wishes_of(options, on_progress))


def wishes_of(options: SyncOptions, on_progress: OnProgress) -> Wishes:
    return Wishes(
        direction=options.direction,
        allow_deletes=options.allow_deletes,
        dry_run=options.dry_run,
        on_progress=on_progress,
    )


@asynccontextmanager
async def open_syncer(options: SyncOptions, settings_file: Path | None) -> AsyncIterator[Syncer]:
    """Holds the folder's lock, and keeps the credential fresh."""
    target = target_of(options.connection)
    with (
        _locked_folder(options, target, settings_file) as folder,
        _connection_for(options) as wanted,
    ):
        read_marker(folder, target)
        keyring = await keyring_for(wanted)
        async with (
            connect_with(wanted, keyring, options.settings) as connection,
            open_link(
                connection.store,
                (wanted.store, wanted.scope, wanted.session),
                options.settings,
                options.state_dir,
            ) as link,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(keyring.keep_fresh)
            yield Syncer(link, folder, target, options.state_dir)
            nursery.cancel_scope.cancel()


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


@contextmanager
def _connection_for(options: SyncOptions) -> Iterator[ConnectionOptions]:
    """A dry run creates no database: an empty one stands in for one that is missing."""
    service = options.connection.service
    if (
        options.dry_run
        and isinstance(service, LocalService)
        and not os.path.exists(service.database)
    ):
        with tempfile.TemporaryDirectory() as empty:
            yield replace(options.connection, service=LocalService(Path(empty, "memory.db")))
    else:
        yield options.connection


@contextmanager
def _locked_folder(
    options: SyncOptions, target: Target, settings_file: Path | None
) -> Iterator[Folder]:
    _refuse_mount(options.folder)
    path, limit = Path(os.path.realpath(options.folder)), options.settings.max_file_size
    _refuse_own_files(path, options)
    if above := synced_folder_above(path, target):
        raise ConfigError(f"{path} is in {above}, which is synced with this scope; sync that one")
    if options.dry_run and not os.path.lexists(path):
        with tempfile.TemporaryDirectory() as empty, closing(Folder(Path(empty), limit)) as folder:
            yield folder
        return
    try:
        if not os.path.lexists(path):
            path.mkdir(parents=True, exist_ok=True)
        folder = Folder(path, limit, settings_file)
    except OSError as error:
        raise ConfigError(f"can't use {path} as a folder: {error.strerror}") from None
    with closing(folder):
        yield folder


def _refuse_mount(path: Path) -> None:
    try:
        mount, _ = mount_table.locate(str(path))
    except (ConfigError, OSError):  # it is in no mount
        return
    raise ConfigError(f"{path} is in the mount at {mount.mountpoint}; sync an ordinary folder")


def _refuse_own_files(folder: Path, options: SyncOptions) -> None:
    for flag, path in own_places(options.connection, options.state_dir):
        if Path(os.path.realpath(path.expanduser())).is_relative_to(folder):
            raise ConfigError(f"{path} is inside {folder}, and would be synced; move {flag} out")
