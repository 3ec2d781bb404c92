"""What the service will take, checked here so that a refusal comes as early as possible."""

import errno
from collections.abc import Callable

from agent_memory_fuse.memory.read.freshness import Freshness
from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import PosixError, Reason, StoreError

NOT_TEXT = "the content is not valid UTF-8, and the service stores only text"


class Rules:
    def __init__(self, settings: Settings, remote: Remote, fresh: Freshness) -> None:
        self._settings = settings
        self._remote = remote
        self._fresh = fresh
        self.closing = False
        self.count_suspect = False  # the service found the quota reached when we hadn't

    @property
    def read_only(self) -> bool:
        return self._settings.read_only or self._remote.generated

    def check_writable(self) -> None:
        if self.read_only or self.closing:
            state = "read-only" if self.read_only else "shutting down"
            raise StoreError(Reason.READ_ONLY_STORE, f"the mount is {state}")

    def check_path(self, path: str, *, to_store: bool = False) -> None:
        if to_store and self._remote.wants_markdown:
            path = paths.stored_forms(path)[-1]
        if len(path.encode()) > self._remote.dialect.max_path_bytes:
            raise PosixError(errno.ENAMETOOLONG)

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
