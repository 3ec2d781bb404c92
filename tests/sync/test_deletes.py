"""Absence is not deletion unless the last sync proves it, and many deletes wait for consent."""

import errno
import os
import shutil

import pytest
import trio

from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.sync.scan import local
from tests.support import faults
from tests.support.traits import Trait
from tests.sync.places import changes, problems


def notes(count):
    return {f"{n}.md": f"note {n}" for n in range(count)}


@pytest.fixture(params=["here", "there"])
def delete(request, here, scope):
    def delete(count):
        for name in notes(count):
            (here / name).unlink() if request.param == "here" else scope.delete("/" + name)

    return delete


@pytest.mark.parametrize(
    ("total", "deleted", "waits"),
    [(1, 1, False), (2, 2, True), (12, 10, False), (12, 11, True), (22, 11, False), (22, 12, True)],
)
async def test_which_deletes_wait(here, scope, delete, total, deleted, waits):
    await here.start_with(notes(total))
    delete(deleted)
    report = await here.sync(code=int(waits))
    assert list(problems(report).values()) == ["delete_held"] * deleted * waits
    assert max(len(here.files()), len(scope.all())) == (total if waits else total - deleted)


async def test_an_emptied_side_empties_nothing_though_a_file_was_edited(here, scope, delete):
    await here.start_with(notes(3))
    delete(3)
    here.write({"0.md": "edited"}) if here.files() else scope.put("/0.md", "edited")
    assert problems(await here.sync(code=1)) == {"/1.md": "delete_held", "/2.md": "delete_held"}
    (here / ".amf-sync").unlink()  # the way back that the command names
    await here.sync()
    assert len(here.files()) == len(scope.all()) == 3


async def test_deletes_wait_pass_after_pass_while_the_rest_goes_on(here, scope, delete):
    await here.start_with(notes(3))
    delete(3)
    here.write({f"new/{n}.md": f"new {n}" for n in range(9)})
    for _ in range(2):
        assert len(problems(await here.sync(code=1))) == 3
    assert len(here.files()) + len(scope.all()) == 9 + 12
    await here.sync(allow_deletes=True)
    assert len(here.files()) == len(scope.all()) == 9


async def test_putting_the_files_back_ends_the_wait(here, scope):
    await here.start_with(notes(3))
    for name in notes(3):
        (here / name).unlink()
    await here.sync(code=1)
    here.write(notes(3))
    await here.sync()
    (here / "0.md").unlink()
    assert changes(await here.sync()) == ["delete_remote /0.md"]


@pytest.mark.parametrize("successor", [{}, {"/0.md": "a fresh start"}], ids=["gone", "replaced"])
async def test_after_an_erasure_everything_waits_for_a_choice(here, scope, successor):
    await here.start_with(notes(2))
    scope.wipe()
    scope.put_all(successor)
    here.write({"1.md": "edited", "new.md": "new"})
    before = here.files(), scope.all()
    for dry_run in (True, False, False):
        report = await here.sync(code=1, dry_run=dry_run)
        assert problems(report) == dict.fromkeys(["/0.md", "/1.md", "/new.md"], "delete_held")
    assert all(way in report.problems[0].message for way in (".amf-sync", "--allow-deletes"))
    assert (here.files(), scope.all()) == before
    assert problems(await here.sync(code=1, allow_deletes=True)) == {"/1.md": "delete_held"}
    assert here.files().get("0.md") == scope.get("/0.md") != b"note 0"
    assert (here.files()["1.md"], scope.get("/1.md")) == (b"edited", None)
    (here / ".amf-sync").unlink()
    assert changes(await here.sync()) == ["push /1.md"]


async def test_so_does_a_folder_that_has_lost_its_state_and_renamed_its_files(here, scope):
    await here.start_with({"x/a.md": "one", "x/b.md": "two"})
    scope.wipe()
    shutil.rmtree(here.state_dir)
    here.rename("x", "y")
    assert set(problems(await here.sync(code=1))) == {"/y/a.md", "/y/b.md"}
    await here.sync(code=1, allow_deletes=True)
    assert scope.all() == {}


async def test_so_does_a_copy_of_the_folder(here, scope):
    await here.start_with(notes(2))
    here.path = shutil.copytree(here.path, here.path.with_name("copy"))
    scope.wipe()
    for wishes in ({}, {"allow_deletes": True}, {"direction": "pull"}, {}):
        with pytest.raises(ConfigError, match="the scope is empty"):
            await here.sync(**wishes)
    (here / ".amf-sync").unlink()
    assert len((await here.sync()).changes) == 2


