"""The vendor's SDK is the judge of both directions."""

import base64
import hashlib
import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest
from tablestore_agent_storage import auth as sdk

from agent_memory_fuse.client.auth.signing import Signer
from agent_memory_fuse.model.credentials import parse_credential
from agent_memory_fuse.model.errors import Reason
from tests.client.scripted import API_KEY, error, fails, item, keyring_of, scripted_store

NOW = datetime(2026, 1, 2, 23, 59, 59, tzinfo=UTC)
STS = "sts:the-id:the-secret:the:token"
both_versions = pytest.mark.parametrize("region", [None, "cn-hangzhou"])


def sdk_signer(region, now):
    return sdk.SignV4(region, sign_date=f"{now:%Y%m%d}") if region else sdk.SignV2()


def signed_reply(region, *, secret="the-secret", age=timedelta(0), changed=None, body=None):
    def reply(request):
        now, signed_body = datetime.now(UTC), json.dumps(item()).encode()
        context = sdk.RequestContext(
            sdk.Credentials("the-id", secret), request.headers.get("x-ots-signdate")
        )
        headers = {
            "X-OTS-ContentMD5": base64.b64encode(hashlib.md5(signed_body).digest()).decode(),
            "x-ots-requestid": "request-1",
            "x-ots-date": sdk.build_date_header(now - age),
            "x-ots-contenttype": "json",
        }
        signer = sdk_signer(region, now)
        key = signer.get_signing_key(context)
        signature = signer.make_response_signature(request.url.path, headers, key)
        headers |= {"Authorization": f"OTS the-id:{signature}"} | (changed or {})
        return httpx.Response(200, content=body or signed_body, headers=headers)

    return reply


@both_versions
@pytest.mark.parametrize("text", ["aksk:the-id:the-secret", STS])
def test_our_headers_equal_the_sdks(text, region):
    credential, body = parse_credential(text.encode()), '{"path": "/é.md"}'.encode()
    context = sdk.RequestContext(
        sdk.Credentials(credential.key_id, credential.secret, credential.token or None)
    )
    theirs = sdk.build_request_headers(
        body, "/GetItem", "local", context, sdk_signer(region, NOW), "agent", now=NOW
    )
    signer = Signer(credential, "local", region, NOW.timestamp())
    ours = signer.headers("GetItem", body, NOW.timestamp())
    assert ours == {name: value for name, value in theirs.items() if name.startswith("x-ots-")}


def test_a_key_serves_until_midnight():
    credential = parse_credential(STS.encode())
    signer = Signer(credential, "local", "cn-hangzhou", NOW.timestamp() - 3600)
    assert signer.serves(credential, NOW.timestamp())
    assert not signer.serves(credential, NOW.timestamp() + 1)


async def test_an_api_key_signs_nothing():
    async with scripted_store(item()) as (store, script):
        await store.get("/a.md", with_content=False)
    sent = {k: v for k, v in script.requests[0].headers.items() if k.startswith("x-ots-")}
    assert sent == {"x-ots-instancename": "local", "x-ots-apikey": API_KEY}


@both_versions
async def test_a_reply_is_checked_with_the_key_that_signed_the_request(region):
    keyring = keyring_of(STS)

    def rotate_meanwhile(request):
        keyring.rotate(b"sts:another:secret:token")
        return signed_reply(region)(request)

    async with scripted_store(rotate_meanwhile, keyring=keyring, region=region) as (store, script):
        assert await store.get("/a.md", with_content=False)
    assert len(script.requests) == 1


@both_versions
@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"secret": "another"}, "signature"),
        ({"changed": {"Authorization": ""}}, "signature"),
        ({"changed": {"x-ots-requestid": "request-2"}}, "signature"),
        ({"body": json.dumps(item(text="forged")).encode()}, "MD5"),
        ({"age": timedelta(minutes=20)}, "clock is 20 minutes ahead"),
        ({"age": timedelta(minutes=-20)}, "clock is 20 minutes behind"),
    ],
)
async def test_a_reply_that_cannot_be_trusted_fails_the_call(region, flaw, cause, autojump_clock):
    reply = signed_reply(region, **flaw)
    async with scripted_store(reply, keyring=keyring_of(STS), region=region) as (store, _):
        with fails(Reason.UNKNOWN, match=cause):
            await store.get("/a.md", with_content=False)


async def test_clock_skew_is_named_as_the_cause_of_a_refusal():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    reply = error(403, "OTSAuthFailed", date=date)
    async with scripted_store(reply, keyring=keyring_of(STS)) as (store, _):
        with fails(Reason.AUTH_REJECTED, match="clock skew"):
            await store.list_page("/")
