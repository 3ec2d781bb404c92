"""Programs use the folder during a pass, and the service fails or the process dies in one."""

import errno
import fcntl
import itertools
import os
import time

import pytest
import trio

from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.sync.apply import displaced
from agent_memory_fuse.sync.scan import programs, syscalls
from agent_memory_fuse.sync.scan.folder import CLOCK_TICK, Folder
from tests.support import faults
from tests.sync import kills
from tests.sync.places import Synced, changes, problems


@pytest.fixture(params=["renameat2", "plain rename"])
def any_disk(request, monkeypatch):
    if request.param == "plain rename":
        monkeypatch.setattr(syscalls, "_renameat2", None)


def just_before(monkeypatch, name, hook):
    """Call `hook` after the last check, at the next call of a function in `syscalls`."""
    function = getattr(syscalls, name)

    def call(*places):
        monkeypatch.setattr(syscalls, name, function)
        hook()
        function(*places)

    monkeypatch.setattr(syscalls, name, call)


async def test_a_write_during_a_pull_is_merged(here, remote, scope):
    await here.start_with({"a.md": "one\n"})
    scope.put("/a.md", "one\ntheirs\n")
    remote.inject(faults.after(lambda: here.write({"a.md": "ours\none\n"})), "GetItem")
    await here.sync()
    assert here.files() == {"a.md": b"ours\none\ntheirs\n"}
    assert scope.get("/a.md") == b"ours\none\ntheirs\n"


async def test_a_write_that_slips_past_the_last_check_is_kept(here, scope, monkeypatch, any_disk):
    await here.start_with({"a.md": "one\n"})
    scope.put("/a.md", "theirs\n")
    just_before(monkeypatch, "replace_and_keep", lambda: here.write({"a.md": "slipped in\n"}))
    assert (await here.sync(code=1)).conflicts
    assert sorted(here.files().values()) == [b"slipped in\n", b"theirs\n"]
    assert sorted(scope.all().values()) == [b"slipped in\n", b"theirs\n"]


@pytest.mark.parametrize("theirs", [None, "theirs"], ids=["delete", "new file"])
async def test_so_is_one_that_meets_a_delete_or_a_new_file(
    here, scope, monkeypatch, any_disk, theirs
):
    await here.start_with({} if theirs else {"a.md": "one"})
    scope.put("/a.md", theirs) if theirs else scope.delete("/a.md")
    just_before(monkeypatch, "rename_to_free_name", lambda: here.write({"a.md": "slipped in"}))
    await here.sync()
    assert b"slipped in" in here.files()["a.md"] and (theirs or "") in (here / "a.md").read_text()
    assert sorted(scope.all().values()) == sorted(here.files().values())


async def test_a_reader_keeps_a_whole_version(here, scope, any_disk):
    await here.start_with({"a.md": "old"})
    scope.put("/a.md", "new")
    with (here / "a.md").open() as reader:
        await here.sync()
        assert (reader.read(), here.files()) == ("old", {"a.md": b"new"})


async def test_a_file_that_is_open_for_writing_is_not_replaced(here, scope):
    await here.start_with({"log.md": "one\n"})
    scope.put("/log.md", "theirs\none\n")
    with (here / "log.md").open("a") as log:
        assert problems(await here.sync(code=1)) == {"/log.md": "unwritable"}
        log.write("ours\n")
    await here.sync()
    assert here.files() == {"log.md": b"theirs\none\nours\n"}


@pytest.fixture(params=[errno.EINVAL, errno.EAGAIN], ids=["gVisor", "NFSv4"])
def no_leases(request, monkeypatch):
    def refusing(descriptor, command, *rest, call=fcntl.fcntl):
        if command == fcntl.F_SETLEASE:
            raise OSError(request.param, "no lease")
        return call(descriptor, command, *rest)

    monkeypatch.setattr(fcntl, "fcntl", refusing)
    monkeypatch.setattr(programs, "_LISTING_LASTS", 0)


async def test_without_leases_a_writer_is_found_all_the_same(here, scope, no_leases):
    await here.start_with({"log.md": "one\n"})
    scope.put("/log.md", "theirs\none\n")
    with (here / "log.md").open("a") as log:
        assert problems(await here.sync(code=1)) == {"/log.md": "unwritable"}
        log.write("ours\n")
    with (here / "log.md").open():
        await here.sync()
    assert here.files() == {"log.md": b"theirs\none\nours\n"}


async def test_what_a_writer_out_of_sight_appends_is_stored(here, scope, monkeypatch, any_disk):
    monkeypatch.setattr(Folder, "is_being_written", lambda self, path: None)
    await here.start_with({"log.md": "one\n", "idle.md": "old"})
    scope.put_all({"/log.md": "theirs\none\n", "/idle.md": "new"})
    with (here / "log.md").open("ab", buffering=0) as log:
        await here.sync()
        await here.sync()
        log.write(b"two\n")
        assert (await here.sync(code=1)).conflicts
        log.write(b"three\n")
    monkeypatch.setattr(displaced, "_KEPT_FOR", -1)
    await here.sync()
    assert sorted(scope.all().values()) == [b"new", b"one\ntwo\nthree\n", b"theirs\none\n"]
    assert list(here.path.glob(".amf-sync.*")) == []


