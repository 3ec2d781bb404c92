"""A sync that keeps going: until a signal, or while the command of `run --sync` runs."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

import trio
from msgspec.structs import astuple

from agent_memory_fuse.app.ops.context import OnProgress
from agent_memory_fuse.app.reporting.failures import classify, describe, mount_error
from agent_memory_fuse.app.reporting.logs import announcements
from agent_memory_fuse.app.runtime.lifetime import Lifetime
from agent_memory_fuse.app.runtime.options import SyncOptions
from agent_memory_fuse.app.runtime.sync import open_syncer
from agent_memory_fuse.control.protocol import Progress
from agent_memory_fuse.model.errors import ConfigError, StoreError, first_error
from agent_memory_fuse.sync.plan.steps import Action, Problem, Report
from agent_memory_fuse.sync.syncer import Syncer

log = logging.getLogger(__name__)

ShowingProgress = Callable[[], AbstractContextManager[OnProgress]]

# How long a file must stay as it is before it is sent, unless the interval is shorter.
STILLNESS = 2.0
_PAUSE_BETWEEN_LAST_TRIES = 0.5


class SyncWatch:
    def __init__(self, options: SyncOptions, lifetime: Lifetime, *, for_command: bool) -> None:
        """`for_command`: the lifetime needs the scope's files, so it can't begin in an outage."""
        self._options = options
        self._lifetime = lifetime
        self._for_command = for_command
        self._wishes = replace(
            options.wishes, on_progress=self._note_progress, on_changes=self._log_changes
        )
        self._stillness = min(STILLNESS, options.interval)
        self._last_passes: trio.CancelScope | None = None
        self._known_problems: set[Problem] = set()
        self._known_left_out: set[str] = set()
        self._complaint: str | None = None
        self._conflicts = 0

    async def run(self, showing_progress: ShowingProgress) -> int:
        """Returns the exit code, having logged the reason for a bad one."""
        try:
            return await self._lifetime.taking_signals(
                partial(self._start_and_watch, showing_progress)
            )
        except Exception as raised:
            error = first_error(raised)
            if isinstance(error, StoreError):
                mount_error(error).log(log, f"the first sync failed: {error}")
            else:
                log.error("the sync stopped: %s", describe(error))
            return classify(error).exit_code

    async def watch(self, syncer: Syncer) -> bool:
        """Sync while the lifetime lasts, and once more. Returns whether nothing is left."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._sync_forever, syncer)
            nursery.start_soon(syncer.notice_reads)
            await self._lifetime.run()
            nursery.cancel_scope.cancel()
        return await self._send_what_is_left(syncer)

    async def _start_and_watch(self, showing_progress: ShowingProgress) -> int:
        with self._lifetime.startup:
            async with open_syncer(self._options) as syncer:
                # With no command to hold back, a signal from now on still sends what is left.
                self._lifetime.has_begun = not self._for_command
                await self._first_pass(syncer, showing_progress)
                await trio.lowlevel.checkpoint_if_cancelled()
                self._lifetime.has_begun = True
                announcements.info("watching %s", self._options.folder)
                is_complete = await self.watch(syncer)
            is_clean = is_complete and not (self._for_command and self._conflicts)
            return self._lifetime.exit_code() or int(not is_clean)
        log.info("stopped before the first sync was done")
        return self._lifetime.exit_code()

    async def _first_pass(self, syncer: Syncer, showing_progress: ShowingProgress) -> None:
        def end_line_and_log(report: Report) -> None:
            line.close()
            self._log_changes(report)

        with ExitStack() as line:
            show = line.enter_context(showing_progress())
            wishes = replace(
                self._wishes,
                on_progress=lambda *now: show(Progress(*now)),
                on_changes=end_line_and_log,
            )
            if self._for_command:  # which is not writing yet, and shouldn't have to wait
                report = await syncer.sync(wishes)
            else:
                report = await syncer.sync_what_is_still(wishes, self._stillness)
        if report.failure and (self._for_command or not report.failure.retryable):
            raise report.failure
        self._log(report)

    async def _sync_forever(self, syncer: Syncer) -> None:
        stillness = self._stillness
        while True:
            await trio.sleep(self._options.interval - stillness)
            try:
                self._log(await syncer.sync_what_is_still(self._wishes, stillness))
            except ConfigError as error:
                self._complain(error)
                await trio.sleep(stillness)

    async def _send_what_is_left(self, syncer: Syncer) -> bool:
        """The time-out starts anew with each step, since this disk may be the only copy."""
        self._known_problems, self._complaint = set(), None
        report = None
        with trio.move_on_after(self._options.shutdown_timeout) as self._last_passes:
            try:
                while True:
                    report = await syncer.sync(self._wishes)
                    self._log(report)
                    if not (report.failure and report.failure.retryable):
                        break
                    await trio.sleep(_PAUSE_BETWEEN_LAST_TRIES)
            except ConfigError as error:
                self._complain(error)
                report = None
        if report and not (report.failure or report.problems):
            return True
        folder = self._options.folder
        log.error("%s is not fully synced; `agent-memory-fuse sync` does the rest", folder)
        return False

    def _note_progress(self, label: str, done: int, total: int | None) -> None:
        # Listing counts only in the first try, or a write that always fails would never end.
        if self._last_passes and (total or self._complaint is None):
            self._last_passes.relative_deadline = self._options.shutdown_timeout

    def _log_changes(self, report: Report) -> None:
        self._conflicts += len(report.conflicts)
        for step in report.changes:
            if step.action is Action.CONFLICT:
                log.warning("conflict in %r: the local text is in %r", step.path, step.to)
            elif step.to:
                log.info("%s %r to %r", step.action, step.path, step.to)
            else:
                level = logging.DEBUG if report.first_sync else logging.INFO
                log.log(level, "%s %r", step.action, step.path)
        for path, note in report.notes():
            log.warning("%r: %s", path, note)

    def _log(self, report: Report) -> None:
        """Each problem once, for as long as it lasts."""
        if report.first_sync and report.scope_is_empty and not report.failure:
            log.info("the scope is empty")
        for line in report.left_out_in_brief(besides=self._known_left_out):
            log.info("left out: %r (%s)", *line)
        self._known_left_out.update(report.left_out)
        for problem in report.problems:
            if problem not in self._known_problems:
                log.warning("%r is not synced (%s): %s", *astuple(problem))
        if report.failure:
            self._known_problems.update(report.problems)
            self._complain(report.failure)
            return
        self._known_problems = set(report.problems)
        if self._complaint:
            log.info("syncing works again")
        self._complaint = None

    def _complain(self, error: StoreError | ConfigError) -> None:
        complaint = error.reason if isinstance(error, StoreError) else str(error)
        if complaint != self._complaint:
            log.warning("can't sync for now: %s", error)
        self._complaint = complaint
