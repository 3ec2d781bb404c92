"""A mount's life: connect, list, mount, serve, settle, unmount."""

import json
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager

import trio

from agent_memory_fuse.core.filesystem import open_filesystem
from agent_memory_fuse.core.recovery import RecoveryFolder, ScopeRecovery
from agent_memory_fuse.daemon import (
    control_server,
    handlers,
    history_handlers,
    host,
    mount_table,
    mountpoint,
    supervisor,
)
from agent_memory_fuse.daemon.connection import connect_with, keyring_for
from agent_memory_fuse.daemon.context import Mount
from agent_memory_fuse.daemon.failures import advice, classify, describe, first_error
from agent_memory_fuse.daemon.logs import announcements
from agent_memory_fuse.daemon.options import MountOptions
from agent_memory_fuse.daemon.workloads import Workload
from agent_memory_fuse.fuse.session import Session, mounted
from agent_memory_fuse.history.seen_ids import SeenIdsStore
from agent_memory_fuse.model.errors import ConfigError, StoreError
from agent_memory_fuse.model.log_events import FailureEvent, Nameless
from agent_memory_fuse.model.store import Store

log = logging.getLogger(__name__)

_HANDLERS = control_server.Handlers(handlers.HANDLERS, history_handlers.HANDLERS)


class Daemon:
    def __init__(self, options: MountOptions, path: str, workload: Workload) -> None:
        self._options = options
        self._path = path
        self._workload = workload
        self._starting = True
        self._startup = trio.CancelScope()
        self._interrupted_by: int | None = None

    async def run(self, *, create_mountpoint: bool) -> int:
        """Returns the exit code, having logged the reason for a bad one."""
        try:
            with trio.open_signal_receiver(*self._workload.signals) as signals:
                mountpoint.prepare(self._path, self._options, create=create_mountpoint)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._relay, signals)
                    code = await self._start_and_serve()
                    nursery.cancel_scope.cancel()
        except Exception as raised:
            return self._report(first_error(raised))
        return code

    async def _relay(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if self._starting:
                self._interrupted_by = number
                self._startup.cancel()
            else:
                self._workload.receive(number)

    async def _start_and_serve(self) -> int:
        with self._startup:
            async with _loaded(self._options) as mount:
                await trio.lowlevel.checkpoint_if_cancelled()
                self._starting = False
                await self._serve(mount)
                unsaved = mount.shutdown.unsaved_files
                failed = max(unsaved, mount.fs.status().failed_saves)
                return self._workload.exit_code(failed_saves=failed) or int(unsaved > 0)
        log.info("stopped before mounting")
        return self._workload.exit_code(interrupted_by=self._interrupted_by)

    async def _serve(self, mount: Mount) -> None:
        with control_server.listening() as control:
            async with trio.open_nursery() as helpers:
                helpers.start_soon(mount.keyring.keep_fresh)
                helpers.start_soon(control.serve, _HANDLERS, mount)
                async with trio.open_nursery() as work:
                    with self._attached(mount, control.source) as session:
                        done = trio.Event()
                        work.start_soon(self._run_workload, done)
                        await self._serve_kernel(mount, session, done)
                    self._conclude(mount)
                await control.let_calls_finish()
                helpers.cancel_scope.cancel()

    async def _run_workload(self, done: trio.Event) -> None:
        await self._workload.run()
        done.set()

    @contextmanager
    def _attached(self, mount: Mount, source: str) -> Iterator[Session]:
        # Again, since someone may have mounted here during the first listing.
        mountpoint.prepare(self._path, self._options, create=False)
        allow_other = self._options.allow_other

        def is_still_there() -> bool:
            entry = mount_table.mount_at(self._path)
            return entry is not None and entry.source == source

        with ExitStack() as stack:
            try:
                session = stack.enter_context(
                    mounted(
                        mount.fs,
                        self._path,
                        source=source,
                        allow_other=allow_other,
                        rotate=mount.rotate,
                        is_still_there=is_still_there,
                    )
                )
            except ConfigError:
                # libfuse doesn't say why, and these can. They don't come first because they
                # don't know every way in which mounting can be allowed.
                host.check_device()
                host.check_privilege(allow_other=allow_other)
                raise
            self._announce(mount)
            yield session

    def _announce(self, mount: Mount) -> None:
        status = mount.fs.status()
        announcements.info(
            "mounted %s: store=%s files=%d readOnly=%s",
            Nameless(self._path),
            Nameless(self._options.connection.store),
            status.files,
            Nameless(json.dumps(status.read_only)),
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
            self._workload.unmounted()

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
        log.info("the mount at %s has ended", Nameless(self._path))
        mount.shutdown.finished.set()

    def _report(self, error: BaseException) -> int:
        code = classify(error).exit_code
        if isinstance(error, StoreError) and self._starting:
            details = {"exit_code": code, "advice": Nameless(advice(error))}
            event = FailureEvent("mount_error", "list", error, details)
            event.log(log, f"initial directory load failed: {error}")
        elif isinstance(error, ConfigError):  # about flags or this machine
            log.error("%s", Nameless(error))
        elif isinstance(error, StoreError) or (self._starting and isinstance(error, OSError)):
            log.error("%s", error)
        elif self._starting:
            log.error("%s", Nameless(describe(error)))
        else:
            log.error("internal error: the mount failed", exc_info=error)
        return code


@asynccontextmanager
async def _loaded(options: MountOptions) -> AsyncIterator[Mount]:
    """Connected, and with the whole scope listed."""
    target = options.connection
    keyring = await keyring_for(target)
    folder = RecoveryFolder(options.state_dir)
    recovery = ScopeRecovery(folder, target.store, str(target.scope))
    async with connect_with(target, keyring, options.settings) as connection:
        store: Store = SeenIdsStore(connection.store)
        if options.at:
            from agent_memory_fuse.history.snapshot import open_snapshot

            store = await open_snapshot(store, options.at)
        async with open_filesystem(store, options.settings, recovery) as fs:
            await fs.load()
            yield Mount(options, keyring, connection, store, fs, folder)
