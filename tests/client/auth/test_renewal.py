import json
import logging
from datetime import UTC, datetime, timedelta

import pytest
import trio

from agent_memory_fuse.client.auth.keyring import RENEWAL_INTERVAL, Keyring
from agent_memory_fuse.model.errors import ConfigError, Reason
from tests.client.scripted import Script, connected, error, fails, item, keyring_of, scripted_store


class Source:
    def __init__(self, text, *, watched=False):
        self.text, self.watched, self.fetches = text, watched, 0

    async def fetch(self):
        self.fetches += 1
        await trio.sleep(0.1)
        if self.text is None:
            raise ConfigError("the provider is down")
        return self.text.format(n=self.fetches).encode()


class Gate:
    """A service that accepts one API key."""

    def __init__(self, key):
        self.key = key

    def __call__(self, request):
        return item() if request.headers["x-ots-apikey"] == self.key else error(403)


def expiring(key_id, **lifetime):
    expiry = (datetime.now(UTC) + timedelta(**lifetime)).isoformat()
    fields = {"AccessKeyId": key_id, "AccessKeySecret": "s", "SecurityToken": "t"}
    return "{" + json.dumps(fields | {"Expiration": expiry}) + "}"


async def test_calls_that_are_refused_together_share_one_renewal_and_succeed(autojump_clock):
    source, found = Source("key-{n}"), []
    keyring = await Keyring.from_source(source)
    async with scripted_store(Gate("key-2"), keyring=keyring) as (store, _):

        async def call():
            found.append(await store.get("/a.md", with_content=False))

        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(call)
    assert (len(found), source.fetches) == (10, 2)


async def test_a_refused_write_is_sent_again(autojump_clock):
    keyring = await Keyring.from_source(Source("key-{n}"))
    async with scripted_store(Gate("key-2"), keyring=keyring) as (store, script):
        await store.create("/a.md", b"text")
    assert script.actions == ["AddItem", "AddItem"]


async def test_a_refusal_right_after_a_renewal_that_helped_renews_again(autojump_clock):
    gate, keyring = Gate(None), await Keyring.from_source(Source("key-{n}"))
    async with scripted_store(gate, keyring=keyring) as (store, _):
        for gate.key in ("key-2", "key-3", "key-4"):
            assert await store.get("/a.md", with_content=False)


async def test_renewals_that_do_not_help_are_rate_limited(autojump_clock):
    source = Source("key-{n}")
    async with scripted_store(Gate(None), keyring=await Keyring.from_source(source)) as (store, _):
        for expected in (2, 3):
            for _ in range(5):
                with fails(Reason.AUTH_REJECTED):
                    await store.get("/a.md", with_content=False)
            assert source.fetches == expected
            await trio.sleep(RENEWAL_INTERVAL)


async def test_a_file_is_read_again_at_every_refusal(autojump_clock):
    source = Source("old", watched=True)
    async with scripted_store(Gate("new"), keyring=await Keyring.from_source(source)) as (store, _):
        with fails(Reason.AUTH_REJECTED):
            await store.get("/a.md", with_content=False)
        source.text = "new"
        assert await store.get("/a.md", with_content=False)


async def test_a_slow_provider_does_not_outlast_the_call(autojump_clock):
    source = Source("old")
    keyring = await Keyring.from_source(source)
    source.fetch = trio.sleep_forever
    async with scripted_store(Gate("new"), keyring=keyring) as (store, _):
        with trio.fail_after(3), fails(Reason.AUTH_REJECTED):
            await store.get("/a.md", with_content=False)


@pytest.mark.parametrize("output", [None, "", "Unauthorized", "aksk:id:secret"])
async def test_a_failing_provider_keeps_the_old_credential_and_is_logged(
    output, caplog, autojump_clock
):
    source = Source("sts:id:secret:token")
    keyring = await Keyring.from_source(source)
    old, source.text = keyring.current, output
    await keyring.renew(old)
    assert keyring.current is old
    assert "keeping the old credential" in caplog.text


async def test_a_provider_runs_before_the_expiry_and_the_service_hears_nothing(
    nursery, autojump_clock
):
    source, script = Source(expiring("id-{n}", hours=1)), Script(item())
    keyring = await Keyring.from_source(source)
    async with connected(script, keyring=keyring):
        nursery.start_soon(keyring.keep_fresh)
        await trio.sleep(50 * 60)
        assert keyring.current.key_id == "id-1"
        await trio.sleep(9 * 60)
        assert keyring.current.key_id == "id-2"
    assert script.requests == []


async def test_a_provider_that_failed_before_the_expiry_is_tried_again(nursery, autojump_clock):
    source = Source(expiring("first", seconds=60))
    keyring = await Keyring.from_source(source)
    nursery.start_soon(keyring.keep_fresh)
    source.text = None
    await trio.sleep(35)
    assert (source.fetches, keyring.current.key_id) == (2, "first")
    source.text = expiring("second", hours=1)
    await trio.sleep(35)
    assert keyring.current.key_id == "second"


async def test_a_provider_without_an_expiry_is_left_alone(nursery, autojump_clock):
    source = Source("key")
    nursery.start_soon((await Keyring.from_source(source)).keep_fresh)
    await trio.sleep(600)
    assert source.fetches == 1


async def test_a_file_undoes_a_rotation_only_when_it_changes(nursery, caplog, autojump_clock):
    source = Source("apikey:filed", watched=True)
    keyring = await Keyring.from_source(source)
    nursery.start_soon(keyring.keep_fresh)
    keyring.rotate(b"apikey:rotated")
    for source.text, expected in [("apikey:filed", "rotated"), ("", "rotated"), ("new", "new")]:
        await trio.sleep(10)
        assert keyring.current.secret == expected
    assert caplog.text.count("renewal failed") == 1


async def test_the_next_request_uses_a_rotated_credential(caplog, autojump_clock):
    caplog.set_level(logging.DEBUG)
    keyring = keyring_of("old")
    async with scripted_store(Gate("hunter2"), keyring=keyring) as (store, _):
        keyring.rotate(b"apikey:hunter2\n")
        assert await store.get("/a.md", with_content=False)
    assert "credential rotated" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("held", "given", "cause"),
    [
        ("key", b"bare", "must name its kind"),
        ("key", b"{", "not valid JSON"),
        ("sts:a:b:c", b"aksk:a:b", "all three parts"),
        ("sts:a:b:c", b'{"accessKeyId": "a", "accessKeySecret": "b"}', "all three parts"),
    ],
)
async def test_a_bad_rotation_leaves_the_old_credential(held, given, cause, autojump_clock):
    keyring = keyring_of(held)
    old = keyring.current
    with pytest.raises(ConfigError, match=cause):
        keyring.rotate(given)
    assert keyring.current is old
