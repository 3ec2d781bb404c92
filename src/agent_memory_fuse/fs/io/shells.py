"""A shell hears the result of a write, but not that of close. So what can fail early, does."""

import re
from contextlib import suppress
from dataclasses import dataclass

from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.tree.drafts import Draft
from agent_memory_fuse.fs.tree.files import Handle
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.errors import StoreError

_PAUSE = 0.1  # between two calls of one save, after which its base is asked about again
_COUNT = re.compile(rb"(-?\d{1,20}\r?\n?)?")


@dataclass(frozen=True, slots=True)
class ShellEdits:
    memory: Memory
    committer: Committer
    guard: ReadGuard

    async def check_write(self, handle: Handle, draft: Draft) -> None:
        """After a write by `>` to a file that its shell has read."""
        file, memory = handle.file, self.memory
        is_edit = handle.mode.streams and draft.reader and file.is_unsaved
        is_begun = draft.save.is_sequel or draft.save.unsettled  # then it must be finished
        if not is_edit or is_begun or memory.rebaser.merges(file.path):
            return
        if handle.process.hears_close():
            return
        if _COUNT.fullmatch(draft.data) and _COUNT.fullmatch(draft.base.content or b""):
            # Two counts can't be spliced, and this one needs no close to show that it is whole.
            await self.committer.commit_in_turn(file, draft)
            return
        if memory.clock.now() > handle.active_at + _PAUSE and not memory.remote.failing:
            with suppress(StoreError):  # so that all of the text is kept at close
                await memory.fresh.current(file.path)
        await memory.locks.wait_for(file)
        known = memory.index.find(file.path)
        if draft.base.sha256 != (known.item.sha256 if known else None):
            raise self.guard.refuse(file.path, handle.process)
