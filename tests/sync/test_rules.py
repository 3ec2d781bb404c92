"""What a pass does with each change since the last one, in both dialects and under the traits."""

import os
import shutil

import pytest

from tests.fs.world import World
from tests.support import faults
from tests.support.traits import trait_fixture
from tests.sync.places import changes, problems

traits = trait_fixture(each_in_turn=True)
WRITES = ("AddItem", "UpdateItem", "DeleteItem")


def items(scope, path):
    return {version.item_id for version in scope.history(path)}


def only_copy(files):
    [name] = [name for name in files if ".conflict-" in name]
    return name


async def test_each_side_follows_the_others_edits_new_files_and_deletes(here, scope):
    await here.start_with({f"{name}.md": name for name in "abcde"})
    here.write({"a.md": "edited here", "new/here.md": "made here"})
    (here / "b.md").unlink()
    scope.put_all({"/c.md": "edited there", "/new/there.md": "made there"})
    scope.delete("/d.md")
    assert changes(await here.sync()) == [
        "delete_local /d.md",
        "delete_remote /b.md",
        "pull /c.md",
        "pull /new/there.md",
        "push /a.md",
        "push /new/here.md",
    ]
    assert here.files() == {
        "a.md": b"edited here",
        "c.md": b"edited there",
        "e.md": b"e",
        "new/here.md": b"made here",
        "new/there.md": b"made there",
    }
    assert scope.all() == {"/" + name: content for name, content in here.files().items()}
    assert changes(await here.sync()) == []


async def test_renaming_a_folder_keeps_each_item_and_is_no_mass_delete(here, other, scope):
    await here.start_with({f"old/{n}.md": "equal" if n < 3 else str(n) for n in range(12)})
    await other.sync()
    inode = (other / "old/0.md").stat().st_ino
    before = {n: items(scope, f"/old/{n}.md") for n in range(12)}
    here.rename("old", "new")
    assert {step.action for step in (await here.sync()).changes} == {"rename_remote"}
    assert {n: items(scope, f"/new/{n}.md") for n in range(12)} == before
    assert {step.action for step in (await other.sync()).changes} == {"rename_local"}
    assert other.files() == here.files()
    assert (other / "new/0.md").stat().st_ino == inode
    assert not (other / "old").exists()


@pytest.mark.parametrize("renamer", ["here", "there"])
async def test_an_edit_follows_a_rename_on_the_other_side(here, scope, renamer):
    await here.start_with({"a.md": "one\n"})
    if renamer == "here":
        here.rename("a.md", "b.md")
        scope.put("/a.md", "one\ntwo\n")
    else:
        scope.rename("/a.md", "/b.md")
        here.write({"a.md": "one\ntwo\n"})
    await here.sync()
    assert (here.files(), scope.all()) == ({"b.md": b"one\ntwo\n"}, {"/b.md": b"one\ntwo\n"})


async def test_of_two_renames_the_services_wins(here, scope):
    await here.start_with({"a.md": "text"})
    here.rename("a.md", "here.md")
    scope.rename("/a.md", "/there.md")
    await here.sync()
    assert (here.files(), scope.all()) == ({"there.md": b"text"}, {"/there.md": b"text"})


async def test_edits_on_both_sides_merge(here, scope):
    await here.start_with({"a.md": "- one\n- two\n"})
    here.write({"a.md": "- ONE\n- two\n- ours\n"})
    scope.put("/a.md", "- one\n- two\n- theirs\n")
    assert "merge /a.md" in changes(await here.sync())
    assert here.files() == {"a.md": b"- ONE\n- two\n- theirs\n- ours\n"}
    assert scope.all() == {"/a.md": here.files()["a.md"]}


async def test_edits_that_clash_are_both_kept_on_both_sides(here, scope):
    await here.start_with({"a.md": "port 80\n"})
    here.write({"a.md": "port 81\n"})
    scope.put("/a.md", "port 82\n")
    report = await here.sync(code=1)
    copy = only_copy(here.files())
    assert [step.paths for step in report.conflicts] == [("/a.md", "/" + copy)]
    assert copy.startswith("a.conflict-") and copy.endswith(".md")
    assert here.files() == {"a.md": b"port 82\n", copy: b"port 81\n"}
    assert scope.all() == {"/a.md": b"port 82\n", "/" + copy: b"port 81\n"}
    await here.sync()  # only a new conflict is a failure


