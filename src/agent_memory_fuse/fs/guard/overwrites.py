"""Whether a process may replace or delete a file. Refusals come here, since close is too late."""

from dataclasses import dataclass

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.guard.reads import COPIERS, ReadGuard, Seen
from agent_memory_fuse.fs.tree.files import Draft
from agent_memory_fuse.fs.tree.states import DraftState, FileState
from agent_memory_fuse.fs.tree.tree import Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.changes import UNKNOWN_TEXT, Base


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

    def _is_being_rewritten(self, path: str, process: Process, seen: Seen) -> bool:
        """By someone else, whose save would lose or be lost."""

        def is_anothers(draft: Draft) -> bool:
            readers = {process, draft.process}
            if len(readers) > 1 and all(self.guard.goes_by_own_read(path, p) for p in readers):
                return True
            return not (draft.is_by_family_of(seen.holder) or process.is_kin(draft.process))

        return any(
            not (draft.appends or draft.state is DraftState.FAILED) and is_anothers(draft)
            for file in self.tree.all_at(path)
            if file.state is FileState.REGULAR
            for draft in file.drafts
        )
