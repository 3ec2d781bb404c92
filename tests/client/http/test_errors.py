"""The error table, retries and their bounds."""

import errno
import random

import httpx
import pytest
import trio

from agent_memory_fuse.model.errors import Reason, StoreError
from tests.client.scripted import (
    API_KEY,
    BASE,
    Script,
    connected,
    error,
    fails,
    item,
    listing,
    scripted_store,
    silence,
)

THROTTLES = [
    "OTSServerBusy",
    "OTSOperationThrottled",
    "OTSNotEnoughCapacityUnit",
    "OTSRowOperationConflict",
    "OTSOperationConflict",
    "OTSPartitionUnavailable",
    "OTSTableNotReady",
    "OTSQuotaExhausted",
    "OTSCapacityUnitExhausted",
]
TABLE = [
    (409, "READ_ONLY_STORE", errno.EROFS, "config"),
    (409, "FILE_MEMORY_ARCHIVED", errno.EROFS, "config"),
    (409, "QUOTA_EXCEEDED", errno.ENOSPC, "rejected"),
    (409, "PATH_EXISTS", errno.EEXIST, "rejected"),
    (400, "PATH_EXISTS", errno.EEXIST, "rejected"),
    (409, "PRECONDITION_FAILED", errno.ESTALE, "rejected"),
    (409, "SHA_MISMATCH", errno.ESTALE, "rejected"),
    (409, "SOMETHING_NEW", errno.ESTALE, "rejected"),
    (409, "LOCK_CONFLICT", errno.EAGAIN, "retryable"),
    (413, None, errno.EFBIG, "rejected"),
    (404, "NOT_FOUND", errno.ENOENT, "config"),
    (404, "OTSObjectNotExist", errno.ENOENT, "config"),
    (404, None, errno.ENOENT, "config"),
    (400, "OTSParameterInvalid", errno.EINVAL, "config"),
    (400, "INVALID_PARAMETER", errno.EINVAL, "config"),
    (400, "VALIDATION_ERROR", errno.EINVAL, "config"),
    (400, "BAD_REQUEST", errno.EINVAL, "config"),
    (400, "OTSResponseFail", errno.EINVAL, "config"),
    (403, "OTSValidationFail", errno.EINVAL, "config"),
    (401, None, errno.EACCES, "auth"),
    (403, "OTSAuthFailed", errno.EACCES, "auth"),
    (403, "SOMETHING_NEW", errno.EACCES, "auth"),
    (408, "OTSRequestTimeout", errno.EAGAIN, "retryable"),
    (408, None, errno.EAGAIN, "retryable"),
    (409, "CONFLICT", errno.EAGAIN, "retryable"),
    (429, None, errno.EAGAIN, "retryable"),
    *[(status, code, errno.EAGAIN, "retryable") for code in THROTTLES for status in (403, 503)],
    (500, "OTSInternalServerError", errno.EAGAIN, "retryable"),
    (503, None, errno.EAGAIN, "retryable"),
    (307, None, errno.EIO, "unknown"),
    (418, None, errno.EIO, "unknown"),
]


@pytest.mark.parametrize(("status", "code", "number", "failure_class"), TABLE)
async def test_every_row_of_the_error_table(status, code, number, failure_class, autojump_clock):
    async with scripted_store(error(status, code, location="/elsewhere")) as (store, script):
        with pytest.raises(StoreError) as caught:
            await store.list_page("/")
    failure = caught.value
    assert (failure.reason.errno, failure.reason.failure_class) == (number, failure_class)
    assert (failure.http_status, failure.service_code) == (status, code)
    assert (failure.request_id, failure.outcome_open) == ("from-body", False)
    assert (len(script.requests) > 1) == (failure_class == "retryable")


async def test_the_request_id_in_the_header_wins(autojump_clock):
    async with scripted_store(error(400, **{"x-ots-requestid": "from-header"})) as (store, _):
        with fails(Reason.VALIDATION_FAILED) as caught:
            await store.list_page("/")
    assert caught.value.request_id == "from-header"


async def test_what_the_service_says_is_made_safe_to_log(autojump_clock):
    said = f"bad key {API_KEY}\n\x1b[2J" + "x" * 5000
    async with scripted_store(error(403, said, said)) as (store, _):
        with fails(Reason.AUTH_REJECTED, match="bad key") as caught:
            await store.list_page("/")
    logged = caught.value.message + caught.value.service_code
    assert logged.isprintable()
    assert API_KEY not in logged
    assert len(logged) < 1000