async def test_only_prose_merges_and_a_copy_keeps_its_extension(here, other):
    await here.start_with({"a.json": "1\n2\n3\n"})
    await other.sync()
    here.write({"a.json": "0\n1\n2\n3\n"})
    other.write({"a.json": "1\n2\n3\n4\n"})
    await other.sync()
    await here.sync(code=1)
    assert only_copy(here.files()).endswith(".json")
    assert sorted(here.files().values()) == [b"0\n1\n2\n3\n", b"1\n2\n3\n4\n"]


async def test_a_merge_that_would_be_too_large_is_a_conflict(here, scope):
    await here.start_with({"a.md": "start\n"})
    ours, theirs = "start\n" + "o" * 60_000 + "\n", "t" * 60_000 + "\nstart\n"
    here.write({"a.md": ours})
    scope.put("/a.md", theirs)
    await here.sync(code=1)
    assert sorted(scope.all().values()) == sorted([ours.encode(), theirs.encode()])


async def test_the_local_text_stays_in_place_until_its_copy_is_stored(here, remote, scope):
    await here.start_with({"a.md": "port 80\n"})
    here.write({"a.md": "port 81\n"})
    scope.put("/a.md", "port 82\n")
    remote.inject(faults.throttle(), *WRITES, times=None)
    assert problems(await here.sync(code=2)) == {"/a.md": "unfinished"}
    assert here.files() == {"a.md": b"port 81\n"}


async def test_a_change_wins_over_a_delete(here, scope):
    await here.start_with({"a.md": "a", "b.md": "b"})
    here.write({"a.md": "edited here"})
    scope.delete("/a.md")
    (here / "b.md").unlink()
    scope.put("/b.md", "edited there")
    await here.sync()
    assert here.files() == {"a.md": b"edited here", "b.md": b"edited there"}
    assert scope.all() == {"/a.md": b"edited here", "/b.md": b"edited there"}


async def test_a_first_sync_is_the_union(here, scope):
    here.write({"here.md": "h", "equal.md": "e", "differs.md": "- ours\n"})
    scope.put_all({"/there.md": "t", "/equal.md": "e", "/differs.md": "- theirs\n"})
    report = await here.sync(code=1)
    assert report.first_sync
    assert here.files() == {
        "here.md": b"h",
        "there.md": b"t",
        "equal.md": b"e",
        "differs.md": b"- theirs\n",
        only_copy(here.files()): b"- ours\n",
    }
    assert len(scope.history("/equal.md")) == 1
    assert not (await here.sync()).first_sync


async def test_a_file_can_become_a_folder_and_back(here, other):
    await here.start_with({"a.md": "file", "keep.md": "k"})
    await other.sync()
    (here / "a.md").unlink()
    here.write({"a.md/b.md": "inside"})
    await here.sync()
    await other.sync()
    assert other.files() == {"a.md/b.md": b"inside", "keep.md": b"k"}
    shutil.rmtree(other / "a.md")
    other.write({"a.md": "file again"})
    await other.sync()
    await here.sync()
    assert here.files() == {"a.md": b"file again", "keep.md": b"k"}


async def test_a_mount_and_a_folder_show_the_same_files(here, remote, nursery, home):
    mount = await World(remote, nursery, home).mount()
    await mount.mkdir("/m")
    for name in ("a.md", "data.json", "README", "caf\u00e9.txt"):
        await mount.save(f"/m/{name}", f"mount's {name}".encode())
        here.write({f"f/{name}": f"folder's {name}"})
    remote.files.put_all({"/both.txt": "plain", "/both.txt.amf.md": "hidden", "/o.csv.amf.md": "o"})
    await here.sync()
    here.rename("m/data.json", "m/data.md")
    here.rename("m/a.md", "m/a.yaml")
    await here.sync()
    fresh = await World(remote, nursery, here.state_dir).mount()
    assert await fresh.grep() == {"/" + name: content for name, content in here.files().items()}
    assert len(here.files()) == 11


