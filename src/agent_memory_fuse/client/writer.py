"""Carrying one guarded write through to a known outcome."""

import trio

from agent_memory_fuse.client.http.channel import Request
from agent_memory_fuse.client.http.limiter import WriteLimiter
from agent_memory_fuse.client.http.refusals import is_missing, restate
from agent_memory_fuse.client.http.retry import SETTLE_WINDOW
from agent_memory_fuse.client.lost_reply.verdict import Inquiry, Verdict
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Item


class GuardedWrite:
    """One write, however many requests it takes.

    While a copy may have landed, no other is sent until settling has shown that none did.
    The guard alone would not do: a path can be free again, and a hash can come back.
    """

    def __init__(self, inquiry: Inquiry, request: Request[Item], limiter: WriteLimiter) -> None:
        self._inquiry = inquiry
        self._reader, self._change, self._retry = inquiry.reader, inquiry.change, inquiry.retry
        self._request = request
        self._limiter = limiter
        self._doubt: StoreError | None = None  # why a copy may have landed

    async def carry_out(self, *, again: bool) -> Item:
        """The version that the write made; for a deletion, the last one. Raises StoreError."""
        if again:
            self._start_doubting(StoreError(Reason.TIMEOUT, "an earlier try got no answer"))
        try:
            return await self._persist()
        except StoreError as error:
            if self._doubt is None:
                raise
            raise left_open(error, error if error.retryable else self._doubt) from None

    async def _persist(self) -> Item:
        failure = self._doubt
        while True:
            if failure is not None and (made := await self._review(failure)):
                return made
            try:
                return await self._send()
            except StoreError as error:
                failure = error
            if failure.outcome_open:
                self._start_doubting(failure)
            try:
                await self._retry.pause_after(failure)
            except StoreError:
                # No more copies are sent, but one that was may still be found or ruled out.
                if self._doubt is not None and (made := await self._review(failure)):
                    return made
                if _is_final(failure):
                    self._doubt = None
                raise

    async def _send(self) -> Item:
        began, listings_before = trio.current_time(), self._reader.listings
        try:
            async with self._limiter.take(self._retry.deadline):
                return await self._reader.channel.send(self._request, self._retry.deadline)
        except StoreError as error:
            if error.outcome_open or error.http_status:  # The service is slow, rather than away.
                self._retry.excuse(trio.current_time() - began)
            if not is_missing(error) or self._change.base is None:
                raise
            await self._reader.prove_store(listings_before, self._retry)
            raise restate(error, Reason.STALE_VERSION, "the file is gone") from None

    async def _review(self, failure: StoreError) -> Item | None:
        """Return the version if a copy landed, or None if another may be sent. Else raise."""
        # The service also answers a failed guard with a lock conflict.
        if self._doubt is None and failure.reason is not Reason.LOCK_CONFLICT:
            return None
        live = await self._inquiry.live_item()
        while self._doubt is not None:
            verdict = await self._inquiry.verdict(live)
            if isinstance(verdict, Item):
                return verdict
            if verdict is Verdict.ABSENT:
                break
            message = f"{self._doubt.message}, and history does not show what became of it"
            await self._retry.pause_after(restate(self._doubt, _passing(self._doubt), message))
        if self._change.guard_holds(live):
            if self._doubt is None and await self._is_destination_taken():
                raise restate(failure, Reason.ALREADY_EXISTS, "another file has the name")
            return None
        self._doubt = None  # With the guard broken, a copy still on its way cannot land either.
        if self._change.base is None:
            raise restate(failure, Reason.ALREADY_EXISTS, "another writer has taken the name")
        raise restate(failure, Reason.STALE_VERSION, "another writer has changed the file")

    async def _is_destination_taken(self) -> bool:
        base, path = self._change.base, self._change.path
        is_rename = base is not None and base.path != path
        return is_rename and await self._reader.find({"path": path}, self._retry) is not None

    def _start_doubting(self, cause: StoreError) -> None:
        self._inquiry.note_copy_in_doubt()
        self._doubt = cause
        self._retry.window = SETTLE_WINDOW


def left_open(error: StoreError, cause: StoreError) -> StoreError:
    message = f"{error.message}; the write may have been stored"
    return restate(error, _passing(cause), message, outcome_open=True)


def _passing(cause: StoreError) -> Reason:
    return cause.reason if cause.retryable else Reason.SERVER_ERROR


def _is_final(failure: StoreError) -> bool:
    """Whether the service judged the write itself, as it would judge every other copy."""
    return failure.is_about_the_request or failure.reason is Reason.READ_ONLY_STORE
