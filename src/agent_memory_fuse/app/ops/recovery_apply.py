"""Applying recovery copies so that, whatever is killed and when, none is applied twice.

Each write is recorded in its copy before it is sent, and the next run looks for it in history.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from agent_memory_fuse.app.ops.context import Sender
from agent_memory_fuse.app.ops.recovery import CopyPlan, GetOrigin, PlanCopy, SendCopy
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.recovery.folder import DamagedRecord, RecoveryFolder
from agent_memory_fuse.recovery.record import Copy, Sent

_MOST_TRIES = 50  # while other writers keep getting ahead


class Applied(StrEnum):
    APPENDED = "appended to"
    SAVED = "saved as"
    MERGED = "merged into"
    ALREADY = "already in"


class CopyGone(ConfigError):
    """A later try of its save has stored it, or someone has dropped it."""


@dataclass(slots=True)
class Tally:
    """What has become of a scope's copies."""

    total: int = 0  # of those to apply
    done: int = 0
    superseded: int = 0
    elsewhere: int = 0
    errors: list[StoreError | ConfigError] = field(default_factory=list)


class CopyApplier:
    """To be made and used within the folder's `applying`."""

    def __init__(self, folder: RecoveryFolder, send: Sender) -> None:
        self._folder = folder
        self._send = send
        self.damaged: list[DamagedRecord] = []
        self._copies = folder.copies(self.damaged.append)
        self._by_effect: dict[object, set[str]] = {}
        for copy in self._copies:
            for sent in copy.attempts:
                self._by_effect.setdefault(sent.effect, set()).add(copy.id)

    def apply_all(
        self,
        report: Callable[[Copy, Applied | StoreError | ConfigError], None],
        *,
        merge: bool = False,
    ) -> Tally:
        """Oldest first. It goes on past a copy that is refused, and stops if the service fails."""
        origin = self._send(GetOrigin())
        here = [copy for copy in self._copies if copy.is_from(origin)]
        wanted = [copy for copy in here if not copy.superseded]
        tally = Tally(len(wanted), 0, len(here) - len(wanted), len(self._copies) - len(here))
        for copy in wanted:
            try:
                report(copy, self.apply(copy.id, merge=merge))
                tally.done += 1
            except CopyGone:
                tally.total -= 1
            except (StoreError, ConfigError) as error:
                report(copy, error)
                tally.errors.append(error)
                if isinstance(error, StoreError) and not error.is_about_the_request:
                    break
        return tally

    def apply(
        self, copy_id: str, *, to: str | None = None, force: bool = False, merge: bool = False
    ) -> Applied:
        """Save a copy, and drop it. Raises StoreError or ConfigError, and then it stays."""
        is_reserved = self._folder.is_reserved(copy_id)  # first: its mount may drop it and let go
        copy = self._amend(copy_id, lambda copy: copy)
        if is_reserved and to in (None, copy.path):
            objection = "is still open in a program, which may yet store these bytes"
            raise StoreError(Reason.STALE_VERSION, f"{copy.path} {objection}")
        content, base = self._read(copy, force=force)
        refused: tuple[Sent, StoreError] | None = None
        for _ in range(_MOST_TRIES):
            plan = self._send(PlanCopy(copy, content, base, to, force, merge))
            for sent in plan.landed:
                self._claim(copy, sent)
            if plan.next is None:
                self._folder.drop(copy.id)
                return Applied.ALREADY
            if refused and refused[0].effect == plan.next.effect:
                break  # no other writer was the cause
            try:
                self._record_and_send(copy, plan.next, plan)
            except StoreError as error:
                if not error.is_conflict:
                    raise
                refused = plan.next, error
                continue
            self._claim(copy, plan.next)
            self._folder.drop(copy.id)
            if copy.append:
                return Applied.APPENDED
            return Applied.MERGED if plan.merged else Applied.SAVED
        assert refused
        raise refused[1]

    def _record_and_send(self, copy: Copy, sent: Sent, plan: CopyPlan) -> None:
        self._amend(copy.id, lambda copy: copy.with_attempt(sent))
        try:
            self._send(SendCopy(sent.path, sent.base, plan.content))
        except StoreError as error:
            # A deadline or a bug may have cut the write short without saying so.
            if not (error.outcome_open or error.reason in (Reason.TIMEOUT, Reason.UNKNOWN)):
                self._amend(copy.id, lambda copy: copy.without_attempt(sent))
            raise

    def _claim(self, copy: Copy, landed: Sent) -> None:
        """One version stands for one copy, though others with equal bytes could have made it."""
        for other in self._by_effect.pop(landed.effect, set()) - {copy.id}:
            self._folder.amend(other, lambda twin: twin.without_attempts_like(landed))

    def _amend(self, copy_id: str, change: Callable[[Copy], Copy]) -> Copy:
        if (copy := self._folder.amend(copy_id, change)) is None:
            raise CopyGone(f"the recovery copy {copy_id} has just been stored or dropped")
        return copy

    def _read(self, copy: Copy, *, force: bool) -> tuple[bytes, bytes | None]:
        """Its bytes, and its base if that is there and whole."""
        path, base = self._folder.data_path(copy), None
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ConfigError(f"{path} can't be read: {error.strerror}") from None
        if sha256(content) != copy.sha256 and not force:
            raise ConfigError(f"{path} has been altered; pass --force to use it")
        with suppress(OSError):
            base = self._folder.base_path(copy).read_bytes()
        return content, base if base is not None and sha256(base) == copy.base_sha256 else None
