"""The package's front door."""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import trio

from agent_memory_fuse.model.errors import ConfigError, first_error
from agent_memory_fuse.sync.passes import Pass
from agent_memory_fuse.sync.plan.sides import LocalFile
from agent_memory_fuse.sync.plan.steps import Report, Wishes
from agent_memory_fuse.sync.scan.folder import Folder
from agent_memory_fuse.sync.scan.ignore import Ignored
from agent_memory_fuse.sync.scan.local import scan
from agent_memory_fuse.sync.scan.remote import LastListing
from agent_memory_fuse.sync.state.marker import Binding, Target
from agent_memory_fuse.sync.work import Link, Work

# A file that has been changing for this long is sent as it is.
LONGEST_WAIT = 30.0
_BETWEEN_LOOKS = 0.25


class Syncer:
    """Each pass starts from the state on disk, so one that was cut short leaves nothing behind."""

    def __init__(self, link: Link, folder: Folder, target: Target, state_dir: Path) -> None:
        self._link = link
        self._folder = folder
        self._target = target
        self._state_dir = state_dir
        self._listing = LastListing(link.memory.remote)
        self._last_seen: Mapping[str, LocalFile] = {}
        self._changing_since: dict[str, float] = {}

    async def sync(self, wishes: Wishes) -> Report:
        """One pass. Raises ConfigError if the folder or the state can't be used."""
        try:
            self._folder.follow_path()
            with closing(Binding(self._folder, self._target, self._state_dir, wishes)) as binding:
                report = await Pass(Work(self._link, binding, self._listing, wishes)).run()
        except (OSError, sqlite3.Error, ExceptionGroup) as raised:
            error = first_error(raised)
            if isinstance(error, sqlite3.Error):
                raise ConfigError(f"can't use the state in {self._state_dir}: {error}") from None
            if isinstance(error, OSError):
                name = f"{os.fsdecode(error.filename)}: " if error.filename else ""
                message = f"can't sync {self._folder.path}: {name}{error.strerror}"
                raise ConfigError(message) from None
            raise
        self._last_seen = binding.state.stamps
        return report

    async def notice_reads(self) -> None:
        """Of the files that were pulled last, until it is cancelled."""
        while True:
            self._folder.readers.look()
            await trio.sleep(_BETWEEN_LOOKS)

    async def sync_what_is_still(self, wishes: Wishes, stillness: float) -> Report:
        """One pass, which sends only what hasn't changed during the next `stillness` seconds."""
        before, waiting = self._last_seen, dict[str, float]()
        with suppress(OSError):  # which the pass meets again, and reports
            folder, shared = self._folder, dict.fromkeys(before)
            found = await trio.to_thread.run_sync(scan, folder, Ignored(folder), before, shared)
            before = found.files
        await trio.sleep(stillness)
        now = trio.current_time()

        def is_ready(path: str, file: LocalFile | None) -> bool:
            earlier = before.get(path)
            if (earlier and earlier.sha256) == (file and file.sha256):
                return True
            since = self._changing_since.get(path, now)
            if now - since < LONGEST_WAIT:
                waiting[path] = since
            return path not in waiting

        report = await self.sync(replace(wishes, is_ready=is_ready, may_skip_listing=True))
        self._changing_since = waiting
        return report
