"""What saves by `>` mostly hears the result of a write, but not of close. So a write refuses it.

Only the store itself can win a race with another mount, and no write says that it is the last.
If a text is taken for whole too soon, the cost is one more version, as for a flush in mid-stream.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.tree.drafts import Draft
from agent_memory_fuse.fs.tree.files import File, Handle
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.errors import StoreError

_PAUSE = 0.1  # between two calls of one save, after which its base is asked about again
_COUNT = re.compile(rb"(-?\d{1,20}\r?\n?)?")


@dataclass(frozen=True, slots=True)
class ShellEdits:
    memory: Memory
    committer: Committer
    guard: ReadGuard

    async def check_write(self, handle: Handle, draft: Draft, size: int) -> None:
        """After `size` bytes were written. It matters only for `>` to a file that has been read."""
        file, memory = handle.file, self.memory
        is_edit = handle.is_redirect and draft.reader and file.is_unsaved
        if not is_edit or draft.save.is_sequel or memory.rebaser.merges(file.path):
            return
        # Any other failure is left to close, by when all of the text is there to be kept.
        with suppress(StoreError):
            if memory.clock.now() > handle.active_at + _PAUSE and not memory.remote.failing:
                await memory.fresh.current(file.path)
            # Lines added around the old text always splice, so they can wait to be one version.
            is_due = _is_count(draft) or (_reaches_old_end(draft, size) and not _only_adds(draft))
            # This try is bound to fail, but recovery then has the text as a whole one.
            is_due = is_due or (self._must_refuse(file, draft) and _only_adds(draft))
            if is_due and not draft.has_failed:
                await self.committer.commit_in_turn(file, draft)
                return
        await memory.locks.wait_for(file)
        if self._must_refuse(file, draft):
            raise self.guard.refuse(file.path, handle.process)

    def _must_refuse(self, file: File, draft: Draft) -> bool:
        """Not while it only repeats the old text, so that recovery gets something new."""
        known = self.memory.index.find(file.path)
        if draft.base.sha256 == (known.item.sha256 if known else None) or draft.save.unsettled:
            return False
        return not (draft.base.content or b"").startswith(draft.data)


def _is_count(draft: Draft) -> bool:
    return bool(_COUNT.fullmatch(draft.data) and _COUNT.fullmatch(draft.base.content or b""))


def _only_adds(draft: Draft) -> bool:
    return (draft.base.content or b"").rstrip(b"\n") in draft.text


def _reaches_old_end(draft: Draft, size: int) -> bool:
    """With its last `size` bytes, which end a line."""
    ending = draft.old_ending = draft.old_ending or _ending(draft.base.content or b"")
    recent = draft.data[-(size + len(ending)) :]
    return ending + b"\n" in recent + b"\n" and recent.endswith((b"\n", ending))


def _ending(text: bytes) -> bytes:
    """Its last line and the newline before that, and more if that much comes earlier too."""
    text = b"\n" + text.rstrip(b"\n")
    size = len(text) - text.rfind(b"\n")
    while text[-size:] + b"\n" in text:
        size *= 2
    return text[-size:]
