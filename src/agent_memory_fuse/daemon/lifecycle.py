"""A mount's life: connect, list, mount, serve, settle, unmount."""

import json
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial

import trio

# For their requests, which a mount answers only if they are loaded.
from agent_memory_fuse.app.ops import erase, history, recovery, search, stores  # noqa: F401
from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.app.reporting.failures import classify, describe, mount_error
from agent_memory_fuse.app.reporting.logs import announcements
from agent_memory_fuse.app.runtime.direct import open_store
from agent_memory_fuse.app.runtime.lifetime import Lifetime
from agent_memory_fuse.app.runtime.options import MountOptions
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.control import server as control_server
from agent_memory_fuse.daemon import handed_over, host, mountpoint, requests, supervisor  # noqa: F401
from agent_memory_fuse.daemon.context import Mount
from agent_memory_fuse.fs.amf.overlay import FilesystemWithAmf
from agent_memory_fuse.fuse.session import Session, mounted
from agent_memory_fuse.history.amf_files import HistoryFiles
from agent_memory_fuse.history.snapshot import open_snapshot
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.ages import service_time
from agent_memory_fuse.model.errors import ConfigError, StoreError, first_error

log = logging.getLogger(__name__)


def hold(options: MountOptions, path: str, create: bool, lifetime: Lifetime) -> int:
    """Returns the exit code, having logged the reason for a bad one."""
    logs.configure(options.log)
    daemon = _Daemon(options, path, lifetime)
    try:
        return trio.run(lifetime.taking_signals, partial(daemon.start_and_serve, create))
    except Exception as raised:
        return _report(first_error(raised), starting=not lifetime.has_begun)


class _Daemon:
    def __init__(self, options: MountOptions, path: str, lifetime: Lifetime) -> None:
        self._options = options
        self._path = path
        self._is_handed_over = handed_over.descriptor_of(path) is not None
        self._lifetime = lifetime

    async def start_and_serve(self, create_mountpoint: bool) -> int:
        host.require_proc()
        mountpoint.prepare(self._path, self._options, create=create_mountpoint)
        with self._lifetime.startup:
            async with _loaded(self._options) as mount:
                await trio.lowlevel.checkpoint_if_cancelled()
                self._lifetime.has_begun = True
                await self._serve(mount)
                unsaved = mount.shutdown.unsaved_files
                failed = max(unsaved, mount.fs.status().failed_saves)
                return self._lifetime.exit_code(failed_saves=failed) or int(unsaved > 0)
        log.info("stopped before mounting")
        return self._lifetime.exit_code()

    async def _serve(self, mount: Mount) -> None:
        async with control_server.serving(mount) as source, trio.open_nursery() as work:
            with self._attached(mount, source) as session:
                if self._is_handed_over and not await session.greet():
                    raise ConfigError(
                        f"another process has served {self._path} before; "
                        "the parent must open /dev/fuse and mount it anew"
                    )
                self._announce(mount)
                done = trio.Event()
                work.start_soon(self._run_lifetime, done)
                await self._serve_kernel(mount, session, done)
            self._conclude(mount)

    async def _run_lifetime(self, done: trio.Event) -> None:
        await self._lifetime.run()
        done.set()

    @contextmanager
    def _attached(self, mount: Mount, source: str) -> Iterator[Session]:
        # Again, since someone may have mounted here during the first listing.
        mountpoint.prepare(self._path, self._options, create=False)
        if mountpoint.holds_files(self._path):
            log.warning("%s holds files, which the mount hides while it lasts", self._path)
        allow_other = self._options.allow_other
        # fusermount3 refuses a symlink.
        place = self._path if self._is_handed_over else os.path.realpath(self._path)

        def is_still_there() -> bool:
            entry = mount_table.mount_at(self._path)
            return entry is not None and entry.source == source

        with ExitStack() as stack:
            try:
                session = stack.enter_context(
                    mounted(
                        mount.fs,
                        place,
                        source=source,
                        allow_other=allow_other,
                        rotate=mount.rotate,
                        is_still_there=is_still_there,
                    )
                )
            except ConfigError as error:
                # libfuse doesn't say why, and these can. They don't come first because they
                # don't know every way in which mounting can be allowed.
                host.check_device()
                host.check_privilege(allow_other=allow_other)
                host.check_apparmor(self._path)
                raise ConfigError(f"{error}. {host.WITHOUT_FUSE}") from None
            yield session

    def _announce(self, mount: Mount) -> None:
        status = mount.fs.status()
        announcements.info(
            "mounted %s: store=%s files=%d readOnly=%s",
            self._path,
            self._options.connection.store,
            status.files,
            json.dumps(status.read_only),
        )
        supervisor.notify("READY=1")

    async def _serve_kernel(self, mount: Mount, session: Session, done: trio.Event) -> None:
        """Until `done` or an unmount. Whatever happens, what was written is stored or rescued."""
        unmounted = False
        ending = trio.CancelScope()

        async def answer() -> None:
            nonlocal unmounted
            await session.serve()
            unmounted = True
            ending.cancel()
            self._lifetime.unmounted()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(answer)
                with ending:
                    await done.wait()
                mount.shutdown.begun.set()
                supervisor.notify("STOPPING=1")
                with trio.move_on_after(self._options.shutdown_timeout):
                    await mount.fs.settle(unmounted=unmounted)
                nursery.cancel_scope.cancel()
        finally:
            mount.shutdown.unsaved_files = mount.fs.rescue()

    def _conclude(self, mount: Mount) -> None:
        if unsaved := mount.shutdown.unsaved_files:
            log.error(
                "%d file(s) couldn't be stored; see `agent-memory-fuse recover list`", unsaved
            )
        # Not "unmounted PATH", in which a script that waits for "mounted PATH" would find it.
        log.info("the mount at %s has ended", self._path)
        mount.shutdown.finished.set()


def _report(error: BaseException, *, starting: bool) -> int:
    if isinstance(error, StoreError) and starting:
        mount_error(error).log(log, f"initial directory load failed: {error}")
    elif isinstance(error, ConfigError):  # about flags or this machine
        announcements.error("%s", error)
    elif isinstance(error, StoreError) or (starting and isinstance(error, OSError)):
        log.error("%s", error)
    elif starting:
        announcements.error("%s", describe(error))
    else:
        log.error("internal error: the mount failed", exc_info=error)
    return classify(error).exit_code


@asynccontextmanager
async def _loaded(options: MountOptions) -> AsyncIterator[Mount]:
    """Connected, and with the whole scope listed."""
    target, settings = options.connection, options.settings
    async with open_store(target, settings, options.state_dir, creates=True) as opened:
        scope = opened.scope(target.scope, target.session)
        if at := await service_time(options.at, scope.store):
            snapshot = await open_snapshot(scope.connection.store, at)
            scope = replace(scope, memory=Memory(snapshot, settings, scope.copies, opened.nursery))
        await scope.memory.load()
        past = HistoryFiles(scope.store, scope.memory, at) if options.history_files else None
        yield Mount(**vars(scope), at=at, fs=FilesystemWithAmf(scope.memory, past=past))
