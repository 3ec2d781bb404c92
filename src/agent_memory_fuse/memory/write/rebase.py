"""What a write means, given the newest version of its file: which bytes to send, if any may be."""

import errno
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import trio

from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.read.freshness import Fetched, Freshness
from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.memory.read.versions import past_content
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.memory.write.rules import Rules
from agent_memory_fuse.merge import three_way
from agent_memory_fuse.merge.splice import is_sound, splice
from agent_memory_fuse.model.changes import UNKNOWN_TEXT, Attempt, Base, Merge, Write, WriteKind
from agent_memory_fuse.model.errors import (
    ChangedMeanwhile,
    FinalConflict,
    MergeConflict,
    PosixError,
    Reason,
)
from agent_memory_fuse.model.items import Item

_Join = Callable[[bytes, bytes, bytes], bytes | None]  # of the base, ours and theirs


@dataclass(frozen=True, slots=True)
class Rebaser:
    settings: Settings
    remote: Remote
    fresh: Freshness
    rules: Rules

    def merges(self, path: str) -> bool:
        return self.settings.merge and three_way.can_merge(path)

    async def onto(self, newest: Item | None, write: Write) -> Attempt:
        """Raises FinalConflict if `write` would destroy what its writer has not seen."""
        if write.kind is WriteKind.APPEND:
            return await self._append(newest, write)
        if write.edit:
            if not (file := newest and await self.fresh.content(write.path, NEVER)):
                raise PosixError(errno.ENOENT)
            edited = write.edit(file.content)
            return Attempt(file.item, edited, edited)
        if write.kind is WriteKind.CREATE and newest:
            if write.base is None:
                raise PosixError(errno.EEXIST)
            raise FinalConflict(Reason.ALREADY_EXISTS, "someone else created the file meanwhile")
        base = write.base
        if base is None or base.sha256 == (newest.sha256 if newest else None):
            return Attempt(newest, write.content, write.content)
        return await self._onto_changed(write, base)

    async def _onto_changed(self, write: Write, base: Base) -> Attempt:
        """The file is no longer at `base`. Merge, else splice, else add the rest, where allowed."""
        merges, rest = self.merges(write.path), _rest_of_stream(write, base)
        splices = write.is_unheard or rest is not None
        if not ((merges or splices) and (theirs := await self.fresh.content(write.path, NEVER))):
            raise ChangedMeanwhile
        refusal: FinalConflict = ChangedMeanwhile()
        if merges:
            try:
                return await self.merge(write, base, theirs)
            except MergeConflict as conflict:
                refusal = conflict
        if splices:
            # The rest of a text belongs right behind its start.
            is_first = rest is not None and not self.rules.append_only.naming(write.path)
            with suppress(MergeConflict):
                join = partial(splice, write.path, ours_first=is_first)
                return await self._join(write, base, theirs, join)
        if rest is None or not is_sound(write.path, theirs.content + rest):
            raise refusal
        # A refusal would leave the file cut short.
        return Attempt(theirs.item, theirs.content + rest, write.content, merged_from=base)

    async def _append(self, newest: Item | None, write: Write) -> Attempt:
        base = write.base
        if newest and base and base.sha256 == newest.sha256 and base.content is not None:
            return Attempt(newest, base.content + write.content, write.content)
        fetched = await self.fresh.content(write.path, NEVER)
        item, before = (fetched.item, fetched.content) if fetched else (None, b"")
        return Attempt(item, before + write.content, write.content)

    async def merge(self, write: Write, base: Base, theirs: Fetched) -> Attempt:
        """`write` as an edit of `base`, on top of `theirs`. Nothing is sent."""
        if not three_way.can_merge(write.path):
            raise MergeConflict("only .md and .txt files merge")
        return await self._join(write, base, theirs, three_way.merge)

    async def _join(self, write: Write, base: Base, theirs: Fetched, join: _Join) -> Attempt:
        async def joined(*texts: bytes) -> bytes | None:
            return await trio.to_thread.run_sync(partial(join, *texts), abandon_on_cancel=True)

        original = base.content if base.sha256 else b""
        if base.sha256 and original is None and base.sha256 != UNKNOWN_TEXT.sha256:
            original = await past_content(self.remote, base.item_id or theirs.item.id, base.sha256)
        if original is None:
            raise MergeConflict("the text that this edit was based on isn't known")
        if b"\0" in write.content:  # the kernel can pad a read with them as a file grows
            raise MergeConflict("a text with NULs doesn't merge")
        merge_of = Merge(original, theirs.content)
        if (earlier := write.landed_merge) and earlier.merge and earlier.own_text == original:
            # That save may have been only the start of this text, flushed when a child exited.
            # So take it out of theirs, and merge the whole text as if it had never been made.
            without = await joined(earlier.content, earlier.merge.theirs, theirs.content)
            if without is not None:
                merge_of = Merge(earlier.merge.original, without)
        merged = await joined(merge_of.original, write.content, merge_of.theirs)
        if merged is None:
            raise MergeConflict("the two edits conflict")
        return Attempt(theirs.item, merged, write.content, merged_from=base, merge=merge_of)


def _rest_of_stream(write: Write, base: Base) -> bytes | None:
    start = base.content or b""
    goes_on = write.is_sequel and start and write.content.startswith(start)
    return write.content[len(start) :] if goes_on else None
