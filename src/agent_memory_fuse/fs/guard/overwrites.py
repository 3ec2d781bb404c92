"""Whether a process may replace or delete a file. Refusals come here, since close is too late."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.guard.reads import COPIERS, ReadGuard, Seen
from agent_memory_fuse.fs.tree.drafts import Dirty, Draft
from agent_memory_fuse.fs.tree.files import File
from agent_memory_fuse.fs.tree.states import FileState
from agent_memory_fuse.fs.tree.tree import Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.changes import UNKNOWN_TEXT, Base
from agent_memory_fuse.model.items import sha256


@dataclass(frozen=True, slots=True)
class Overwrites:
    memory: Memory
    tree: Tree
    guard: ReadGuard

    def base_for(self, path: str, present: Base, process: Process) -> tuple[Base, Process | None]:
        """What its new text replaces, and by whose read. Raises ESTALE unless a merge may follow.

        A process that hasn't read the file itself is likely a shell, which ignores close.
        """
        if (seen := self.guard.seen_by(path, process)) is None:
            return present, None
        if present.sha256 in (None, seen.sha256) and not self._is_being_rewritten(
            path, process, seen
        ):
            return present, seen.holder
        has_read = seen.is_own and seen.holder is process and seen.sha256 != UNKNOWN_TEXT.sha256
        if has_read and self.memory.rebaser.merges(path):
            return self.guard.base_of(seen), seen.holder
        raise self.guard.refuse(path, process)

    def base_by_name(self, path: str, process: Process, *, deletes: bool = False) -> Base | None:
        """For a rename onto `path` or an unlink, where the gate does the comparing."""
        seen = self.guard.seen_by(path, process)
        # Scripts wait for a file to appear, and then remove it.
        only_removes = deletes and process.name not in COPIERS
        if seen is None or (only_removes and seen.misses and not seen.was_refused):
            return None
        is_merged = self.memory.rebaser.merges(path) and not deletes
        if self._is_being_rewritten(path, process, seen) and not is_merged:
            raise self.guard.refuse(path, process)
        return self.guard.base_of(seen) if self.memory.index.find(path) else Base(None)

    def check_side_file(self, file: File, process: Process, *, moves: bool = False) -> None:
        """A name such as `.notes` only looks temporary. Its one draft stands for a version."""
        is_guarded = file.state is FileState.TEMPORARY and self._is_storable(file)
        if not (is_guarded and (seen := self.guard.seen_by(file.path, process))):
            return
        writers = (
            handle.process
            for handle in file.handles
            if handle.mode.overwrites
            and (handle.dirty is Dirty.WROTE or handle.active_at <= file.changing_since)
        )
        are_done = (process.is_kin(p) or process.has_turn_after(p, file.inode) for p in writers)
        if seen.sha256 != sha256(file.content) or not (moves or all(are_done)):
            raise self.guard.refuse(file.path, process)

    @contextmanager
    def changing(self, file: File, process: Process) -> Iterator[None]:
        """A change of a side file takes effect at once, and no save will tell the guard of it."""
        seen = file.state.is_side_file and self.guard.seen_by(file.path, process)
        old = sha256(file.content) if seen and self._is_storable(file) else None
        yield
        if seen and (old or self._is_storable(file)):
            self.guard.note_changed(file.path, process, old, sha256(file.content))

    def _is_storable(self, file: File) -> bool:
        return file.size <= self.memory.settings.max_file_size

    def _is_being_rewritten(self, path: str, process: Process, seen: Seen) -> bool:
        """By someone else, whose save would lose or be lost."""

        def is_anothers(draft: Draft) -> bool:
            readers = {process, draft.process}
            if len(readers) > 1 and all(self.guard.goes_by_own_read(path, p) for p in readers):
                return True
            return not (draft.is_by_family_of(seen.holder) or process.is_kin(draft.process))

        return any(
            draft.is_under_way(self.memory.clock.now()) and is_anothers(draft)
            for file in self.tree.all_at(path)
            if file.state is FileState.REGULAR
            for draft in file.rewrites
        )