async def test_generated_files_can_be_pulled_but_not_changed(here, remote):
    remote.create_store("chat", "messages")
    scope = dict.fromkeys(("appId", "tenantId", "agentId", "runId"), "__default__")
    said = [{"role": "user", "content": "I like tea."}]
    remote.call("AddMemories", memoryStoreName="chat", scope=scope, messages=said)
    here.store = "chat"
    await here.sync()
    [name] = [name for name, content in here.files().items() if b"I like tea." in content]
    here.write({name: "edited", "new.md": "new"})
    assert set(problems(await here.sync(code=1)).values()) == {"unstorable"}
    await here.sync("pull")
    assert (here.files()[name], remote.count(*WRITES)) == (b"edited", 0)


async def test_a_pulled_file_has_the_services_mtime_and_keeps_its_mode(here, remote, scope):
    await here.start_with({"a.md": "old"})
    os.chmod(here / "a.md", 0o640)
    remote.service.clock = lambda: 2_000_000_000
    scope.put("/a.md", "new")
    await here.sync()
    status = (here / "a.md").stat()
    assert (int(status.st_mtime), status.st_mode & 0o777) == (2_000_000_000, 0o640)


@pytest.mark.parametrize("name", ["a.md", "README", "n" * 250 + ".md"], ids=len)
async def test_a_conflict_copy_has_the_mode_of_its_file(here, scope, name):
    await here.start_with({name: "port 80\n"})
    os.chmod(here / name, 0o600)
    here.write({name: "port 81\n"})
    scope.put(scope.history()[0].path, "port 82\n")
    await here.sync(code=1)
    assert (here / only_copy(here.files())).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("ours", ["# Day\n- b\n", "# Day\n", ""])
async def test_a_file_that_both_sides_begin_merges(here, scope, ours):
    await here.sync()
    here.write({"day.md": ours})
    scope.put("/day.md", "# Day\n- a\n")
    await here.sync()
    assert here.files() == {"day.md": b"# Day\n- a\n" + ours[6:].encode()}


async def test_but_not_what_a_first_sync_has_left(here, scope):
    here.write({"a.md": "port 80\n"})
    scope.put("/a.md", "port 81\n")
    await here.sync("pull", code=1)
    assert (await here.sync(code=1)).conflicts


@pytest.mark.parametrize("text", ["", "# Notes\n\n"])
async def test_a_text_that_says_nothing_shows_no_rename(here, scope, text):
    await here.start_with({"alice/notes.md": text, "keep.md": "k"})
    shutil.rmtree(here / "alice")
    here.write({"bob/notes.md": text})
    scope.put("/alice/notes.md", "hers")
    assert changes(await here.sync()) == ["pull /alice/notes.md", "push /bob/notes.md"]


@pytest.mark.parametrize(("theirs", "result"), [("a\nb\nc\nd\nT\n", "merge"), ("T\n", "conflict")])
async def test_a_file_that_is_renamed_and_edited_keeps_its_item(here, scope, theirs, result):
    await here.start_with({"a.md": "a\nb\nc\nd\n"})
    (here / "a.md").unlink()
    here.write({"b.md": "a\nB2\nc\nd\n", "unlike.md": "a\nx\ny\nz\n"})
    scope.put("/a.md", theirs)
    foreseen = changes(await here.sync(code=None, dry_run=True))
    assert changes(await here.sync(code=None)) == foreseen
    assert foreseen[0].startswith(f"{result} /b.md")
    assert foreseen[1:] == ["push /unlike.md", "rename_remote /a.md /b.md"]


async def test_a_dry_run_foresees_the_conflict_after_the_scopes_rename(here, scope):
    await here.start_with({"a.md": "port 80\n"})
    here.write({"a.md": "port 81\n"})
    scope.rename("/a.md", "/b.md")
    scope.put("/b.md", "port 82\n")
    assert changes(await here.sync(code=1, dry_run=True)) == changes(await here.sync(code=1))


async def test_a_folder_that_is_renamed_with_its_links_keeps_its_items(here, scope):
    def pages(folder):
        texts = {f"{n}.md": f"see [page {n + 1}]({folder}/{n + 1}.md)\n" for n in range(12)}
        return {f"{folder}/{name}": text for name, text in (texts | {"sub/empty.md": ""}).items()}

    await here.start_with(pages("old"))
    before = [items(scope, "/" + name) for name in pages("old")]
    here.rename("old", "new")
    here.write(pages("new"))
    await here.sync()
    assert [items(scope, "/" + name) for name in pages("new")] == before
    assert scope.all() == {"/" + name: text.encode() for name, text in pages("new").items()}