async def test_content_that_the_service_echoes_stays_out_of_the_error(autojump_clock):
    async with scripted_store(error(400, "BAD_REQUEST", "cannot store: diary")) as (store, _):
        with fails(Reason.VALIDATION_FAILED, match="BAD_REQUEST") as caught:
            await store.create("/a.md", b"diary")
    assert "diary" not in caught.value.message


async def test_a_write_with_no_content_passes_on_the_services_words(autojump_clock):
    async with scripted_store(error(400, "BAD_REQUEST", "an odd name")) as (store, _):
        with fails(Reason.VALIDATION_FAILED, match="an odd name"):
            await store.rename(BASE, "/b.md")


async def test_content_that_is_not_utf8_is_never_sent(autojump_clock):
    async with scripted_store(item()) as (store, script):
        with fails(Reason.INVALID_ENCODING):
            await store.create("/a.md", b"\xff")
    assert script.requests == []


@pytest.mark.parametrize(
    ("reply", "reason", "outcome_open", "read_bound", "write_bound"),
    [
        (httpx.ConnectError("refused"), Reason.NETWORK, False, 5, 5),
        (httpx.ConnectTimeout("silent"), Reason.TIMEOUT, False, 5, 5),
        (error(429), Reason.THROTTLED, False, 5, 5),
        (error(503, "OTSServerBusy"), Reason.THROTTLED, False, 5, 5),
        (error(409, "LOCK_CONFLICT"), Reason.LOCK_CONFLICT, False, 31, 31),
        (httpx.ReadError("reset"), Reason.NETWORK, True, 5, 10),
        (httpx.Response(502, html="<h1>Bad Gateway</h1>"), Reason.SERVER_ERROR, True, 5, 10),
        (silence, Reason.TIMEOUT, True, 31.1, 62.1),
    ],
)
async def test_an_outage_ends_within_its_bound(
    reply, reason, outcome_open, read_bound, write_bound, autojump_clock
):
    async with scripted_store(reply) as (store, script):
        with fails(reason):
            await store.get("/a.md", with_content=False)
        assert read_bound - 1 < (began := trio.current_time()) <= read_bound
        with fails(reason, outcome_open=outcome_open):
            await store.update(BASE, b"new")
        assert write_bound - 1 < trio.current_time() - began <= write_bound
        script.replies = [item()]
        assert await store.get("/a.md", with_content=False)


@pytest.mark.parametrize("bound", [0.01, 1, 7])
@pytest.mark.parametrize(
    ("reply", "reason"), [(silence, Reason.TIMEOUT), (error(500), Reason.SERVER_ERROR)]
)
async def test_a_call_fails_before_the_callers_deadline_can_cancel_it(
    bound, reply, reason, autojump_clock
):
    async with scripted_store(reply) as (store, _):
        with trio.fail_after(bound), fails(reason):
            await store.list_page("/")
        with trio.fail_after(bound), fails(reason, outcome_open=True):
            await store.delete(BASE)


async def test_a_cancelled_caller_is_cancelled(autojump_clock):
    async with scripted_store(item()) as (store, script):
        with trio.CancelScope() as scope:
            scope.cancel()
            await store.list_page("/")
    assert (scope.cancelled_caught, script.requests) == (True, [])


@pytest.mark.parametrize("later", [error(403), error(418), httpx.ConnectError("refused")])
async def test_an_open_outcome_stays_open_whatever_ends_the_call(later, autojump_clock):
    async with scripted_store(error(500), later) as (store, _):
        with pytest.raises(StoreError, match="may have been stored") as caught:
            await store.update(BASE, b"new")
    assert (caught.value.outcome_open, caught.value.retryable) == (True, True)


async def test_a_tenth_of_requests_failing_fails_under_one_call_in_a_hundred(autojump_clock):
    dice, failures = random.Random(1), 0
    faults = [error(500), error(429), httpx.ReadError("reset"), {"odd": 1}, None]

    def flaky(request):
        return (dice.choice(faults) or silence(request)) if dice.random() < 0.1 else item()

    async with scripted_store(flaky) as (store, _):
        for _ in range(500):
            try:
                await store.get("/a.md", with_content=False)
            except StoreError:
                failures += 1
    assert failures < 5


async def test_tries_and_their_errors_are_counted(autojump_clock):
    script = Script(error(429), error(500), error(404, "NOT_FOUND"), listing(), item())
    await trio.sleep(7)
    async with connected(script) as connection:
        assert connection.store.throttled_at == float("-inf")
        assert await connection.store.get("/a.md", with_content=False) is None
        await connection.store.create("/a.md", b"text")
    assert connection.counters.requests == {"GetItem": 3, "ListItems": 1, "AddItem": 1}
    assert connection.counters.errors == {Reason.THROTTLED: 1, Reason.SERVER_ERROR: 1}
    assert connection.store.throttled_at == 7
