"""What saves by `>` mostly hears the result of a write, but not of close. So a write refuses it.

Only the store itself can win a race with another mount, and no write says that it is the last. So
the store waits for close, or a text that fails later would leave the file cut short. Only a number
or a JSON document shows by itself that it is whole.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

import trio

from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.io.commit import Committer
from agent_memory_fuse.fs.io.temporary import Temporaries
from agent_memory_fuse.fs.tree.drafts import Draft
from agent_memory_fuse.fs.tree.files import Handle
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.data_texts import is_json, is_named_json, is_number
from agent_memory_fuse.model.errors import ChangedMeanwhile, StoreError

_PAUSE = 0.1  # between two calls of one save, after which its base is asked about again
_ANSWER_COMES_WITHIN = 1.0
_ENDS_DOCUMENT = re.compile(rb"(?:\S[^\n]*)?[]}]\s*")  # inner brackets are mostly indented
_MOST_PARSES = 64  # of one text, or they would take quadratic time


@dataclass(frozen=True, slots=True)
class ShellEdits:
    memory: Memory
    committer: Committer
    temporaries: Temporaries
    guard: ReadGuard

    async def check_write(self, handle: Handle, draft: Draft) -> None:
        """After a write. It matters only where the file has been read, or looked for."""
        file, old = handle.file, draft.base.content or b""
        if not file.is_unsaved:
            if file.is_meant_to_last and _is_whole(handle, old, draft.data):
                await self.temporaries.store_while_heard(file)
        elif not (handle.is_redirect and draft.reader) or draft.save.is_sequel:
            return
        elif _is_whole(handle, old, draft.data):
            await self.committer.commit_in_turn(file, draft)
        elif await self._is_outdated(handle, draft) and not old.startswith(draft.data):
            if old.rstrip(b"\n") in draft.data:  # it isn't cut off, which recovery should know
                await self.memory.failures.keep(file.as_write(draft), ChangedMeanwhile().message)
            raise self.guard.refuse(file.path, handle.process)

    async def _is_outdated(self, handle: Handle, draft: Draft) -> bool:
        file, memory = handle.file, self.memory
        if draft.save.unsettled or memory.rebaser.merges(file.path):
            return False
        # A new file's name may have been free only as of --negative-ttl.
        is_first_write = file.is_local and handle.active_at <= file.changing_since
        has_paused = memory.clock.now() > handle.active_at + _PAUSE
        if (is_first_write or has_paused) and not memory.remote.failing:
            # An outage is left to close, by when all of the text is there to be kept.
            with trio.move_on_after(_ANSWER_COMES_WITHIN), suppress(StoreError):
                await memory.fresh.current(file.path)
        await memory.locks.wait_for(file)
        known = memory.index.find(file.path)
        return draft.base.sha256 != (known.item.sha256 if known else None)


def _is_whole(handle: Handle, old: bytes, new: bytearray) -> bool:
    """Whether it is one value in a file that holds one, and not the first line of several."""
    if is_number(new):
        return is_number(old) or not old
    last_line = new.rfind(b"\n", 0, -1) + 1
    may_be_json = is_named_json(handle.file.path) or handle.file.state.is_side_file
    if not (may_be_json and _ENDS_DOCUMENT.fullmatch(new, last_line)):
        return False
    handle.parses += 1
    return handle.parses <= _MOST_PARSES and is_json(new)
