"""The loop of `--watch`, in virtual time. test_command.py has real signals."""

import logging
import signal
from contextlib import asynccontextmanager

import pytest
import trio

from agent_memory_fuse.app.runtime.lifetime import Lifetime
from agent_memory_fuse.app.runtime.options import SyncOptions
from agent_memory_fuse.app.runtime.sync_watch import SyncWatch
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.sync.plan.steps import Wishes
from agent_memory_fuse.sync.scan.remote import LISTING_LASTS
from agent_memory_fuse.sync.syncer import LONGEST_WAIT
from tests.support import faults
from tests.sync.places import read

INTERVAL = 10
TWO_PASSES = 2 * INTERVAL + 1


@pytest.fixture
def dialect():
    return Dialect.CURRENT


@asynccontextmanager
async def watching(here, *, ends_complete=True, interval=INTERVAL):
    """The block's end is a SIGTERM."""
    options = SyncOptions(
        connection=None,
        settings=here.settings,
        state_dir=here.state_dir,
        shutdown_timeout=8,
        folder=here.path,
        wishes=Wishes(),
        settings_file=None,
        interval=interval,
    )
    lifetime, results = Lifetime(), []

    async def watch():
        results.append(await SyncWatch(options, lifetime, for_command=False).watch(syncer))

    async with here.syncer() as syncer, trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        yield
        lifetime.receive(signal.SIGTERM)
    assert results == [ends_complete]


async def test_it_outlasts_an_outage_and_says_so_once(here, remote, scope, caplog):
    caplog.set_level(logging.INFO)
    await here.start_with({"a.md": "one\n"})
    async with watching(here):
        with remote.down():
            here.write({"a.md": "ours\none\n"})
            scope.put("/a.md", "one\ntheirs\n")
            await trio.sleep(600)
        await trio.sleep(TWO_PASSES)
        assert here.files()["a.md"] == scope.get("/a.md") == b"ours\none\ntheirs\n"
    assert caplog.text.count("can't sync for now") == caplog.text.count("works again") == 1


async def test_it_outlasts_a_refused_credential(here, remote, scope):
    credential = remote.credential
    async with watching(here):
        remote.accept("aksk:other:secret")
        here.write({"a.md": "a"})
        await trio.sleep(TWO_PASSES)
        remote.accept(credential)
        await trio.sleep(TWO_PASSES)
        assert scope.all() == {"/a.md": b"a"}


async def test_side_files_and_half_written_texts_stay_here(here, scope):
    await here.start_with({"a.md": "old"})
    async with watching(here, interval=2):
        for length in range(1, 12):
            here.write({"b.md": "x" * length, f"a.md.tmp.{length}": "new"})
            await trio.sleep(1.5)
            (here / f"a.md.tmp.{length}").unlink()
        here.rename("a.md", "a.md~")
        await trio.sleep(1.5)
        here.write({"a.md": "new"})
        (here / "a.md~").unlink()
        await trio.sleep(6)
        versions = [(version.operation, version.path) for version in scope.history()]
    assert sorted(versions) == [("created", "/a.md"), ("created", "/b.md"), ("modified", "/a.md")]
    assert scope.all() == {"/a.md": b"new", "/b.md": b"x" * 11}


async def test_a_file_that_never_stops_changing_still_goes_up(here, scope):
    async with watching(here):
        for length in range(int(LONGEST_WAIT) + TWO_PASSES):
            here.write({"log.md": "line\n" * length})
            await trio.sleep(1)
        assert len(scope.history()) == 1


async def test_what_is_left_is_sent_at_the_end_however_long_that_takes(here, remote, scope):
    remote.delay = 2
    async with watching(here):
        here.write({f"{n}.md": str(n) for n in range(20)})
    assert len(scope.all()) == 20


@pytest.mark.parametrize("actions", [(), ("AddItem",)], ids=["all fails", "writes fail"])
async def test_the_end_comes_even_if_it_cannot_be_sent(here, remote, scope, actions, caplog):
    with trio.fail_after(30):
        async with watching(here, ends_complete=False):
            here.write({"a.md": "a"})
            remote.inject(faults.throttle(), *actions, times=None)
    assert "is not fully synced" in caplog.text
    remote.heal()
    await here.sync()
    assert scope.contents("/a.md") == [b"a"]


