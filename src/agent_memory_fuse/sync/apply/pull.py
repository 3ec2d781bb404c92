"""Changes to the folder, which programs use meanwhile.

A new text is written to the staging folder and then swapped with the file. The file that it
displaces stays there until `conclude`, which keeps it if a write has slipped in. `conclude` tells
from the staging folder alone what has happened, so it does the same after a kill.
"""

import errno
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress

import trio

from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.sync.apply.displaced import keep_as_copy, set_aside
from agent_memory_fuse.sync.plan.conflicts import original_of
from agent_memory_fuse.sync.plan.sides import Record, Sides
from agent_memory_fuse.sync.plan.steps import Action, Outdated, Step
from agent_memory_fuse.sync.scan.folder import STAGING, Folder
from agent_memory_fuse.sync.scan.ignore import is_ignore_file, keep_list
from agent_memory_fuse.sync.state.database import EMPTY, State
from agent_memory_fuse.sync.state.intents import Rename, Swap

# Told of each step, with what kept it from being carried out, if anything did.
Outcome = Callable[[Step, Exception | None], None]
# Of the texts that a file has held since its last edit, besides the first.
_LATEST_KEPT = 3


class Puller:
    def __init__(self, folder: Folder, state: State, sides: Sides, outcome: Outcome) -> None:
        self._folder = folder
        self._state = state
        self._sides = sides
        self._outcome = outcome

    async def receive(self, versions: Mapping[str, Fetched | None]) -> None:
        """Make the files hold these versions. None deletes one."""
        swaps: list[Swap] = []
        for path, version in versions.items():
            old = self._sides.local.files.get(path)
            new = Record.of(version.item, self._earlier(path)) if version else None
            swaps.append(Swap(path, secrets.token_hex(8), old.sha256 if old else None, new))
        failures = await trio.to_thread.run_sync(self._stage, swaps, versions)
        for swap in swaps:
            if swap.path not in failures:
                self._state.begin(swap)
                if version := versions[swap.path]:
                    self._state.keep_text(version.content)
        self._folder.flush()
        self._state.commit()
        for swap in swaps:
            step = Step(Action.PULL if swap.new else Action.DELETE_LOCAL, swap.path)
            try:
                if swap.path in failures:
                    raise failures[swap.path]
                version = versions[swap.path]
                self._keep_list(swap.path, version.content if version else b"")
                self._swap(swap)
            except (OSError, Outdated) as error:
                self._outcome(step, error)
            else:
                self._outcome(step, None)

    def rename(self, steps: list[Step]) -> None:
        intents = [Rename(step.path, step.to, None) for step in steps if step.to]
        for intent in intents:
            self._state.begin(intent)
        self._state.commit()
        for step, intent in zip(steps, intents, strict=True):
            try:
                self._keep_list(intent.path, b"")
                if is_ignore_file(intent.to):
                    self._keep_list(intent.to, self._folder.read(intent.path).content)
                self._folder.move(intent.path, intent.to)
            except OSError as error:
                self._state.end(intent)
                self._outcome(step, error)
            else:
                self._outcome(step, None)

    def conclude(self) -> None:
        """Record what became of each change to the folder, and clear the staging folder."""
        emptied, is_staging_intact = [], self._folder.has(STAGING)
        for intent in list(self._state.intents.values()):
            if isinstance(intent, Rename) and intent.item_id is None:
                if self._folder.has(intent.to):
                    self._state.move_record(intent.path, intent.to)
                    emptied.append(intent.path)
                self._state.end(intent)
            elif isinstance(intent, Swap):
                if is_staging_intact and self._has_happened(intent):
                    self._keep_slipped_write(intent)
                    self._state.set_record(intent.path, intent.new)
                    emptied += [] if intent.new else [intent.path]
                self._state.end(intent)
        self._folder.flush()
        self._state.commit()
        self._folder.remove_staging()
        for path in emptied:
            self._folder.remove_empty_folders_above(path)

    def _earlier(self, path: str) -> tuple[str, ...]:
        """The texts on which its next edit may build, if the writer doesn't see this pull."""
        if (file := self._sides.local.files.get(path)) is None:
            return () if self._sides.is_first else (EMPTY,)
        record = self._sides.records.get(path)
        first, *rest = *(record.earlier if record else ()), file.sha256
        return first, *rest[-_LATEST_KEPT:]

    def _keep_list(self, path: str, new: bytes) -> None:
        """A folder that holds nothing yet has ignored nothing."""
        local = self._sides.local
        if is_ignore_file(path) and (local.files or local.left_out or local.folders):
            keep_list(self._folder, path, new)

    def _stage(
        self, swaps: list[Swap], versions: Mapping[str, Fetched | None]
    ) -> dict[str, OSError]:
        failures, files = {}, self._sides.local.files
        for swap in swaps:
            if version := versions[swap.path]:
                like = swap.path if swap.old_sha256 else original_of(swap.path, files)
                mtime_ns = version.item.updated_ns
                try:
                    self._folder.create(
                        _staged(swap), version.content, like=like, mtime_ns=mtime_ns
                    )
                except OSError as error:
                    failures[swap.path] = error
        return failures

    def _swap(self, swap: Swap) -> None:
        if swap.new and swap.new.earlier:
            self._folder.notice_reads(_staged(swap), swap.path)
        if swap.old_sha256 is None:
            self._folder.move(_staged(swap), swap.path)
            return
        # Its writer would go on writing to the file that we displace.
        if self._folder.is_being_written(swap.path):
            raise OSError(errno.EBUSY, "a program has it open for writing")
        if self._folder.read(swap.path).file.sha256 != swap.old_sha256:
            raise Outdated
        if swap.new:
            self._folder.replace_and_keep(_staged(swap), swap.path, _spare(swap))
        else:
            self._folder.move(swap.path, _spare(swap))

    def _has_happened(self, swap: Swap) -> bool:
        if swap.new is None:
            return self._digest(_spare(swap)) is not None
        return self._digest(_staged(swap)) != swap.new.sha256

    def _keep_slipped_write(self, swap: Swap) -> None:
        for displaced in (_staged(swap), _spare(swap)):
            if (digest := self._digest(displaced)) is None:
                continue
            is_written = digest != swap.old_sha256 or self._folder.is_being_written(displaced)
            if is_written is None:
                return set_aside(self._folder, displaced, swap.path, digest)
            if not is_written:
                continue
            if swap.new is None:  # the change wins over the delete
                with suppress(FileExistsError):
                    return self._folder.move(displaced, swap.path)
            return self._outcome(keep_as_copy(self._folder, displaced, swap.path, digest), None)
        return None

    def _digest(self, path: str) -> str | None:
        """None if nothing is there, and no file's hash if what is there can't be read."""
        try:
            return self._folder.read(path).file.sha256
        except FileNotFoundError:
            return None
        except OSError:
            return "0" * 64


def _staged(swap: Swap) -> str:
    return f"{STAGING}/{swap.name}"


def _spare(swap: Swap) -> str:
    return f"{STAGING}/{swap.name}.old"
