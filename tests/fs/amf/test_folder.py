"""`.amf` and its errors.md."""

import errno

import pytest
import trio

from agent_memory_fuse.fs.tree.tree import ROOT_INODE
from agent_memory_fuse.memory.recent_failures import MOST_CHANGES
from agent_memory_fuse.model.errors import PosixError, StoreError
from agent_memory_fuse.model.text import code_span
from tests.fs.kernel import APPEND, OVERWRITE, READ
from tests.fs.world import LONGER_THAN_ANY_TTL, fails_with
from tests.support import faults

ERRORS = "/.amf/errors.md"


async def errors(k):
    return (await k.cat(ERRORS)).decode()


async def headings(k):
    return [line[3:] for line in (await errors(k)).splitlines() if line.startswith("## ")]


async def save_binary(k, path):
    with fails_with(errno.EILSEQ):
        await k.save(path, b"\xff\xfe")


async def test_it_opens_by_name_and_is_in_no_listing(world):
    world.files.put("/notes/a.md", "a")
    k = await world.mount()
    assert "No save has failed" in await errors(k)
    assert await k.ls("/.amf") == ["errors.md"]
    assert await k.grep() == {"/notes/a.md": b"a"}
    for missing in ("/notes/.amf", "/errors.md", "/.amf/changes.md", "/.amf/history", "/.amf/x"):
        with fails_with(errno.ENOENT):
            await k.stat(missing)


async def test_nothing_in_it_can_be_changed(world):
    world.files.put_all({"/a.md": "a", "/d/b.md": "b"})
    k = await world.mount()
    for change in (
        lambda: k.save(ERRORS, b"x"),
        lambda: k.append(ERRORS, b"x"),
        lambda: k.truncate(ERRORS, 0),
        lambda: k.unlink(ERRORS),
        lambda: k.save("/.amf/new.md", b"x"),
        lambda: k.mkdir("/.amf/new"),
        lambda: k.rmdir("/.amf"),
        lambda: k.rename("/.amf", "/moved"),
        lambda: k.rename("/d", "/.amf"),
        lambda: k.rename("/a.md", ERRORS),
        lambda: k.rename(ERRORS, "/b.md"),
        lambda: k.link("/a.md", "/.amf/b.md"),
    ):
        with fails_with(errno.EROFS):
            await change()
    inode = (await k.stat(ERRORS)).inode
    with pytest.raises(PosixError, match="Read-only"):
        k.fs.set_attributes(inode, mode=0o600, mtime_ns=None)
    k.fs.check_writable(ROOT_INODE)
    with pytest.raises(PosixError):
        k.fs.check_writable(inode)
    assert world.files.all() == {"/a.md": b"a", "/d/b.md": b"b"}


async def test_a_refused_save_is_explained_at_once_and_until_a_later_one_succeeds(world):
    world.files.put("/a.md", "one")
    k = await world.mount()
    await k.cat("/a.md")
    world.files.put("/a.md", "two")
    await k.stat(ERRORS)
    with fails_with(errno.ESTALE):
        await k.save("/a.md", b"private text")
    report = await errors(k)
    assert await headings(k) == ["Saving `a.md`"]
    assert "someone else changed" in report and "Read the file again" in report
    assert "private text" not in report
    await k.cat("/a.md")
    await k.save("/a.md", b"three")
    assert "A later save of this file succeeded" in await errors(k)


async def test_each_cause_has_its_advice_and_the_newest_comes_first(world):
    k = await world.mount(max_file_size=10, max_files=1)
    await save_binary(k, "/binary.md")
    with fails_with(errno.EFBIG):
        await k.save("/large.md", b"x" * 11)
    with fails_with(errno.EPERM):
        await k.mkdir("/.git")
    await k.save("/only.md", b"x")
    await k.save("/new.tmp", b"x")
    with fails_with(errno.ENOSPC):
        await k.rename("/new.tmp", "/second.md")
    entries = (await errors(k)).split("## ")[1:]
    expected = [
        ("Renaming to `second.md`", "delete one"),
        ("Making `.git`", "--git-dir"),
        ("Saving `large.md`", "split it"),
        ("Saving `binary.md`", "as UTF-8 text"),
    ]
    for entry, (heading, advice) in zip(entries, expected, strict=True):
        assert entry.startswith(heading) and advice in entry