async def test_an_erasure_may_leave_redacted_versions(here, scope):
    await here.start_with(notes(2))
    scope.put("/theirs.md", "keeps the history")
    for name in notes(2):
        created = scope.history("/" + name)[0]
        scope.delete("/" + name)
        scope.redact(created)
    here.write({"new.md": "new"})
    assert (await here.sync(code=1)).changes == []


def deny_history(remote):
    denied = faults.refuse(403, "OTSAuthFailed")
    remote.inject(denied, "ListItemVersions", "GetItemVersion", times=None)


@pytest.mark.parametrize("traits", [(), {Trait.BARE_LISTINGS}, {Trait.NO_NUMBERS}], ids=len)
@pytest.mark.parametrize("history", ["denied", "redacted"])
async def test_an_older_version_shows_a_restored_backup(here, remote, scope, history):
    await here.start_with({"a.md": "a secret\n", "b.md": "b"})
    here.write({"a.md": "old\n"})
    await here.sync()
    deny_history(remote) if history == "denied" else scope.redact(scope.history("/a.md")[0])
    restore = scope.back_up()
    await here.start_with({"a.md": "old\nnew\n", "c.md": "c"})
    before = here.files()
    restore()
    for text in ("later", "still later", "and again"):  # which hides that it went back
        assert problems(await here.sync(code=1)) == {"/a.md": "delete_held", "/c.md": "delete_held"}
        scope.put("/a.md", text)
    assert here.files() == before


@pytest.mark.parametrize("has_history", [False, True])
async def test_without_history_a_deleted_file_is_set_aside(here, remote, scope, has_history):
    await here.start_with({"a.md": "a"})
    restore = scope.back_up()
    await here.start_with({"b.md": "the last copy"})
    scope.delete("/b.md") if has_history else (restore(), deny_history(remote))
    report = await here.sync()
    await here.sync()
    kept = [(here / copy[1:]).read_text() for copy in report.set_aside.values()]
    assert (list(here.files()), kept) == (["a.md"], [] if has_history else ["the last copy"])


async def test_without_history_ordinary_changes_are_followed(here, remote, scope):
    await here.start_with(notes(3))
    deny_history(remote)
    scope.put("/0.md", "edited")
    scope.delete("/1.md")
    assert changes(await here.sync()) == ["delete_local /1.md", "pull /0.md"]


@pytest.mark.parametrize("theirs", ["deleted", "clashing", "mergeable"])
async def test_a_redacted_text_goes_up_only_through_a_merge(here, scope, theirs):
    await here.start_with({"a.md": "port 80\nand\nsecret\n", "b.md": "b"})
    texts = {"clashing": "port 82\nand\n", "mergeable": "port 80\nand\n"}
    scope.put("/a.md", texts[theirs]) if theirs in texts else scope.delete("/a.md")
    for version in scope.history("/a.md"):
        if version.operation != "modified":
            scope.redact(version)
    here.write({"a.md": "port 81\nand\nsecret\n"})
    for dry_run in (True, False):
        report = await here.sync(code=None, dry_run=dry_run)
        assert problems(report) == ({} if theirs == "mergeable" else {"/a.md": "both_changed"})
    assert not any(b"secret" in text for text in scope.contents(None) if text)
    assert b"port 81" in here.files()["a.md"]


@pytest.mark.parametrize("then", ["nothing", "edit", "delete"])
async def test_the_last_copy_outlives_a_restored_backup(here, scope, then):
    await here.start_with({"a.md": "old\n", "b.md": "b"})
    restore = scope.back_up()
    here.write({"a.md": "old\nnew\n"})
    await here.sync()
    restore()
    if then != "nothing":
        scope.put("/a.md", "theirs\nold\n") if then == "edit" else scope.delete("/a.md")
    for dry_run in (True, False):
        assert problems(await here.sync(code=1, dry_run=dry_run)) == {"/a.md": "delete_held"}
    (here / ".amf-sync").unlink()
    await here.sync(code=int(then != "delete"))
    assert b"old\nnew\n" in scope.all().values()


