"""The recovery copies of one mount's failed saves, and which of those saves still count as failed.

Each call decides at once what is to be done. Its disk work follows in a thread, in the order of the
calls, and can't be cancelled: the caller may be at its deadline.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from agent_memory_fuse.model.changes import Attempt, Write, WriteKind
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.recovery.folder import DamagedRecord, ScopeRecovery
from agent_memory_fuse.recovery.record import Copy, Sent
from agent_memory_fuse.recovery.superseded import Edit, superseded_by

log = logging.getLogger(__name__)

T = TypeVar("T")

_REMEMBERED_APPENDS = 1024


@dataclass(frozen=True, slots=True)
class _Kept:
    copy: Copy
    save: str  # names the `Write`, by the id of its first copy


class CopyTracker:
    def __init__(self, recovery: ScopeRecovery) -> None:
        self.unrecovered_saves = 0
        # A mount's saves that a program may still try again.
        self.open_saves: Callable[[], Iterable[Write]] = tuple
        self._recovery = recovery
        self._folder = recovery.folder
        self._turn = trio.StrictFIFOLock()
        self._last_time = datetime.now(UTC)
        self._kept: dict[str, _Kept] = {}  # those that didn't fit too
        self._unfit: dict[str, Copy | None] = {}  # by id: the record, until it is tried again
        self._failed: dict[str, set[str]] = {}  # by save: its copies that aren't superseded
        self._reserved: dict[str, ExitStack] = {}  # the appends of open saves
        self._edits: dict[str, dict[str, Edit]] = {}  # by path, of copies that aren't superseded
        self._repeatable: dict[object, str] = {}
        self._by_effect: dict[object, set[str]] = {}  # the copies that have such an attempt
        self._appended = deque[tuple[Sent, set[str]]](maxlen=_REMEMBERED_APPENDS)

    @property
    def failed_saves(self) -> int:
        return len(self._failed)

    def failed(self) -> set[str]:
        """A name for each save that counts as failed."""
        return set(self._failed)

    def given_up(self) -> set[str]:
        """Those of `failed` that nobody will try again."""
        return self.failed() - {k.save for write in self.open_saves() for k in self._of(write)}

    def release_given_up(self) -> None:
        """Let commands apply the appends that no program will try again."""
        if self._reserved:
            still_open = {kept.copy.id for write in self.open_saves() for kept in self._of(write)}
            for copy_id in self._reserved.keys() - still_open:
                self._reserved.pop(copy_id).close()

    def is_outdone(self, copy: Copy, sent: Sent) -> bool:
        """Whether the version that `sent` would have made is known to be another append's."""
        return any(
            made.effect == sent.effect and made.time >= sent.time and copy.id not in own_copies
            for made, own_copies in self._appended
        )

    async def keep(self, write: Write, cause: str) -> None:
        """Put the bytes of `write` in recovery. They are durable on return."""
        copy, content, base = self._enter(write, cause), write.content, _base_text(write)
        if copy is None:
            if self._turn.locked():  # an earlier call may still be writing them
                await self._on_disk(lambda: None)
            return

        reservation = self._reserved.pop(copy.id, ExitStack())
        reservation.close()  # of a try that didn't fit

        def store() -> tuple[OSError | None, Edit | None]:
            if copy.append:
                reservation.push(self._folder.reserve(copy.id))
            error = self._store(copy, content, base)
            return error, None if error or copy.append else Edit.between(copy.path, base, content)

        error, edit = await self._on_disk(store)
        self._conclude(copy, error)
        if copy.append:
            self._reserved[copy.id] = reservation
            self.release_given_up()
        if edit and copy.id in self._kept:
            self._edits.setdefault(copy.path, {})[copy.id] = edit

    def keep_now(self, write: Write, cause: str) -> None:
        """As `keep`, for the end of a mount, when there are no other calls to hold up."""
        if copy := self._enter(write, cause):
            self._conclude(copy, self._store(copy, write.content, _base_text(write)))

    async def withdraw_copies(self, write: Write) -> None:
        """A later try stored the write, so applying its copies would repeat or undo it."""
        spare = [kept.copy.id for kept in self._of(write)]
        write.copies.clear()
        with ExitStack() as until_dropped:
            for copy_id in spare:
                self._forget(copy_id)
                if copy_id in self._reserved:
                    until_dropped.push(self._reserved.pop(copy_id))
            await self._change_each(spare, self._folder.drop)

    async def note_saved(self, write: Write, content: bytes) -> None:
        """`write` has succeeded, and left `content` in its file."""
        path = write.path
        self._part_from_other_texts(write)
        await self.withdraw_copies(write)
        superseded = superseded_by(path, content, self._edits.get(path, {}))
        for copy_id in superseded:
            self._stop_counting(self._kept[copy_id])
            log.info("a later save of %r supersedes the recovery copy %s", path, copy_id)
        await self._amend_each(superseded, lambda copy: replace(copy, superseded=True))

    async def note_landed(self, write: Write, attempt: Attempt) -> None:
        """Another save's equal attempt didn't land then, though history would make it seem so."""
        if not (write.kind is WriteKind.APPEND or self._by_effect):
            return
        made = Sent.of(attempt, write.path, 0, self._recovery.origin, self._recovery.session)
        own = set(write.copies)
        if write.kind is WriteKind.APPEND:
            self._appended.append((replace(made, time=datetime.now(UTC)), own))
        others = self._by_effect.pop(made.effect, set()) - own
        await self._amend_each(list(others), lambda copy: copy.without_attempts_like(made))

    def _of(self, write: Write) -> list[_Kept]:
        return [self._kept[copy_id] for copy_id in write.copies if copy_id in self._kept]

    def _part_from_other_texts(self, write: Write) -> None:
        """Only an open file's text may change and still be one save.

        A side file that is filled anew before its rename is tried again holds another.
        """
        if not write.copies or write.kind is WriteKind.APPEND:
            return
        if not any(write is save for save in self.open_saves()):
            digest = sha256(write.content)
            write.copies = [k.copy.id for k in self._of(write) if k.copy.sha256 == digest]

    def _enter(self, write: Write, cause: str) -> Copy | None:
        """Count the failure. Returns the record to store, unless there is nothing new to keep."""
        if write.base and not write.content:
            return None
        # Copies apply in the order of their times, whatever the clock does.
        self._last_time = max(datetime.now(UTC), self._last_time + timedelta(microseconds=1))
        copy = Copy.of(write, cause, self._last_time, self._recovery.origin, self._recovery.session)
        self._part_from_other_texts(write)
        earlier = self._of(write)
        same = next((k for k in reversed(earlier) if k.copy.sha256 == copy.sha256), None)
        if same and _outcome(same.copy) == _outcome(copy):
            if unfit := self._unfit.get(same.copy.id):  # there may be room by now
                self._unfit[unfit.id] = None
            return unfit
        if copy.append:  # it has all that is left of their bytes, which must be applied only once
            replaces = [kept.copy.id for kept in earlier]
        else:
            replaces = [same.copy.id] if same else []
            if repeated := self._repeatable.get(_sameness(copy)):
                replaces.append(repeated)
        incomplete = copy.incomplete or bool(same and same.copy.incomplete)
        copy = replace(copy, replaces=tuple(dict.fromkeys(replaces)), incomplete=incomplete)
        self._kept[copy.id] = kept = _Kept(copy, earlier[0].save if earlier else copy.id)
        self._failed.setdefault(kept.save, set()).add(copy.id)
        if not (copy.append or copy.may_be_stored):
            self._repeatable[_sameness(copy)] = copy.id
        for sent in copy.attempts:
            self._by_effect.setdefault(sent.effect, set()).add(copy.id)
        write.copies = [*(k.copy.id for k in earlier), copy.id]
        return copy

    def _store(self, copy: Copy, content: bytes, base: bytes | None) -> OSError | None:
        try:
            self._folder.keep(copy, content, base)
        except OSError as error:
            return error
        return None

    def _conclude(self, copy: Copy, error: OSError | None) -> None:
        if error:
            if copy.id not in self._unfit:
                self.unrecovered_saves += 1
                log.critical(
                    "DATA NOT KEPT: %d unsaved bytes of %r don't fit the recovery folder %s: %s. "
                    "Make room with `recover list` and `recover drop`",
                    *(copy.size, copy.path, self._folder.path, error.strerror),
                )
            self._unfit[copy.id] = copy
            return
        for replaced in copy.replaces:
            self._forget(replaced)
        log.warning(
            "%d unsaved bytes of %r are kept in %s%s; see `recover show %s`",
            *(copy.size, copy.path, self._folder.data_path(copy)),
            ", though they may have been stored" if copy.may_be_stored else "",
            copy.id,
        )

    def _forget(self, copy_id: str) -> None:
        if (kept := self._kept.pop(copy_id, None)) is None:
            return
        self._stop_counting(kept)
        self._unfit.pop(copy_id, None)
        if self._repeatable.get(_sameness(kept.copy)) == copy_id:
            del self._repeatable[_sameness(kept.copy)]
        for sent in kept.copy.attempts:
            _discard(self._by_effect, sent.effect, copy_id)

    def _stop_counting(self, kept: _Kept) -> None:
        _discard(self._failed, kept.save, kept.copy.id)
        self._edits.get(kept.copy.path, {}).pop(kept.copy.id, None)

    async def _amend_each(self, ids: list[str], change: Callable[[Copy], Copy]) -> None:
        await self._change_each(ids, partial(self._folder.amend, change=change))

    async def _change_each(self, ids: list[str], change: Callable[[str], object]) -> None:
        def work() -> None:
            for copy_id in ids:
                try:
                    change(copy_id)
                except (OSError, DamagedRecord) as error:
                    log.warning("the recovery copy %s is out of date: %s", copy_id, error)

        if ids:
            await self._on_disk(work)

    async def _on_disk(self, work: Callable[[], T]) -> T:
        with trio.CancelScope(shield=True):
            async with self._turn:
                result = await trio.to_thread.run_sync(work)
        return result


def _base_text(write: Write) -> bytes | None:
    base = write.base or write.expected
    return base.content if base else None


def _outcome(copy: Copy) -> object:
    return (copy.may_be_stored, copy.attempts)


def _sameness(copy: Copy) -> object:
    """A replacing save that is refused again and again needs only its latest copy."""
    return (copy.path, copy.sha256, copy.base_sha256, copy.has_base, copy.incomplete)


def _discard(sets: dict[T, set[str]], key: T, copy_id: str) -> None:
    if key in sets:
        sets[key].discard(copy_id)
        if not sets[key]:
            del sets[key]