async def test_it_answers_in_an_outage_and_tells_reads_from_saves(world):
    world.files.put_all({"/a.md": "a", "/b.md": "b"})
    k = await world.mount()
    handle = await k.open("/a.md", APPEND)
    await k.write(handle, b"more")
    unread = (await k.stat("/b.md")).inode
    world.service.inject(faults.drop(applied=True), "UpdateItem")
    world.service.inject(faults.stall(applied=False), times=None)
    with fails_with(errno.EAGAIN):
        await k.close(handle)
    with pytest.raises(StoreError):
        await k.fs.open(unread, READ)
    began = trio.current_time()
    saves, reads = (await errors(k)).split("# Other calls that failed")
    assert trio.current_time() - began <= 1
    assert "Saving `a.md`" in saves and "may have succeeded all the same" in saves
    assert "Reaching `b.md`" in reads and "b.md" not in saves


async def test_it_is_bounded_and_names_stay_text(world):
    k = await world.mount()
    for number in range(MOST_CHANGES + 5):
        await save_binary(k, f"/{number}.md")
    await save_binary(k, "/a\n## `b`\x1b.md")
    found = await headings(k)
    assert len(found) == MOST_CHANGES
    assert found[:2] == ["Saving ``a\\n## `b`\\x1b.md``", f"Saving `{MOST_CHANGES + 4}.md`"]
    assert [code_span(text) for text in ("`a", " a", "a``b")] == [
        "`` `a ``",
        "`  a `",
        "```a``b```",
    ]


async def test_an_open_report_stays_whole_while_it_is_replaced_many_times(world, monkeypatch):
    monkeypatch.setattr("agent_memory_fuse.fs.amf.nodes._ROOM_FOR_FILES", 8192)
    k = await world.mount()
    first = await k.stat(ERRORS)
    handle = await k.open(ERRORS, READ)
    later = []
    for number in range(12):
        await save_binary(k, f"/{number}.md")
        later.append(await k.stat(ERRORS))
        assert later[-1].size == len(await k.cat(ERRORS))
    assert (await k.fs.getattr(first.inode)).size == first.size == len(k.read(handle))
    with pytest.raises(PosixError, match="Stale"):
        await k.fs.getattr(later[0].inode)


async def test_a_read_only_mount_says_so(world):
    k = await world.mount(read_only=True)
    with fails_with(errno.EROFS):
        await k.open("/a.md", OVERWRITE)
    assert "the scope is read-only" in await errors(k)


async def test_what_is_stored_under_that_name_shows_beside_it_and_is_ordinary(world):
    world.files.put_all({"/.amf/mine.md": "mine", ERRORS: "stored", "/d/.amf/a.md": "a"})
    k, stored = await world.mount(), "/.amf.stored/errors.md"
    assert "No save has failed" in await errors(k)
    assert await k.grep() == {
        "/.amf.stored/mine.md": b"mine",
        stored: b"stored",
        "/d/.amf/a.md": b"a",
    }
    await k.rename(stored, stored + "~")  # as an editor saves
    await k.save(stored, b"edited")
    await k.unlink(stored + "~")
    await k.rename(stored, "/.amf.stored/old.md")
    await k.save("/.amf.stored/new.md", b"new")
    assert [world.files.get(f"/.amf/{name}.md") for name in ("old", "new")] == [b"edited", b"new"]
    with fails_with(errno.EROFS):
        await k.rename("/.amf.stored/old.md", stored)
    await k.rename("/.amf.stored", "/elsewhere")
    assert (await k.ls(), await k.ls("/.amf")) == (["d", "elsewhere"], ["errors.md"])
    assert await k.grep() == world.files.all()


@pytest.mark.parametrize("path", ["/.amf", "/.amf/theirs.md", ERRORS, "/.amf.stored/a.md"])
async def test_nothing_that_another_client_stores_covers_the_report(world, path):
    k = await world.mount()
    await save_binary(k, "/a.md")
    world.files.put(path, "theirs")
    await trio.sleep(LONGER_THAN_ANY_TTL)
    assert await k.grep() == {path.replace("/.amf", "/.amf.stored"): b"theirs"}
    world.service.log.clear()
    assert (await headings(k), world.service.log) == (["Saving `a.md`"], [])
