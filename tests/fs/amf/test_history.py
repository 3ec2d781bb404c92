"""`.amf/changes.md` and `.amf/history`, as --history-files gives them."""

import errno
import itertools
import re
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
import trio

from agent_memory_fuse.fs.amf.overlay import FilesystemWithAmf
from agent_memory_fuse.history.amf_files import MOST_CHANGES, PATHS_KEPT_FOR, HistoryFiles
from agent_memory_fuse.history.snapshot import open_snapshot
from agent_memory_fuse.memory.memory import open_memory
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.errors import PosixError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery
from tests.fs.kernel import READ, Kernel
from tests.fs.world import fails_with
from tests.support.copies import ORIGIN
from tests.support.service import in_process_service
from tests.support.traits import LAG, trait_fixture

CHANGES, HISTORY = "/.amf/changes.md", "/.amf/history"
START = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC).timestamp()

traits = trait_fixture(each_in_turn=True)
plain = pytest.mark.parametrize("traits", [frozenset()], ids=["plain"])


@pytest.fixture
async def service(dialect, traits, caplog):
    with in_process_service(dialect, traits=traits) as harness:
        yield harness
    assert "internal error" not in caplog.text


@pytest.fixture
def mounted(service, tmp_path):
    @asynccontextmanager
    async def mount(at=None, **settings):
        await let_history_show(service)
        recovery = ScopeRecovery(RecoveryFolder(tmp_path), ORIGIN, "me")
        async with service.connect(session="me") as connection:
            store = connection.store
            shown = await open_snapshot(store, at) if at else store
            async with open_memory(shown, Settings(**settings), recovery) as memory:
                await memory.load()
                kernel = Kernel(memory, tmp_path)
                kernel.fs = FilesystemWithAmf(memory, tmp_path, HistoryFiles(store, memory, at))
                yield kernel

    return mount


async def let_history_show(service):
    service.service.note_new_versions()
    await trio.sleep(LAG)


async def texts(k, path):
    """Of each version, in order by name."""
    listed = sorted((await k.entries(HISTORY + path)).items())
    found = [await k.cat(version) for version, _ in listed]
    assert [len(text) for text in found] == [entry.size for _, entry in listed]
    return found


async def activity(k):
    lines = (await k.cat(CHANGES)).decode().splitlines()
    return [line.split(" ", 2)[2] for line in lines if line.startswith("- ")]


async def test_versions_are_in_order_by_name_through_a_rename(service, mounted):
    numbers = [str(number).encode() for number in range(12, 0, -1)]
    for text in numbers:
        service.files.put("/old.md", text)
    service.files.rename("/old.md", "/d/new.md")
    async with mounted() as k:
        assert await k.ls("/.amf") == ["changes.md", "errors.md", "history"]
        assert await k.ls(HISTORY) == ["d", "old.md"]
        assert await texts(k, "/d/new.md") == [*numbers, b"1"]
        name = (await k.ls(HISTORY + "/d/new.md"))[0]
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d{6}Z-001-6b51d431\.md", name)
        for missing in ("/never.md", f"/d/{name}", f"/d/new.md/{name.replace('6b51', '0000')}"):
            with fails_with(errno.ENOENT):
                await k.stat(HISTORY + missing)


async def test_what_this_mount_deleted_and_made_anew_is_all_there(service, mounted):
    service.files.put("/d/a.md", "first")
    async with mounted() as k:
        assert await texts(k, "/d/a.md") == [b"first"]
        await k.unlink("/d/a.md")
        assert await texts(k, "/d/a.md") == [b"first"]
        await k.save("/d/a.md", b"second")
        await k.save("/b.txt", b"other")
        assert await texts(k, "/b.txt") == [b"other"]
        await k.save("/d/a.md", b"third")
        assert await texts(k, "/d/a.md") == [b"first", b"second", b"third"]


async def test_a_redacted_version_goes_at_once_and_the_others_keep_their_names(service, mounted):
    for text in ("one", "secret", "three", "newest secret"):
        service.files.put("/a.md", text)
    async with mounted() as k:
        names = list(await k.entries(HISTORY + "/a.md"))
        assert len(await texts(k, "/a.md")) == len(await activity(k)) == 4
        inodes = [(await k.stat(name)).inode for name in names[1::2]]
        for version in service.files.history()[1::2]:
            service.files.redact(version)
        for name, inode in zip(names[1::2], inodes, strict=True):
            with pytest.raises(PosixError, match="Stale"):
                await k.fs.open(inode, READ)
            with fails_with(errno.ENOENT):
                await k.stat(name)
        assert list(await k.entries(HISTORY + "/a.md")) == names[::2]
        assert await activity(k) == [
            "`other-writer` modified `a.md` (5 bytes)",
            "`other-writer` created `a.md` (3 bytes)",
        ]


