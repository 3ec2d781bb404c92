"""Opening and creating files.

Everything that a handle will read is fetched here, so that read never waits.
"""

import errno

from cachetools import TTLCache

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.io.read import Reader
from agent_memory_fuse.fs.io.write import Writer
from agent_memory_fuse.fs.tree.drafts import Dirty, Draft
from agent_memory_fuse.fs.tree.files import File, Handle
from agent_memory_fuse.fs.tree.handles import Mode
from agent_memory_fuse.fs.tree.lookup import Resolver
from agent_memory_fuse.fs.tree.states import FileState, Inode
from agent_memory_fuse.fs.tree.tree import Tree
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.read.versions import past_content
from agent_memory_fuse.memory.settings import STAT_THEN_OPEN
from agent_memory_fuse.model import names
from agent_memory_fuse.model.changes import Base, Write, WriteKind
from agent_memory_fuse.model.errors import PosixError
from agent_memory_fuse.model.items import sha256

_REOPENED_WITHIN = 1.0


class Opener:
    def __init__(
        self,
        memory: Memory,
        tree: Tree,
        resolver: Resolver,
        reader: Reader,
        writer: Writer,
        guard: ReadGuard,
    ) -> None:
        self._memory = memory
        self._tree = tree
        self._resolver = resolver
        self._writer = writer
        self._reader = reader
        self._guard = guard
        self._refused = TTLCache[tuple[int, Inode], None](1024, _REOPENED_WITHIN, memory.clock.now)

    def open_at_hand(self, file: File, mode: Mode, caller: int) -> Handle | None:
        """What `open` comes to for each file of a warm search. None if it would do any more."""
        if mode.writes or file.drafts or not self._tree.is_named(file):
            return None
        now = self._memory.clock.now()
        since = self._freshness_needed(file, mode, caller, now)
        fetched = self._memory.fresh.at_hand_to_read(file.path, since, now)
        if fetched is None or fetched.item.sha256 != file.base_sha256:
            return None
        file.base = fetched.content
        handle = self._tree.add_handle(file, mode, self._guard.process_of(caller))
        self._reader.note_open(handle)
        return handle

    async def open(self, file: File, mode: Mode, caller: int, *, resizes: bool = False) -> Handle:
        if mode.reads and not mode.truncates:
            await self._writer.temporaries.store_if_hidden(file)
        # Settled now, since the waits below may outlast the signs of it.
        is_last_chance = self._resolver.is_second_try(file) and (
            mode.ignores_old_text or not file.kernel.was_outdated
        )
        at_hand = self._resolver.text_at_hand(file) if is_last_chance else None
        if mode.writes:
            self._memory.rules.check_writable()
            self._memory.rules.check_unprotected(file.path)
            self._memory.check_writing_works(creating=file.item_id is None)
        process, began_at = self._guard.process_of(caller), self._memory.clock.now()
        since = self._freshness_needed(file, mode, caller, began_at)
        if mode.overwrites:
            await self._guard.wait_for_pipeline(file.path, process)
        newest = None
        if file.state is not FileState.UNLINKED:
            if mode.overwrites:
                await self._memory.locks.wait_for(file)
            newest = await self._load(file.path, mode, since)
        if newest and newest[0] is file:
            return await self._attach(file, newest[1], mode, process)
        if (mode.truncates or resizes) and newest:  # a refusal must come on the kernel's two tries
            self._tree.show_newest(file.path)
            self._writer.base_for(file, newest[1], process)
        text = await self._outdated_text(file, mode, caller, began_at, newest)
        # It may have been dropped during the waits, and then nothing written to it is stored.
        can_save = newest and file.state is not FileState.UNLINKED
        if text is None and is_last_chance and (can_save or not mode.writes):
            text = self._stand_in(file, mode, newest) if at_hand is None else at_hand
        if text is None:
            self._refused[caller, file.inode] = None
            raise self._resolver.refusal(file)
        return await self._attach(file, Base.of(text), mode, process)

    async def create(self, path: str, mode: Mode, caller: int) -> tuple[Handle, bool]:
        """The handle, and whether the file is new."""
        if not names.is_temporary(path, exclusive=mode.exclusive):
            self._memory.check_writing_works(creating=path not in self._tree.held_renames)
        process, since = self._guard.process_of(caller), self._memory.clock.now()
        self._guard.note_creating(path, process)
        while True:
            async with self._memory.locks.paths(path):
                if self._memory.remote.failing and not self._tree.is_ours_alone(path):
                    await self._memory.fresh.current(path)  # a shell won't see an error from close
                if self._tree.is_folder(path):
                    raise PosixError(errno.EEXIST if mode.exclusive else errno.EISDIR)
                self._memory.check(Write(path, b""))
                if self._tree.file_at(path) is None and (
                    new := await self._add(path, mode, process)
                ):
                    return new, True
            # The name was taken after the kernel looked it up.
            if mode.exclusive:
                raise PosixError(errno.EEXIST)
            if newest := await self._load(path, mode, since):
                self._tree.show_newest(path)
                return await self._attach(*newest, mode, process), False

    async def _add(self, path: str, mode: Mode, process: Process) -> Handle | None:
        """Open a new file. None if checking the quota revealed that the name is taken."""
        dirty = Dirty.WROTE if mode.exclusive else Dirty.TRUNCATED
        if held := self._tree.held_renames.get(path):
            # Moved aside and written anew: one update of the file that was here.
            base = self._writer.overwrites.base_for(path, Base.of(held.content), process)
            file = self._tree.add_file(path, FileState.REGULAR)
            self._tree.rebase(file, held.content)
            handle = self._tree.add_handle(file, mode, process)
            self._writer.empty(handle, base, dirty)
            return handle
        state, seen = FileState.REGULAR, self._guard.seen_by(path, process)
        was_looked_for = seen is not None and seen.is_look_for(path)
        is_kept_log = mode.appends and self._memory.rules.append_only.naming(path)
        if names.is_temporary(path, exclusive=mode.exclusive) and not is_kept_log:
            state = FileState.of_side_file(path)
            self._guard.note_changed(path, process, None, sha256(b""))
        else:
            await self._memory.rules.check_quota(self._tree.count_unstored)
            if self._tree.file_at(path):
                return None
        file = self._tree.add_file(path, state)
        handle = self._tree.add_handle(file, mode, process)
        kind = WriteKind.REPLACE if mode.truncates else WriteKind.APPEND
        kind = WriteKind.CREATE if mode.exclusive else kind
        owner = handle if state is FileState.REGULAR and kind is not WriteKind.APPEND else None
        draft = Draft(kind, file.stored, owner=owner, process=process)
        file.is_meant_to_last = was_looked_for and kind is WriteKind.REPLACE
        if seen:
            draft.reader = seen.holder
        elif state.is_side_file and mode.reads and kind is WriteKind.APPEND:
            draft.reader = process  # which finds it empty
        file.changing_since = handle.active_at
        file.claim(handle, draft, dirty)
        return handle

    def _freshness_needed(self, file: File, mode: Mode, caller: int, now: float) -> float:
        lookup = self._resolver.take_lookup(caller, file)
        # Asking gives an overwrite its precondition, and an outage an error that a shell reports.
        if mode.writes and (mode.overwrites or self._memory.remote.failing):
            return lookup.began_at if lookup else now
        since = now - self._memory.settings.content_ttl
        is_offered = now < file.kernel.name_until + STAT_THEN_OPEN
        return min(since, file.kernel.confirmed_at) if is_offered else since

    async def _load(self, path: str, mode: Mode, since: float) -> tuple[File, Base] | None:
        """The file at `path` as of `since` or later, and its stored bytes."""
        fetched, fresh = None, self._memory.fresh
        if not self._tree.is_ours_alone(path):
            fetched = await (fresh.content if mode.writes else fresh.content_to_read)(path, since)
        file = self._tree.file_at(path)
        if file is None:
            return None
        if file.base is not None:
            return file, file.stored
        assert fetched is not None and fetched.item.sha256 == file.base_sha256
        return file, Base(file.base_sha256, fetched.content, file.item_id)

    def _stand_in(self, file: File, mode: Mode, newest: tuple[File, Base] | None) -> bytes | None:
        """For a version whose bytes are gone, so that a writer doesn't hear of a second ESTALE."""
        if file.base is None and mode.ignores_old_text and newest:
            file.take_version(newest[1].content or b"")
        return file.base

    async def _outdated_text(
        self, file: File, mode: Mode, caller: int, began_at: float, newest: tuple[File, Base] | None
    ) -> bytes | None:
        """The bytes of a file that has lost its name, if it is to be opened all the same."""
        resolver, kernel = self._resolver, file.kernel
        may_lose_its_text = not caller and mode.writes and file.state is FileState.UNLINKED
        if file.handles and (caller, file.inode) in self._refused and not may_lose_its_text:
            # The same inode twice is a reopening through /proc, which no lookup can redirect.
            # Or it is two callers that can't be told apart, one of which must not read old text.
            is_past_its_name = began_at > kernel.name_until + STAT_THEN_OPEN
            if caller or is_past_its_name or (newest and not mode.reads):
                return file.base
        if mode.writes:
            return None
        is_kept = resolver.is_kept_for_stat(file, began_at)
        if not (is_kept or (resolver.was_just_looked_up(file) and not kernel.was_outdated)):
            return None
        text = resolver.text_at_hand(file)
        if text is None and is_kept and file.item_id and file.base_sha256:
            start = (newest[1].content or b"")[: file.base_size] if newest else b""
            if sha256(start) == file.base_sha256:
                return start
            return await past_content(self._memory.remote, file.item_id, file.base_sha256)
        return text

    async def _attach(self, file: File, stored: Base, mode: Mode, process: Process) -> Handle:
        if file.base is None and file.base_sha256 in (None, stored.sha256):
            file.base = stored.content
        elif file.base is None:  # a save moved it on during the waits, and a read goes by its hash
            file.take_version(stored.content or b"")
            self._tree.on_stale_attributes(file.inode)
        # The handle comes first, since it keeps the bytes loaded during the wait below.
        handle = self._tree.add_handle(file, mode, process)
        if not mode.truncates:
            if mode.reads:
                self._reader.note_open(handle)
            if handle.snapshot and any(map(file.is_left_by_owner, file.drafts)):
                await self._memory.locks.wait_for(file)  # its close has returned, so it must show
            return handle
        try:
            await self._writer.wait_to_overwrite(handle)
            present = self._newest_at_path_of(file)  # only now, as a save may have ended the wait
            base = self._writer.base_for(file, present, process)
        except BaseException:
            self._tree.close(handle)
            raise
        if mode.reads:
            self._reader.note_open(handle)
        self._writer.empty(handle, base, Dirty.TRUNCATED)
        return handle

    def _newest_at_path_of(self, file: File) -> Base:
        named = None if file.state is FileState.UNLINKED else self._tree.file_at(file.path)
        if named is None or named.base is not None:
            return (named or file).stored
        return Base(
            named.base_sha256, self._memory.remote.cache.get(named.base_sha256 or ""), named.item_id
        )
