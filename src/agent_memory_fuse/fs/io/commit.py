"""Handing a draft to `memory`, and what the outcome means for its file."""

from collections.abc import Callable

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.tree.drafts import Draft
from agent_memory_fuse.fs.tree.files import File
from agent_memory_fuse.fs.tree.states import FileState
from agent_memory_fuse.fs.tree.tree import Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model.changes import Attempt
from agent_memory_fuse.model.errors import FinalConflict, StoreError
from agent_memory_fuse.model.items import sha256


class Committer:
    def __init__(self, memory: Memory, tree: Tree, guard: ReadGuard) -> None:
        self._memory = memory
        self._tree = tree
        self._guard = guard

    async def commit(self, file: File, draft: Draft, size: int | None = None) -> None:
        """Store the draft, or `size` bytes of it. The caller holds the file's lock.

        If this fails, the draft stays, and is in recovery too.
        """
        write = file.as_write(draft, size)
        own_text, write.landed = write.content, None
        try:
            with draft.saving():
                await self._memory.apply(write)
        except BaseException as error:
            if isinstance(error, FinalConflict):
                self._guard.refuse(file.path, draft.process)
            if write.landed:  # an earlier try had
                self._note_landed(file, draft, write.landed, write.landed.own_text)
            raise
        else:
            assert write.landed
            self._note_landed(file, draft, write.landed, own_text)
        finally:
            self._tree.show_newest(file.path)
            self._tree.put_to_rest(file)

    async def commit_in_turn(
        self,
        file: File,
        draft: Draft,
        *,
        only_if: Callable[[], bool] = lambda: True,
        whole_lines: bool = False,
    ) -> None:
        """Wait for the file's lock, then commit what is still unsaved by then."""

        def is_due() -> bool:
            return file.state is FileState.REGULAR and draft in file.drafts and only_if()

        if not is_due():
            return
        try:
            async with self._memory.locks.file(file):
                if is_due():
                    await self.commit(file, draft, draft.whole_lines if whole_lines else None)
        except StoreError as error:
            if is_due() and not whole_lines:  # it may have run out of time before it was tried
                draft.time_out()
                await self._memory.failures.keep(file.as_write(draft), error.message)
            raise

    async def store_appends(self, file: File) -> None:
        if (draft := file.appended) and draft.data:
            await self.commit_in_turn(file, draft)

    def note_saved(
        self, path: str, landed: Attempt, process: Process | None, draft: Draft | None = None
    ) -> None:
        """Tell the guard, and the texts that others are writing there."""
        replaced = landed.base.sha256 if landed.base else None
        appended = landed.own_text if draft and draft.appends else b""
        is_blind = bool(process and not appended and not self._guard.seen_by(path, process))
        if is_blind:
            self._guard.note_blind_save(path)
        for version in self._tree.all_at(path):
            version.follow(replaced, landed.content, appended, process, draft)
            for other in version.rewrites if is_blind else ():
                other.save.is_sequel = False  # its start is gone, and nothing was built on it
        if landed.merged_from:  # the writer knows only its own text
            self._guard.note_changed(
                path, process, landed.merged_from.sha256, sha256(landed.own_text)
            )
        else:
            self._guard.note_changed(path, process, replaced, sha256(landed.content))

    def _note_landed(self, file: File, draft: Draft, landed: Attempt, own_text: bytes) -> None:
        shown = file.text_after(draft, own_text)
        if shown != landed.content:
            # It holds someone else's text, which must not reach a reader of the kernel's pages.
            self._tree.detach(file)
            if not any(handle.builds_on_pages for handle in file.handles):
                shown, file.pages_stale = landed.content, True
        file.shows_no_version = shown != landed.content
        self.note_saved(file.path, landed, draft.process, draft)
        self._tree.rebase(file, shown)
        file.note_stored(draft, own_text)
        if file.pages_stale:
            self._tree.on_stale_attributes(file.inode)