async def test_changes_name_their_authors_newest_first(service, mounted):
    service.files.put("/a.md", "one", "ann")
    service.files.rename("/a.md", "/b\n- `c`.md", "bob")
    async with mounted() as k:
        await k.unlink("/b\n- `c`.md")
        await let_history_show(service)
        assert await activity(k) == [
            "`me` deleted ``b\\n- `c`.md``",
            "`bob` renamed `a.md` to ``b\\n- `c`.md`` (3 bytes)",
            "`ann` created `a.md` (3 bytes)",
        ]
        assert (b"legacy dialect" in await k.cat(CHANGES)) == (service.dialect is Dialect.LEGACY)


async def test_on_a_mount_of_the_past_history_ends_then(service, mounted):
    service.service.clock = itertools.count(START, 0.001).__next__
    service.files.put("/a.md", "then")
    service.service.clock = itertools.count(START + 10, 0.001).__next__
    service.files.put_all({"/a.md": "later", "/b.md": "later"})
    async with mounted(datetime.fromtimestamp(START + 5, UTC), read_only=True) as k:
        assert await k.ls(HISTORY) == ["a.md"]
        assert await texts(k, "/a.md") == [b"then"]
        assert (await k.ls(HISTORY + "/a.md"))[0].startswith("2026-01-02T030405Z-001-")
        assert await activity(k) == ["`other-writer` created `a.md` (4 bytes)"]


@plain
async def test_a_file_deleted_before_the_mount_began_is_found_where_history_allows(
    service, mounted
):
    service.files.put_all({"/gone/a.md": "text", "/kept.md": "kept"})
    service.files.delete("/gone/a.md")
    async with mounted(read_only=True) as k:
        if service.dialect is Dialect.CURRENT:
            assert await texts(k, "/gone/a.md") == [b"text"]
        else:
            assert await k.ls(HISTORY) == ["kept.md"]


@plain
async def test_changes_are_bounded_and_a_stat_agrees_with_the_read_after_it(service, mounted):
    service.files.put_all({f"/{number}.md": "x" for number in range(MOST_CHANGES + 5)})
    async with mounted() as k:
        shown = await k.stat(CHANGES)
        service.files.put("/a-longer-name.md", "x")
        await trio.sleep(0.1)
        assert len(await k.cat(CHANGES)) == shown.size
        found = await activity(k)
        assert len(found) == MOST_CHANGES and "a-longer-name.md" in found[0]
        shown = await k.stat(CHANGES)
        service.files.put("/polled-for.md", "x")
        with trio.fail_after(1.2):
            while (await k.stat(CHANGES)).size == shown.size:
                await trio.sleep(0.05)


@plain
async def test_a_walk_reads_the_scope_once_and_leaves_nothing_behind(service, mounted):
    service.files.put_all({f"/{folder}/{name}.md": "x" for folder in "abc" for name in "de"})
    async with mounted() as k:
        service.log.clear()
        assert len(await k.grep(HISTORY)) == 6
        assert sum("itemId" not in r.body for r in service.requests("ListItemVersions")) <= 1
        await k.cat(CHANGES)
        service.log.clear()
        await trio.sleep(100 * PATHS_KEPT_FOR)
        k.drop_caches()
        assert service.log == []
        assert (k.fs._amf._nodes._folders, k.fs._amf._past._paths) == ({}, None)


@plain
async def test_an_outage_is_an_error_and_no_empty_history(service, mounted):
    service.files.put("/a.md", "text")
    async with mounted() as k:
        [version] = await k.entries(HISTORY + "/a.md")
        with service.down():
            for call in (lambda: k.cat(CHANGES), lambda: k.cat(version)):
                with fails_with(errno.EAGAIN):
                    await call()
            with fails_with(errno.EAGAIN):
                await k.ls(HISTORY + "/a.md")
        assert await k.cat(version) == b"text"