async def test_a_problem_is_logged_once(here, caplog):
    here.write({"picture.png": b"\x89PNG"})
    async with watching(here, ends_complete=False):
        await trio.sleep(5 * INTERVAL)
        assert caplog.text.count("picture.png") == 1


async def test_a_pulled_line_is_deleted_by_a_writer_who_reads_before_and_after(here, scope):
    await here.start_with({"a.md": "- tea\n"})
    scope.put("/a.md", "- tea\n- jazz\n")
    async with watching(here):
        await trio.sleep(INTERVAL + 2)
        read(here / "a.md")
        await trio.sleep(1)
        (here / "a.md").write_text("- tea\n- chess\n")
        read(here / "a.md")
    assert scope.get("/a.md") == b"- tea\n- chess\n"


async def test_a_pass_that_the_end_cuts_short_says_what_it_did(here, remote, scope, caplog):
    await here.start_with({"a.md": "1", "b.md": "b"})
    here.write({"a.md": "2"})
    (here / "b.md").unlink()
    scope.put("/a.md", "3")
    is_deleting = trio.Event()

    async def stall(exchange):
        is_deleting.set()
        await trio.sleep(1)
        return await faults.behave(exchange)

    remote.inject(stall, "DeleteItem")
    async with watching(here):
        await is_deleting.wait()
    assert "conflict in '/a.md'" in caplog.text


@pytest.fixture
async def two_pages(here, scope):
    scope.put_all({f"/{n}.md": f"{n}\n" for n in range(101)})
    await here.sync()


def freeze_history(remote):
    pages = []

    def first_page(reply):
        pages.append(reply)
        return pages[0]

    def choose(exchange):
        is_of_scope = exchange.action == "ListItemVersions" and "itemId" not in exchange.body
        return faults.rewrite(first_page) if is_of_scope else None

    remote.choose(choose)


async def test_an_idle_pass_is_one_request_and_misses_no_change(here, remote, scope, two_pages):
    async with watching(here):
        await trio.sleep(3.5 * INTERVAL)
        remote.log.clear()
        await trio.sleep(5 * INTERVAL)
        assert [exchange.action for exchange in remote.log] == ["ListItemVersions"] * 5
        scope.put("/1.md", "theirs\n")
        scope.delete("/2.md")
        await trio.sleep(INTERVAL)
        assert here.files()["1.md"] == b"theirs\n"
        assert "2.md" not in here.files()


async def test_what_history_never_shows_is_found_by_a_listing(here, remote, scope, two_pages):
    freeze_history(remote)
    async with watching(here, interval=60):
        await trio.sleep(200)
        scope.put("/1.md", "theirs\n")
        await trio.sleep(120)
        assert here.files()["1.md"] == b"1\n"
        await trio.sleep(LISTING_LASTS - 60)
        assert here.files()["1.md"] == b"theirs\n"


async def test_no_step_rests_on_an_old_listing(here, remote, scope, two_pages, caplog):
    freeze_history(remote)
    async with watching(here):
        await trio.sleep(3.5 * INTERVAL)
        scope.put("/1.md", "theirs\n")
        here.write({"new.md": "ours\n"})
        await trio.sleep(INTERVAL)
        assert here.files() == {path[1:]: text for path, text in scope.all().items()}
        await trio.sleep(3 * INTERVAL)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    "fault",
    [faults.refuse(403, "OTSAuthFailed"), faults.rewrite(lambda reply: reply | {"versions": []})],
    ids=["denied", "absent"],
)
async def test_without_history_each_pass_lists(here, remote, scope, two_pages, fault):
    remote.inject(fault, "ListItemVersions", times=None)
    async with watching(here):
        await trio.sleep(4.5 * INTERVAL)
        scope.put("/new.md", "theirs\n")
        await trio.sleep(INTERVAL)
        assert here.files()["new.md"] == b"theirs\n"
        assert remote.count("ListItemVersions") == 1
