"""What may be changed, and what the service will take.

The gate applies these to every change. A mount asks earlier too, since shells ignore an error
from close, and a sync asks while it plans.
"""

import errno
from collections.abc import Callable, Iterator
from typing import Protocol

from agent_memory_fuse.memory.read.freshness import Freshness
from agent_memory_fuse.memory.read.remote import Listing, Remote
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.changes import (
    Change,
    EraseRange,
    Exact,
    FileChange,
    Move,
    NewName,
    Redact,
    Write,
)
from agent_memory_fuse.model.errors import READ_ONLY, Reason, Refusal, StoreError
from agent_memory_fuse.model.items import Item, sha256
from agent_memory_fuse.model.path_rules import PathRule

NOT_TEXT = "the content is not valid UTF-8, and the service stores only text"


class Mount(Protocol):
    """What a mount shows beyond what the service holds."""

    def is_local_folder(self, path: str) -> bool: ...

    def is_ours_alone(self, path: str) -> bool: ...

    def files_within(self, top: str) -> Iterator[str]: ...

    def note_changed(self, path: str) -> None:
        """A command has changed `path`, behind the kernel's back."""


class Rules:
    def __init__(self, settings: Settings, remote: Remote, fresh: Freshness) -> None:
        self._settings = settings
        self._remote = remote
        self._index = remote.index
        self._fresh = fresh
        self.protect = PathRule("--protect", settings.protect)
        self.append_only = PathRule("--append-only", settings.append_only)
        self.mount: Mount | None = None
        self.closing = False  # changes that have begun may finish, but no other begins
        self.count_suspect = False  # the service found the quota reached when we hadn't

    @property
    def read_only(self) -> bool:
        return self._settings.read_only or self._remote.generated

    def check(self, change: Change) -> None:
        """Raises StoreError if the change is forbidden, as far as is known with no request."""
        is_begun = isinstance(change, FileChange) and not isinstance(change.base, Exact)
        self.check_writable(is_begun=is_begun, erases=isinstance(change, EraseRange))
        if isinstance(change, EraseRange):
            if self.protect or self.append_only:
                raise Refusal(errno.EPERM, "nothing is erased under --protect or --append-only")
        elif isinstance(change, Redact):
            self.check_may_go(paths.without_suffix(change.version.path or paths.ROOT))
        elif isinstance(change, Write):
            self.check_unprotected(change.path)
        else:
            self.check_may_go(change.path)
        if isinstance(change, Write | Move) and (path := self._new_name(change)):
            self._check_new_name(change, path)

    def check_unprotected(self, path: str, *, is_folder: bool = False) -> None:
        if rule := self.protect.naming(path, is_folder=is_folder):
            raise Refusal(errno.EPERM, f"{path} is protected, by {rule}")

    def check_may_go(self, path: str) -> None:
        self.check_unprotected(path)
        self.check_only_adds(path, lambda: False)

    def check_replacement(self, path: str, old: Item | None, content: bytes) -> None:
        """`content` is all that the file is to hold, in place of `old`."""
        self.check_content(content)
        if old:
            self.check_only_adds(path, lambda: sha256(content[: old.size]) == old.sha256)

    def check_part(self, path: str, old: bytes, offset: int, chunk: bytes) -> None:
        """For a text that is still being written."""
        self.check_only_adds(path, lambda: chunk.startswith(old[offset : offset + len(chunk)]))

    def check_only_adds(self, path: str, only_adds: Callable[[], bool]) -> None:
        if (rule := self.append_only.naming(path)) and not only_adds():
            raise Refusal(errno.EPERM, f"{path} can only grow at its end, by {rule}")

    def check_writable(self, *, is_begun: bool = False, erases: bool = False) -> None:
        if self._settings.read_only:
            raise StoreError(Reason.READ_ONLY_STORE, READ_ONLY)
        if self._remote.generated and not erases:  # Our own service erases generated files too.
            raise StoreError(Reason.READ_ONLY_STORE, "the service generates these files: read-only")
        if self.closing and not is_begun:
            raise StoreError(Reason.READ_ONLY_STORE, "the mount is shutting down")

    async def look_around(self, change: Change) -> None:
        """Learn what is in the way of a new name. The service would take any."""
        if not isinstance(change, Write | Move) or change.name is not NewName.UNKNOWN:
            return
        if path := self._new_name(change):
            self._check_length(path)
            await self._lists_a_file(path, besides=change.path)
            for folder in paths.folders_above(path):
                if await self._lists_a_file(folder, besides=change.path):
                    break
                await self._fresh.current(folder)

    def check_name(
        self, path: str, is_file: names.Test, is_folder: names.Test, *, was_held: bool = False
    ) -> None:
        self.check_unprotected(path)
        self._check_length(path)
        names.check_new_name(path, is_file, is_folder, was_held=was_held)

    def _check_length(self, path: str) -> None:
        stored = paths.stored_forms(path)[-1] if self._remote.wants_markdown else path
        if len(stored.encode()) > (longest := self._remote.dialect.max_path_bytes):
            raise Refusal(errno.ENAMETOOLONG, f"the path is over the limit of {longest} bytes")

    def check_content(self, content: bytes) -> None:
        self.check_size(len(content))
        try:
            content.decode()
        except UnicodeDecodeError:
            raise StoreError(Reason.INVALID_ENCODING, NOT_TEXT) from None

    async def check_quota(self, unstored: Callable[[], int]) -> None:
        """Refuse one more file at the quota, counting those that are on their way to the service.

        A scope beyond it is left to the service to judge.
        """

        def is_at_quota() -> bool:
            stored = self._remote.index.file_count
            return stored <= self._settings.max_files <= stored + unstored()

        if not (self.count_suspect or is_at_quota()):
            return
        since = self._remote.clock.now() - self._settings.negative_ttl
        await self._fresh.list(paths.ROOT, since, shallow=False)
        self.count_suspect = False
        if is_at_quota():
            raise StoreError(
                Reason.QUOTA_EXCEEDED,
                f"the scope is at its quota of {self._settings.max_files} files",
            )

    def check_size(self, size: int) -> None:
        if size > self._settings.max_file_size:
            raise StoreError(
                Reason.CONTENT_TOO_LARGE,
                f"{size} bytes is over the limit of {self._settings.max_file_size} for a file",
            )

    def _new_name(self, change: Write | Move) -> str | None:
        if isinstance(change, Move):
            return change.to
        if change.unsettled:  # it passed then, and may have landed
            return None
        is_exact = isinstance(change.base, Exact)
        exists = change.base.sha256 if change.base and is_exact else self._index.find(change.path)
        return None if exists else change.path

    def _check_new_name(self, change: Write | Move, path: str) -> None:
        """A file that moves is not in its own way."""
        index, mount = self._index, self.mount

        def is_file(name: str) -> bool:
            return name != change.path and bool(index.find(name) or is_unstored(name))

        def is_unstored(name: str) -> bool:
            return mount is not None and mount.is_ours_alone(name)

        def is_folder(name: str) -> bool:
            if name != path and mount and mount.is_local_folder(name):
                return True
            files = (mount or index).files_within(name)
            return any(other not in (name, change.path) for other in files)

        if isinstance(change.base, Exact) and is_unstored(path):
            raise Refusal(errno.EEXIST, f"{path} is a file that the mount has yet to store")
        was_held = change.name is NewName.HELD
        self.check_name(path, is_file, is_folder, was_held=was_held)
        if mount and mount.is_local_folder(path) and not was_held:  # it holds no file to hide
            raise Refusal(errno.EISDIR, f"{path} is a folder")

    async def _lists_a_file(self, folder: str, besides: str) -> bool:
        listing = Listing(folder, shallow=False, limit=2)
        while not listing.complete:
            page = await self._remote.next_page(listing)
            if any(item.path not in paths.stored_forms(besides) for item in page.items):
                return True
        return False