async def test_an_edit_during_a_push_goes_up_with_the_next_pass(here, remote, scope):
    await here.start_with({"a.md": "one"})
    here.write({"a.md": "two"})
    remote.inject(faults.after(lambda: here.write({"a.md": "three"})), "UpdateItem")
    await here.sync()
    await here.sync()
    assert scope.contents("/a.md") == [b"one", b"two", b"three"]


async def test_a_file_that_becomes_a_folder_during_its_push_goes_up_as_one(here, remote, scope):
    def swap():
        (here / "a.md").unlink()
        here.write({"a.md/b.md": "inside"})

    await here.start_with({"a.md": "one", "keep.md": "k"})
    here.write({"a.md": "two"})
    remote.inject(faults.before(swap), "GetItem")
    await here.sync()
    assert scope.all() == {"/a.md/b.md": b"inside", "/keep.md": b"k"}


async def test_no_file_is_read_again_until_its_ctime_changes(here, scope, monkeypatch):
    here.write({"a.md": "one", "b.md": "b"})
    time.sleep(2 * CLOCK_TICK)  # ctime follows the real clock
    await here.sync()
    read, opened = Folder.read, []
    monkeypatch.setattr(Folder, "read", lambda self, p: opened.append(p) or read(self, p))
    await here.sync()
    assert not {"/a.md", "/b.md"} & set(opened)
    before = (here / "a.md").stat()
    here.write({"a.md": "two"})
    os.utime(here / "a.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changes(await here.sync()) == ["push /a.md"]


async def test_one_file_that_the_service_fails_on_does_not_hold_up_the_rest(here, remote, scope):
    here.write({f"{n}.md": str(n) for n in range(12)})
    remote.inject(faults.server_error(applied=False), "AddItem", path="/0.md", times=None)
    for _ in range(2):
        assert problems(await here.sync(code=2)) == {"/0.md": "unfinished"}
    assert len(scope.all()) == 11
    remote.heal()
    await here.sync()
    assert len(scope.history()) == 12


async def test_writes_that_are_slow_do_not_use_up_each_others_time(here, remote):
    under_way = set()

    async def slowly(exchange):
        if under_way:
            return await faults.refuse(409, "LOCK_CONFLICT")(exchange)
        under_way.add(True)
        await trio.sleep(30)
        under_way.clear()
        return exchange.apply()

    remote.inject(slowly, "AddItem", times=None)
    here.write({f"{n}.md": str(n) for n in range(4)})
    await here.sync()
    assert remote.count("AddItem") == 4


async def test_a_write_with_no_answer_is_settled_in_the_next_pass(here, remote, scope):
    await here.start_with({"a.md": "one\n"})
    here.write({"a.md": "one\nours\n"})
    remote.inject(faults.after(remote.stop, faults.drop(applied=True)), "UpdateItem")
    await here.sync(code=2)
    remote.start()
    scope.put("/a.md", "one\nreworded\n")  # against the old base, that would bring "ours" back
    await here.sync()
    assert here.files() == {"a.md": b"one\nreworded\n"}


async def test_a_kill_at_each_step_of_a_pass_changes_nothing_in_the_end(
    remote, home, monkeypatch, any_disk
):
    kills.count_disk_steps(monkeypatch)
    remote.choose(lambda exchange: kills.counting_steps(faults.behave))
    names = ("push", "pull", "merge", "clash", "gone-here", "gone-there", "a", "b")
    # The four runs of this test share the steps between them.
    first = 2 * (remote.dialect is Dialect.LEGACY) + (syscalls._renameat2 is None)
    for steps in itertools.count(first, 4):
        here = Synced(remote, home / str(steps))
        remote.create_store(store := f"store_{steps}")
        here.store, scope = store, remote.files_in(store=store)
        await here.start_with({f"{name}.md": f"{name}\n" for name in names})
        here.write({"push.md": "p\n", "merge.md": "o\nmerge\n", "clash.md": "o\n", "new.md": "n\n"})
        scope.put_all({"/pull.md": "q\n", "/merge.md": "merge\nt\n", "/clash.md": "t\n"})
        (here / "gone-here.md").unlink()
        scope.delete("/gone-there.md")
        here.rename("a.md", "a2.md")
        scope.rename("/b.md", "/b2.md")
        versions = len(scope.history())
        with kills.killed_after(steps) as life:
            await here.sync(code=1)
        report = await here.sync(code=None)
        assert not (report.first_sync or report.problems or report.failure), steps
        assert here.files() == {
            "push.md": b"p\n",
            "pull.md": b"q\n",
            "merge.md": b"o\nmerge\nt\n",
            "clash.md": b"t\n",
            "clash.conflict-7427d152.md": b"o\n",
            "new.md": b"n\n",
            "a2.md": b"a\n",
            "b2.md": b"b\n",
        }, steps
        assert scope.all() == {"/" + name: content for name, content in here.files().items()}
        assert len(scope.history()) - versions == 6, steps
        if not life.was_killed:
            break
    assert steps > 50
