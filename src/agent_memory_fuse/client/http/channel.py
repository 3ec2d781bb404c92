"""Calls to the service: signed, verified, counted and tried again."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec
import trio

from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.auth.signing import Signer
from agent_memory_fuse.client.http.clock import least_offset, skew_complaint, skew_of
from agent_memory_fuse.client.http.limiter import WriteLimiter
from agent_memory_fuse.client.http.refusals import is_missing, loggable, refusal, restate
from agent_memory_fuse.client.http.retry import Retry
from agent_memory_fuse.client.http.transport import (
    REPLY_TIMEOUT,
    Reply,
    Silence,
    Transport,
    UnusableReply,
)
from agent_memory_fuse.model.credentials import Credential
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.scope import Scope

log = logging.getLogger(__name__)

T = TypeVar("T")
Fields = dict[str, Any]

SPARE_AFTER = 6.0  # seconds without a reply, after which a read is sent a second time
_SLOW_REPLY = REPLY_TIMEOUT / 2  # after which a spare may need more than the first try's time


@dataclass(frozen=True, slots=True)
class Request(Generic[T]):
    """Fields that are None are left out. `read` raises ValueError for a reply that is wrong."""

    action: str
    fields: Fields
    read: Callable[[bytearray], T]
    timeout: float = REPLY_TIMEOUT

    def encode(self) -> bytes:
        try:
            return msgspec.json.encode({k: v for k, v in self.fields.items() if v is not None})
        except UnicodeEncodeError:
            message = f"{self.action} was given text that is not valid Unicode"
            raise StoreError(Reason.INVALID_ENCODING, message) from None


@dataclass(slots=True)
class Counters:
    """Every try counts, also one that a retry made good. "No such file" is not an error."""

    requests: Counter[str] = field(default_factory=Counter)
    errors: Counter[Reason] = field(default_factory=Counter)
    throttled_at: float = -math.inf  # on trio's clock


class Channel:
    def __init__(
        self, transport: Transport, keyring: Keyring, instance: str, region: str | None
    ) -> None:
        self.transport = transport
        self.counters = Counters()
        self.limiters = WeakValueDictionary[tuple[str, Scope], WriteLimiter]()  # by store and scope
        self.clock_skew: float | None = None  # how far ahead the service's last dated reply was
        self.clock_offset: float | None = None  # what to add to our time to get the service's
        self.erases_any_scope = False  # at once, which only our own service offers
        self._is_slow = False  # judging by its latest reply
        self.keyring = keyring
        self._instance = instance
        self._region = region
        self._signer = Signer(keyring.current, instance, region, time.time())
        self._proven: Credential | None = None  # what the latest try used, unless that failed
        self._is_locked_out = False  # even reading files is refused
        self._readmissions = 0

    @property
    def admission(self) -> object:
        """Changes when the credential is replaced, or is accepted again after a lockout."""
        return self.keyring.replacements, self._readmissions

    @property
    def in_doubt(self) -> bool:
        """Whether the latest request failed, or the credential has changed since."""
        return self._proven != self.keyring.current

    async def read(self, request: Request[T], retry: Retry | None = None) -> T:
        """Send a request that changes nothing, or nothing more when it is repeated."""
        began, own = trio.current_time(), retry.for_request() if retry else Retry()
        try:
            while isinstance(outcome := await self._send_twice(request, own.deadline), StoreError):
                outcome.outcome_open = False
                if isinstance(outcome, Silence):
                    raise outcome  # The spare was its second try.
                await own.pause_after(outcome)
            return outcome
        finally:
            if retry:
                retry.excuse(trio.current_time() - began)

    async def _send_twice(self, request: Request[T], deadline: float) -> T | StoreError:
        """A request that is stuck can't be told from a slow one, so it races a second copy."""
        outcomes: list[T | StoreError] = []

        async def send_spare() -> None:
            await trio.sleep(SPARE_AFTER)
            await self.transport.hang_up()
            await race(is_spare=True)

        async def race(*, is_spare: bool) -> None:
            try:
                outcomes.insert(0, await self.send(request, deadline))
            except StoreError as error:
                if is_spare and (error.retryable or isinstance(error, UnusableReply)):
                    outcomes.append(error)
                    return  # The first may yet do better.
                outcomes.insert(len(outcomes) if error.retryable else 0, error)
                if isinstance(error, Silence) and self._is_slow:
                    return  # The spare needs its full time too.
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send_spare)
            await race(is_spare=False)
        return outcomes[0]

    async def send_at_most_once(self, request: Request[T]) -> T:
        """Send a write that has no guard, again only while it is certain that it did nothing."""
        retry = Retry(math.inf)
        # A connection that died while idle would leave the outcome open for no good reason.
        await self.transport.hang_up()
        while True:
            try:
                return await self.send(request, retry.deadline)
            except StoreError as error:
                if error.outcome_open:
                    raise
                await retry.pause_after(error)

    async def send(self, request: Request[T], deadline: float) -> T:
        """One try, and a second if the credential was refused and could be renewed."""
        credential = self.keyring.current
        try:
            return await self._try(request, credential, deadline)
        except StoreError as error:
            if error.reason is not Reason.AUTH_REJECTED:
                raise
            with trio.move_on_at(deadline):
                await self.keyring.renew(credential)
            if self.keyring.current == credential:
                raise
        helped = True
        try:
            return await self._try(request, self.keyring.current, deadline)
        except StoreError as error:
            helped = error.reason is not Reason.AUTH_REJECTED
            raise
        finally:
            if helped:
                self.keyring.renewal_helped()

    async def _try(self, request: Request[T], credential: Credential, deadline: float) -> T:
        action, body, now = request.action, request.encode(), time.time()
        if trio.current_time() >= deadline:
            await trio.lowlevel.checkpoint_if_cancelled()
            raise StoreError(Reason.TIMEOUT, f"there was no time left to send {action}")
        if not self._signer.serves(credential, now):
            self._signer = Signer(credential, self._instance, self._region, now)
        signer = self._signer
        self.counters.requests[action] += 1
        try:
            headers = signer.headers(action, body, now)
            sent_at = trio.current_time()
            reply = await self.transport.post(action, headers, body, deadline, request.timeout)
            self._proven = credential
            answer = self._interpret(request, reply, signer, trio.current_time() - sent_at)
        except StoreError as error:
            if error.reason is Reason.AUTH_REJECTED and action in ("GetItem", "ListItems"):
                self._is_locked_out = True
            # Many a good credential may not read history, and must not raise an alarm.
            if error.reason is Reason.AUTH_REJECTED and "ItemVersion" not in action:
                self.keyring.note_refusal(credential, error)
            if not is_missing(error) or action == "ListItems":
                self._proven = None
                self.counters.errors[error.reason] += 1
                if error.reason is Reason.THROTTLED:
                    self.counters.throttled_at = trio.current_time()
                level = logging.WARNING if isinstance(error, UnusableReply) else logging.DEBUG
                log.log(level, "%s", error)
            raise
        if self._is_locked_out:
            self._is_locked_out = False
            self._readmissions += 1
        return answer

    def _interpret(self, request: Request[T], reply: Reply, signer: Signer, waited: float) -> T:
        action, credential = request.action, signer.credential
        if (skew := skew_of(reply.headers)) is not None:
            self.clock_skew, self.clock_offset = skew, least_offset(skew, waited)
        self._is_slow = waited > _SLOW_REPLY
        wrong_clock = skew_complaint(skew) if signer.signs else None

        if reply.status != 200:
            # The service may echo a request, and file content must stay out of the log.
            error = refusal(action, reply, credential, quote=request.fields.get("content") is None)
            if wrong_clock and error.reason in (Reason.AUTH_REJECTED, Reason.VALIDATION_FAILED):
                raise restate(error, Reason.AUTH_REJECTED, f"{error.message} ({wrong_clock})")
            raise error

        objection = signer.objection(action, reply.headers, reply.body) or wrong_clock
        if objection is None:
            self.erases_any_scope = reply.headers.get("x-amf-erases") == "any-scope"
            try:
                return request.read(reply.body)
            except (ValueError, OverflowError, RecursionError) as error:
                objection = loggable(str(error), credential)
        unusable = UnusableReply(action, objection or "it is malformed")
        unusable.http_status = reply.status
        unusable.request_id = loggable(reply.headers.get("x-ots-requestid"), credential)
        raise unusable