@pytest.mark.parametrize("is_made_anew", [True, False])
async def test_what_the_scope_has_no_trace_of_is_not_merged_away(here, scope, is_made_anew):
    await here.start_with({"a.md": "one\n"})
    restore = scope.back_up()
    here.write({"a.md": "one\ntwo\n"})
    await here.sync()
    scope.wipe() if is_made_anew else restore()
    scope.put("/a.md", "one\n")
    here.write({"a.md": "zero\none\ntwo\n"})
    for dry_run in (True, False):
        assert (await here.sync(code=1, dry_run=dry_run, allow_deletes=is_made_anew)).conflicts
    assert sorted(scope.all().values()) == [b"one\n", b"zero\none\ntwo\n"]


@pytest.mark.parametrize("allow_deletes", [False, True])
@pytest.mark.parametrize("is_made_anew", [True, False])
async def test_a_renamed_text_without_a_trace_is_a_new_file(
    here, scope, is_made_anew, allow_deletes
):
    await here.start_with({"a.md": "old"})
    restore = scope.back_up()
    here.write({"a.md": "ours"})
    await here.sync()
    scope.wipe() if is_made_anew else restore()
    scope.put("/a.md", "old")
    here.rename("a.md", "z.md")
    if is_made_anew and not allow_deletes:
        assert problems(await here.sync(code=1)) == {"/z.md": "delete_held"}
        allow_deletes = True
    for dry_run in (True, False):
        report = await here.sync(dry_run=dry_run, allow_deletes=allow_deletes)
        assert changes(report) == ["pull /a.md", "push /z.md"]
    assert scope.all() == {"/a.md": b"old", "/z.md": b"ours"}
    assert here.files() == {"a.md": b"old", "z.md": b"ours"}


@pytest.mark.parametrize("loss", ["redact", "purge"])
async def test_history_that_has_lost_the_agreed_version_holds_nothing(here, scope, loss):
    await here.start_with({"a.md": "a secret"})
    [agreed] = scope.history("/a.md")
    scope.put("/a.md", "clean")
    getattr(scope, loss)(agreed)
    assert changes(await here.sync()) == ["pull /a.md"]


@pytest.mark.parametrize("theirs", ["one\ntwo\nthree\n", "1\ntwo\n"], ids=["merge", "conflict"])
async def test_a_pull_that_is_left_over_from_combining_is_not_held(here, scope, theirs):
    await here.start_with({"a.md": "one\ntwo\n"})
    scope.put("/a.md", theirs)
    here.write({"a.md": "uno\ntwo\n"})
    with (here / "a.md").open("a"):
        assert problems(await here.sync(code=1)) == {"/a.md": "unwritable"}
    scope.put("/a.md", "later\n")
    assert changes(await here.sync()) == ["pull /a.md"]


@pytest.mark.parametrize("theirs", ["one\ntwo\nthree\n", "1\ntwo\n"], ids=["merge", "conflict"])
async def test_but_it_is_held_if_a_restore_has_undone_the_combining(here, scope, theirs):
    await here.start_with({"a.md": "one\ntwo\n"})
    scope.put("/a.md", theirs)
    restore = scope.back_up()
    here.write({"a.md": "uno\ntwo\n"})
    with (here / "a.md").open("a"):
        await here.sync(code=1)
    restore()
    assert problems(await here.sync(code=1))["/a.md"] == "delete_held"
    assert here.files()["a.md"] == b"uno\ntwo\n"


@pytest.mark.parametrize("is_edited", [False, True])
async def test_files_without_a_trace_wait_for_late_history_together(here, scope, is_edited):
    await here.start_with(notes(40))
    scope.wipe()
    scope.put_all({f"/{name}": "a stranger" for name in notes(40)})
    if is_edited:
        here.write({name: f"{text}\nmore" for name, text in notes(40).items()})
    began = trio.current_time()  # which is virtual
    report = await here.sync(code=1, allow_deletes=is_edited)
    assert len(report.conflicts if is_edited else report.problems) == 40
    assert trio.current_time() - began < 6


@pytest.mark.parametrize("traits", [frozenset(Trait)])
async def test_a_delete_waits_for_history_that_is_late(here, scope):
    await here.start_with(notes(1))
    scope.delete("/0.md")
    assert changes(await here.sync()) == ["delete_local /0.md"]


