"""Odd replies, listings and telling the dialects apart."""

import gzip
import itertools
import json
import re

import httpx
import pytest

from agent_memory_fuse.model.errors import Reason
from agent_memory_fuse.model.items import Dialect, sha256
from tests.client.scripted import BASE, error, fails, item, listing, scripted_store

CURRENT = {"dialect": Dialect.CURRENT}
LEGACY_ITEM = item(latestVersionId=None)
SHARED_FIELDS = {"type", "memoryStoreName", "scope"}


def folder(path):
    return {"type": "memoryfile_prefix", "path": path}


def raw(body, **headers):
    return httpx.Response(200, stream=httpx.ByteStream(body), headers=headers)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (raw(b'{"type": "memoryfile", "itemId'), "truncated"),
        (raw(b"<html>"), "malformed"),
        (raw(b'{"path": "/\xff.md"}'), "(?i)utf-8"),
        (raw(gzip.compress(b"{}"), **{"content-encoding": "gzip"}), "malformed"),
        ([], "Expected `object`"),
        (item(type="memory"), "type"),
        (item(contentSizeBytes="4"), "contentSizeBytes"),
        (item(contentSizeBytes=-1), "contentSizeBytes"),
        (item(contentSha256=None), "hash"),
        (item(updatedAt="yesterday"), "yesterday"),
        (item(content="diary"), "does not match"),
        (item(content=""), "lacks the file's content"),
        (item(), "lacks the file's content"),
        (item("/b.md", content="text"), "another file"),
    ],
)
async def test_an_odd_reply_fails_one_call_with_a_clear_line(reply, cause, caplog, autojump_clock):
    async with scripted_store(reply, **CURRENT) as (store, script):
        with fails(Reason.UNKNOWN, match=cause):
            await store.get("/a.md", with_content=True)
        script.replies = [item(content="text")]
        assert (await store.get("/a.md", with_content=True)).content == b"text"
    assert re.search(cause, caplog.text)
    assert "diary" not in caplog.text


@pytest.mark.parametrize(
    "reply",
    [
        {},
        {"type": "memoryfile"},
        listing(item("/a/../b.md")),
        listing(item("/a//b.md")),
        listing(item("/a/b\0.md")),
        listing(item("/ab/c.md")),
        listing(item("/a/too/deep.md")),
        listing(item("/a/b.md", content="other text")),
        listing(folder("/a/../")),
        listing(folder("/a/")),
        listing(folder("/a/b/c/")),
    ],
)
async def test_an_odd_listing_is_never_a_short_one(reply, autojump_clock):
    async with scripted_store(reply, **CURRENT) as (store, _):
        with fails(Reason.UNKNOWN):
            await store.list_page("/a", shallow=True, with_content=True)


async def test_what_may_be_left_out_or_added_is_accepted(autojump_clock):
    reply = listing(
        item("/a/empty.md", "", contentSizeBytes=None, novelty=1),
        item("/a/unsent.md", updatedAt="1970-01-01T08:00:01.123456789+08:00"),
        item("/a/full.md", content="text", contentSha256=sha256(b"text").upper()),
        folder("/a/b/"),
        nextToken="",
        readOnly=True,
    )
    async with scripted_store(reply, **CURRENT) as (store, _):
        page = await store.list_page("/a", shallow=True, with_content=True)
    assert [(i.size, i.content) for i in page.items] == [(0, b""), (4, None), (4, b"text")]
    assert page.items[1].updated_ns == 1_123_456_789
    assert (page.folders, page.next_token, page.read_only) == (["/a/b"], None, True)


async def test_a_binary_item_can_be_read(autojump_clock):
    reply = item("/.wiki/a.png", contentBase64="/wA=", contentSha256=sha256(b"\xff\0"))
    async with scripted_store(reply, **CURRENT) as (store, _):
        assert (await store.get("/.wiki/a.png", with_content=True)).content == b"\xff\0"


