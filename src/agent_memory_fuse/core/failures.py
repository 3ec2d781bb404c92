"""Where a failure goes: the log, the counters, and the recovery folder."""

import logging
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from agent_memory_fuse.core.files import Draft, File
from agent_memory_fuse.core.recovery import Copy, ScopeRecovery, Unsaved
from agent_memory_fuse.core.status import LastError
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.log_events import FailureEvent

log = logging.getLogger(__name__)


class Failures:
    def __init__(self, recovery: ScopeRecovery) -> None:
        self._recovery = recovery
        self.by_reason = Counter[str]()
        self.last: LastError | None = None
        self.failed_saves = 0
        self.unrecovered_saves = 0

    def watch(self, operation: str, path: str) -> "_Watch":
        """A context that reports the StoreError that leaves it."""
        return _Watch(self, operation, path)

    def report(self, operation: str, path: str, error: StoreError) -> None:
        message = error.message
        self.by_reason[error.reason.value] += 1
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self.last = LastError(now, operation, error.reason.value, message)
        digest = sha256(path.encode())
        details = {"errno": error.reason.errno, "path_sha256": digest, "message": message}
        event = FailureEvent("mutation_error", operation, error, details, path)
        event.log(log, f"{operation} {path!r} failed ({error.reason.value}): {message}")

    def keep_draft(self, file: File, cause: str, *, incomplete: bool = False) -> None:
        """Put the unsaved bytes of `file` in recovery."""
        draft = file.draft
        if draft is None or not (content := draft.unsaved):
            return
        unsaved = Unsaved(
            file.path,
            content,
            cause,
            file.base_sha256,
            append=draft.appended_at is not None,
            may_be_stored=draft.unsettled is not None,
            incomplete=incomplete,
        )
        self.failed_saves += not draft.copies
        digest = sha256(content)
        if digest in draft.copies:
            return
        copy = self._keep(unsaved)
        if copy and copy.append and not incomplete:
            self._drop_copies(draft)  # it begins with their bytes, which must be applied only once
        draft.copies[digest] = copy

    def keep(self, unsaved: Unsaved) -> None:
        self.failed_saves += 1
        self._keep(unsaved)

    def withdraw_copies(self, file: File) -> None:
        """A later try stored the draft, so applying its copies would repeat or undo it."""
        if file.draft is None or not file.draft.copies:
            return
        self.failed_saves -= 1
        self._drop_copies(file.draft)

    def _drop_copies(self, draft: Draft) -> None:
        for copy in filter(None, draft.copies.values()):
            try:
                self._recovery.folder.drop(copy)
            except OSError as error:
                log.warning("can't remove the spare recovery copy %s: %s", copy.id, error)
        draft.copies.clear()

    def _keep(self, unsaved: Unsaved) -> Copy | None:
        folder = self._recovery.folder
        size = len(unsaved.content)
        try:
            copy = folder.keep(self._recovery.store, self._recovery.scope, unsaved)
        except OSError as error:
            self.unrecovered_saves += 1
            log.critical(
                "DATA NOT KEPT: %d unsaved bytes of %r don't fit the recovery folder %s: %s. "
                "Make room with `recover list` and `recover drop`",
                *(size, unsaved.path, folder.path, error.strerror),
            )
            return None
        log.warning(
            "%d unsaved bytes of %r are kept in %s%s; see `recover show %s`",
            *(size, unsaved.path, folder.data_path(copy)),
            ", though they may have been stored" if unsaved.may_be_stored else "",
            copy.id,
        )
        return copy


@dataclass(slots=True)
class _Watch:
    """A class and not a generator, since every call passes through one."""

    failures: Failures
    operation: str
    path: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, StoreError):
            self.failures.report(self.operation, self.path, error)