async def test_a_file_that_gave_way_to_an_ignored_folder_is_deleted(here, scope):
    await here.start_with({".amfignore": "build/", "build": "a file", "a.md": "a"})
    (here / "build").unlink()
    here.write({"build/out.md": "ignored"})
    assert changes(await here.sync()) == ["delete_remote /build"]


@pytest.mark.parametrize(("old", "new"), [("a.md", "a.md/b.md"), ("a.md/b.md", "a.md")])
async def test_a_dry_run_foresees_the_names_that_deletes_free(here, other, old, new):
    await here.start_with({old: "old", "keep.md": "keep"})
    await other.sync()
    shutil.rmtree(here / "a.md") if "/" in old else (here / old).unlink()
    here.write({new: "new"})
    for side in (here, other):
        assert changes(await side.sync(dry_run=True)) == changes(await side.sync()) != []


async def test_a_dry_run_foresees_an_edit_following_its_file_onto_a_deleted_one(here, scope):
    await here.start_with({"a.md": "a", "b.md": "b", "keep.md": "keep"})
    scope.delete("/b.md")
    scope.rename("/a.md", "/b.md")
    here.write({"a.md": "edited"})
    foreseen = changes(await here.sync(dry_run=True))
    assert foreseen == ["delete_local /b.md", "push /b.md", "rename_local /a.md /b.md"]
    assert changes(await here.sync()) == foreseen


async def test_a_failed_listing_is_not_an_empty_one(here, remote):
    await here.start_with(notes(1))
    remote.inject(faults.server_error(applied=False), "ListItems", times=None)
    assert changes(await here.sync(code=2, allow_deletes=True)) == []
    assert len(here.files()) == 1


async def test_a_file_that_a_listing_misses_is_not_deleted(here, remote):
    await here.start_with(notes(1))
    remote.inject(faults.rewrite(lambda reply: reply | {"items": []}), "ListItems")
    assert changes(await here.sync()) == []
    assert len(here.files()) == 1


async def test_a_folder_that_cannot_be_read_is_not_an_empty_one(here, scope, monkeypatch):
    await here.start_with({"sub/a.md": "a", "b.md": "b"})
    members = local._members

    def refuse(folder, parent, *rest):
        if parent in unreadable:
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return members(folder, parent, *rest)

    monkeypatch.setattr(local, "_members", refuse)
    unreadable = ["/sub"]
    assert problems(await here.sync(code=1, allow_deletes=True)) == {"/sub": "unstorable"}
    unreadable = ["/"]
    with pytest.raises(ConfigError, match="Permission denied"):
        await here.sync(allow_deletes=True)
    assert len(scope.all()) == 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b"\xff"),
        lambda path: path.write_bytes(b"x" * 200_000),
        lambda path: (path.touch(), os.truncate(path, 2**31)),
        lambda path: path.symlink_to("nowhere"),
        os.mkfifo,
    ],
    ids=["not UTF-8", "too large", "huge", "symlink", "pipe"],
)
async def test_a_file_that_has_become_unstorable_is_still_there(here, scope, spoil):
    await here.start_with({"a.md": "a"})
    (here / "a.md").unlink()
    spoil(here / "a.md")
    inode = (here / "a.md").lstat().st_ino
    assert problems(await here.sync(code=1, allow_deletes=True)) == {"/a.md": "unstorable"}
    assert scope.all() == {"/a.md": b"a"}
    scope.put("/a.md", "newer")
    await here.sync(code=1, allow_deletes=True)
    assert (here / "a.md").lstat().st_ino == inode


async def test_an_edit_in_the_scope_just_before_a_delete_wins(here, remote, scope):
    await here.start_with(notes(2))
    (here / "0.md").unlink()
    remote.inject(faults.before(lambda: scope.put("/0.md", "edited")), "DeleteItem")
    await here.sync()
    assert here.files()["0.md"] == scope.get("/0.md") == b"edited"


async def test_a_folder_that_is_wiped_during_a_pass_deletes_nothing(here, remote, scope):
    await here.start_with(notes(1))

    def wipe():
        for name in (".amf-sync", "0.md"):
            (here / name).unlink()

    remote.inject(faults.before(wipe), "ListItems")
    with pytest.raises(ConfigError, match="changed during the sync"):
        await here.sync()
    shutil.rmtree(here.path)
    here.path.mkdir()
    await here.sync()
    assert here.files() == {"0.md": scope.get("/0.md")}