@pytest.mark.parametrize(("lead_in", "period"), [(0, 1), (0, 2), (3, 5), (9, 2)])
@pytest.mark.parametrize("versions", [False, True])
async def test_a_token_that_loops_fails_the_listing(lead_in, period, versions, autojump_clock):
    tokens = itertools.chain(range(-lead_in, 0), itertools.cycle(range(period)))
    page, token = listing(versions=[]), None
    async with scripted_store(lambda _: page | {"nextToken": str(next(tokens))}) as (store, _):
        with fails(Reason.UNKNOWN, match="loops"):
            for _ in range(3 * (lead_in + period)):
                call = (
                    store.list_versions(token=token)
                    if versions
                    else store.list_page("/", token=token)
                )
                token = (await call).next_token


async def test_a_token_is_replayed_with_the_query_that_began_its_listing(autojump_clock):
    replies = listing(nextToken="1"), listing(item("/a/b/c.md"), nextToken="2"), listing()
    async with scripted_store(*replies) as (store, script):
        token = None
        for _ in replies:
            page = await store.list_page("/a", token=token, shallow=True, with_content=True)
            assert not page.shallow
            token = page.next_token
        assert (token, store.dialect) == (None, Dialect.CURRENT)
    first, _, last = script.bodies
    assert first.keys() == SHARED_FIELDS | {"pathPrefix", "limit"}
    assert last == first | {"nextToken": "2"}


async def test_until_the_dialect_is_known_only_shared_fields_are_sent(autojump_clock):
    async with scripted_store(item(), item(content="text")) as (store, script):
        assert (await store.get("/a.md", with_content=True)).content == b"text"
    assert [body.keys() - SHARED_FIELDS for body in script.bodies] == [{"path"}, {"path", "view"}]


@pytest.mark.parametrize(
    ("forced", "reply"), [(Dialect.LEGACY, item()), (Dialect.CURRENT, LEGACY_ITEM)]
)
async def test_a_wrongly_forced_dialect_never_leads_to_an_unguarded_write(
    forced, reply, autojump_clock
):
    async with scripted_store(reply, listing(reply), dialect=forced) as (store, script):
        made = await store.create("/a.md", b"text")
        for call in (
            store.update(made, b"new"),
            store.rename(made, "/b.md"),
            store.delete(made),
            store.list_page("/"),
        ):
            with fails(Reason.VALIDATION_FAILED, match="--protocol"):
                await call
    assert script.actions == ["AddItem", "ListItems"]


async def test_a_service_that_is_upgraded_gets_no_legacy_guard(autojump_clock):
    async with scripted_store(LEGACY_ITEM, item()) as (store, script):
        old = await store.get("/a.md", with_content=False)
        assert store.dialect is Dialect.LEGACY
        await store.get("/a.md", with_content=False)
        await store.update(old, b"text")
    assert script.bodies[-1]["precondition"] == {"expectedVersionId": "version-1"}
    assert "expectedSha256" not in script.bodies[-1]


@pytest.mark.parametrize(
    ("path", "reply", "reason"),
    [
        ("/a.md", error(404, "NOT_FOUND"), Reason.STORE_NOT_FOUND),
        ("/a.json", error(400, "VALIDATION_ERROR"), None),
        ("/" + "a" * 800 + ".md", error(403, "OTSValidationFail"), None),
        ("/a.md", error(400, "VALIDATION_ERROR"), Reason.VALIDATION_FAILED),
        ("/a.md", error(404, "OTSObjectNotExist"), Reason.STORE_NOT_FOUND),
        ("/a.md", httpx.Response(404, html="<h1>Not Found</h1>"), Reason.STORE_NOT_FOUND),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_only_proof_makes_a_file_missing(path, reply, reason, autojump_clock):
    async with scripted_store(reply) as (store, _):
        if reason is None:
            assert await store.get(path, with_content=True) is None
        else:
            with fails(reason):
                await store.get(path, with_content=True)


@pytest.mark.parametrize("reply", [item(text="cut sh"), item("/b.md", "new"), {}])
async def test_a_write_is_not_acknowledged_by_a_reply_about_something_else(reply, autojump_clock):
    def answer(request):
        return reply if "content" in json.loads(request.content) else item()

    async with scripted_store(answer) as (store, _):
        with fails(Reason.SERVER_ERROR, outcome_open=True):
            await store.update(BASE, b"new")
