"""Opening and creating files.

Everything that a handle will read is fetched here, so that read never waits.
"""

import errno
import time
from dataclasses import dataclass

from agent_memory_fuse.fs.files import Draft, File, FileState, Handle, Inode, Mode, Stake
from agent_memory_fuse.fs.tree import Node, Tree
from agent_memory_fuse.fs.writing import check_truncation
from agent_memory_fuse.memory import names
from agent_memory_fuse.memory.errors import PosixError
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.writes import Kind
from agent_memory_fuse.model.items import sha256

_RETRY_EXPECTED_WITHIN = 1.0


@dataclass(frozen=True, slots=True)
class _Loaded:
    file: File
    base: bytes

    @property
    def is_current(self) -> bool:
        """False once a save through this mount has given the inode other bytes."""
        return self.file.base is not None or self.file.base_sha256 == sha256(self.base)


@dataclass(slots=True)
class _Retry:
    """An open that we answered with ESTALE, because its inode has been superseded.

    The kernel then looks the path up and opens again, but only once. So that lookup does the
    open's fetching, and the open takes what it found, even if yet another version has come since.
    """

    mode: Mode
    since: float
    expires_at: float
    found: _Loaded | None = None


class Opener:
    def __init__(self, memory: Memory, tree: Tree) -> None:
        self._memory = memory
        self._tree = tree
        self._retries: dict[int, _Retry] = {}  # by calling thread

    async def open(self, inode: Inode, mode: Mode, caller: int) -> Handle:
        if mode.writes:
            self._memory.limits.check_writable()
        since = self._freshness_needed(mode)
        retry = self._take_retry(caller)
        file = self._tree.find_file(inode)
        if retry and retry.found and retry.found.file.inode == inode and retry.found.is_current:
            return await self._attach(retry.found, mode)
        if file is not None and file.state is not FileState.UNLINKED:
            if mode.overwrites:
                await self._memory.locks.wait_for(file)
            loaded = await self._load(file.path, mode, since)
            if loaded and loaded.file is file:
                return await self._attach(loaded, mode)
        if retry and file and file.handles:
            # The same inode twice is a reopening through /proc, which no lookup can redirect.
            return await self._attach(_Loaded(file, file.base or b""), mode)
        self._expect_retry(caller, mode, since)
        raise PosixError(errno.ESTALE)

    async def prepare_retry(self, caller: int, path: str, node: Node | None) -> Node | None:
        """What a lookup of `path` should answer, given that it found `node`."""
        if not self._retries or not isinstance(node, File | None):
            return node
        retry = self._take_retry(caller)
        if retry is None or node is None:
            return node
        retry.found = await self._load(path, retry.mode, retry.since)
        if retry.found is None:
            return None
        self._expect_retry(caller, retry.mode, retry.since, retry.found)
        return retry.found.file

    async def create(self, path: str, mode: Mode) -> Handle:
        names.check_new_file(path)
        self._memory.limits.check_path(path, to_store=True)
        since = self._freshness_needed(mode)
        while True:
            async with self._memory.locks.paths(path):
                if self._memory.remote.failing and not self._tree.is_ours_alone(path):
                    await self._memory.fresh.current(path)  # a shell won't see an error from close
                if self._tree.is_folder(path):
                    raise PosixError(errno.EEXIST if mode.exclusive else errno.EISDIR)
                if self._tree.file_at(path) is None and (file := await self._add(path, mode)):
                    stake = Stake.WROTE if mode.exclusive else Stake.TRUNCATED
                    return self._tree.add_handle(file, mode, stake)
            # The name was taken after the kernel looked it up.
            if mode.exclusive:
                raise PosixError(errno.EEXIST)
            if loaded := await self._load(path, mode, since):
                return await self._attach(loaded, mode)

    async def _add(self, path: str, mode: Mode) -> File | None:
        """A new file, or None if checking the quota revealed that the name is taken."""
        draft = Draft(bytearray(), time.time_ns(), Kind.CREATE if mode.exclusive else Kind.REPLACE)
        if held := self._tree.held_renames.get(path):
            # Moved aside and written anew: one update of the file that was here.
            self._memory.guard.check(path, sha256(held.content))
            file = self._tree.add_file(path, FileState.PENDING, draft)
            self._tree.rebase(file, held.content)
            return file
        if not (mode.truncates or mode.exclusive):
            draft.kind = Kind.APPEND
        if names.is_temporary(path, exclusive=mode.exclusive):
            return self._tree.add_file(path, FileState.of_side_file(path), draft)
        await self._memory.limits.check_quota(self._tree.count_unstored)
        if self._tree.file_at(path):
            return None
        return self._tree.add_file(path, FileState.PENDING, draft)

    def _freshness_needed(self, mode: Mode) -> float:
        now = self._memory.clock.now()
        # Asking gives an overwrite its precondition, and an outage an error that a shell reports.
        if mode.overwrites or (mode.writes and self._memory.remote.failing):
            return now
        return now - self._memory.settings.content_ttl

    async def _load(self, path: str, mode: Mode, since: float) -> _Loaded | None:
        fetched = None
        if not self._tree.is_ours_alone(path):
            fetch = (
                self._memory.fresh.content if mode.writes else self._memory.fresh.content_to_read
            )
            fetched = await fetch(path, since)
        file = self._tree.file_at(path)
        if file is None:
            return None
        if file.base is not None:
            return _Loaded(file, file.base)
        assert fetched is not None and fetched.item.sha256 == file.base_sha256
        return _Loaded(file, fetched.content)

    async def _attach(self, loaded: _Loaded, mode: Mode) -> Handle:
        file = loaded.file
        if file.base is None:
            file.base = loaded.base
        # The handle comes first, since it keeps the bytes loaded during the wait below.
        handle = self._tree.add_handle(file, mode, Stake.NONE)
        if not mode.truncates:
            if mode.reads:
                self._memory.guard.note_read(file.path, file.base_sha256)
            return handle
        try:
            await self._memory.locks.wait_for(file)
            check_truncation(self._memory, file)
        except BaseException:
            self._tree.remove_handle(handle)
            self._tree.put_to_rest(file)
            raise
        file.edit().resize(0)
        handle.stake = Stake.TRUNCATED
        return handle

    def _expect_retry(
        self, caller: int, mode: Mode, since: float, found: _Loaded | None = None
    ) -> None:
        now = self._memory.clock.now()
        self._retries = {pid: r for pid, r in self._retries.items() if r.expires_at > now}
        self._retries[caller] = _Retry(mode, since, now + _RETRY_EXPECTED_WITHIN, found)

    def _take_retry(self, caller: int) -> _Retry | None:
        retry = self._retries.pop(caller, None)
        return retry if retry and retry.expires_at > self._memory.clock.now() else None
