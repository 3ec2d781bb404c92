"""What the parts of one pass share: the way to both sides, and what it knows of them."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

import trio

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.merge.similarity import Features, features
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.sync.outcomes import Outcomes
from agent_memory_fuse.sync.plan.sides import Record, Sides, lies_in
from agent_memory_fuse.sync.plan.steps import Outdated, Report, Wishes
from agent_memory_fuse.sync.scan.folder import MARKER
from agent_memory_fuse.sync.scan.ignore import Ignored
from agent_memory_fuse.sync.scan.local import scan
from agent_memory_fuse.sync.scan.remote import LastListing, list_scope
from agent_memory_fuse.sync.state.intents import Intent
from agent_memory_fuse.sync.state.marker import Binding

_WAIT_PER_WRITE = 0.001  # for others to join a commit


@dataclass(frozen=True, slots=True)
class Link:
    """The way to the scope."""

    memory: Memory
    session: str
    # The scope as seen by a session that has been writing for so many seconds.
    resume: Callable[[str, float], AbstractAsyncContextManager[Memory]]


class Work:
    def __init__(self, link: Link, binding: Binding, listing: LastListing, wishes: Wishes) -> None:
        self.link, self.memory, self.last_listing = link, link.memory, listing
        self.binding, self.folder, self.state = binding, binding.folder, binding.state
        self.wishes = wishes
        self.sides = Sides(self.state.records, self._features, binding.is_first)
        self.report = Report(first_sync=binding.is_first)
        self.outcomes = Outcomes(self.report, wishes.on_progress)
        self.ignored = Ignored(self.folder)
        self.is_changing = False
        self._known_features: dict[str, Features] = {}
        self._next_commit = trio.Event()

    async def list_scope(self) -> None:
        self.sides.remote = await list_scope(self.memory, self.wishes.on_progress)
        self.sides.ignored_remote = {}
        self.last_listing.keep(self.sides.remote)

    async def scan_folder(self) -> None:
        """Its lists also say which of the scope's files count."""
        self.ignored = ignored = Ignored(self.folder)
        sides, listed = self.sides, self.sides.listed
        shared = {path: item.sha256 for path, item in listed.items()}
        known = self.state.stamps, shared | dict.fromkeys(sides.records)
        local = await trio.to_thread.run_sync(scan, self.folder, ignored, *known)
        self.binding.require_intact()
        if self.binding.is_stray and local.files and not (listed or self.is_changing):
            raise ConfigError(
                "the scope is empty, though this folder or its original was synced with it; "
                f"delete {self.folder.path}{MARKER} to upload the files, or delete the files"
            )
        sides.local, sides.remote, sides.ignored_remote = local, {}, {}
        for path, item in listed.items():
            if ignored.is_named(path) or lies_in(path, local.left_out):
                sides.ignored_remote[path] = item
            elif reason := ignored.why_withheld(path, is_folder=False, is_new=False):
                sides.ignored_remote[path], local.left_out[path] = item, reason
            else:
                sides.remote[path] = item
        if not self.wishes.dry_run:
            self.state.set_stamps(local.files)
            self.state.commit()

    async def confirm(self, path: str, *, any_text: bool = False) -> Fetched | None:
        """The live item at `path`. Raises Outdated unless it is what was listed."""
        listed, live = self.sides.remote.get(path), await self.memory.fresh.current(path)
        if live:
            self.sides.remote[path] = live.item
        if listed and not (live and live.item.id == listed.id):
            raise Outdated(list_again=True)
        if live and not (listed and (any_text or listed.sha256 == live.item.sha256)):
            raise Outdated
        return live

    def is_ready(self, path: str) -> bool:
        return self.wishes.is_ready(path, self.sides.local.files.get(path))

    def begin_changing(self) -> None:
        self.last_listing.forget()
        if not self.is_changing:
            self.binding.renew()
            self.is_changing = True

    def amend_record(self, path: str, record: Record) -> None:
        """While planning, which a dry run does too."""
        if self.wishes.dry_run:
            self.sides.records[path] = record
        else:
            self.begin_changing()
            self.state.set_record(path, record)

    async def announce(self, intent: Intent) -> None:
        """On the disk before it is sent. The first to wake commits for all who wait."""
        self.state.begin(intent)
        committed = self._next_commit
        with trio.move_on_after(_WAIT_PER_WRITE * self.memory.writes_at_once()):
            await committed.wait()
        if not committed.is_set():
            self.state.commit()
            committed.set()
            self._next_commit = trio.Event()

    def _features(self, digest: str, path: str) -> Features | None:
        if digest not in self._known_features:
            text, file = self.state.text(digest), self.sides.local.files.get(path)
            if text is None and file and file.is_text and file.sha256 == digest:
                with suppress(OSError):
                    text = self.folder.read(path).content
            if text is not None:
                self._known_features[digest] = features(text[: self.memory.settings.max_file_size])
        return self._known_features.get(digest)
