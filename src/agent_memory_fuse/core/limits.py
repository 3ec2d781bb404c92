"""What the service will take, checked here so that a refusal comes as early as possible."""

import codecs
import errno

from agent_memory_fuse.core.files import File, State
from agent_memory_fuse.core.freshness import Freshness
from agent_memory_fuse.core.refusal import Refusal
from agent_memory_fuse.core.remote import Remote
from agent_memory_fuse.core.settings import Settings
from agent_memory_fuse.core.tree import Tree
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import Reason, StoreError

SIDE_FILE_LIMIT = 16 * 1024 * 1024
SIDE_FILES_LIMIT = 64 * 1024 * 1024

_NOT_TEXT = "the content is not valid UTF-8, and the service stores only text"
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Limits:
    def __init__(self, settings: Settings, remote: Remote, fresh: Freshness, tree: Tree) -> None:
        self._settings = settings
        self._remote = remote
        self._fresh = fresh
        self._tree = tree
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
            raise Refusal(errno.ENAMETOOLONG)

    def check_content(self, content: bytes) -> None:
        self._check_size(len(content))
        try:
            content.decode()
        except UnicodeDecodeError:
            raise StoreError(Reason.INVALID_ENCODING, _NOT_TEXT) from None

    def check_growth(self, file: File, size: int, *, appending: bool = False) -> None:
        """Refuse to let `file` reach `size`."""
        if _is_never_sent_as_is(file):
            self._check_side_file_growth(file, size)
            return
        appended_at = file.draft.appended_at if file.draft else file.size
        record = self._remote.index.find(file.path)
        if appending and appended_at is not None and record:
            size += record.item.size - appended_at  # it will go on the newest version
        self._check_size(size)

    def check_text(self, file: File, offset: int, chunk: bytes) -> None:
        """Refuse a write at the end that leaves the text invalid, whatever may follow it."""
        if _is_never_sent_as_is(file) or offset + len(chunk) <= file.size:
            return
        # Start at a character boundary: the last character before the chunk may be incomplete.
        before = b"" if offset > file.size else bytes(file.content[max(0, offset - 4) : offset])
        text = before + chunk
        if offset > len(before):
            text = text[:3].lstrip(_CONTINUATION_BYTES) + text[3:]
        try:
            codecs.getincrementaldecoder("utf-8")().decode(text, final=False)
        except UnicodeDecodeError:
            raise StoreError(Reason.INVALID_ENCODING, _NOT_TEXT) from None

    async def check_quota(self, claimant: File | None = None) -> None:
        """Refuse one more file at the quota. A scope beyond it is left to the service to judge."""
        if not (self.count_suspect or self._is_at_quota(claimant)):
            return
        since = self._remote.clock.now() - self._settings.negative_ttl
        await self._fresh.list(paths.ROOT, since, shallow=False)
        self.count_suspect = False
        if self._is_at_quota(claimant):
            raise StoreError(
                Reason.QUOTA_EXCEEDED,
                f"the scope is at its quota of {self._settings.max_files} files",
            )

    def _is_at_quota(self, claimant: File | None) -> bool:
        stored = self._remote.index.file_count
        on_their_way = sum(
            file.is_local and file.state in (State.PENDING, State.SAVING) and file is not claimant
            for file in self._tree.active
        )
        return stored <= self._settings.max_files <= stored + on_their_way

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_file_size:
            raise StoreError(
                Reason.CONTENT_TOO_LARGE,
                f"{size} bytes is over the limit of {self._settings.max_file_size} for a file",
            )

    def _check_side_file_growth(self, file: File, size: int) -> None:
        if size <= file.size:
            return
        if size > SIDE_FILE_LIMIT:
            raise StoreError(
                Reason.CONTENT_TOO_LARGE, f"a temporary file holds at most {SIDE_FILE_LIMIT} bytes"
            )
        others = (other for other in self._tree.active if other is not file)
        if size + sum(o.size for o in others if _is_never_sent_as_is(o)) > SIDE_FILES_LIMIT:
            raise StoreError(
                Reason.QUOTA_EXCEEDED,
                f"temporary files hold at most {SIDE_FILES_LIMIT} bytes in all",
            )


def _is_never_sent_as_is(file: File) -> bool:
    return file.state.is_side_file or file.state is State.UNLINKED
