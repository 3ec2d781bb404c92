"""The marker and the state: when the records can be trusted, and their stored format."""

import re
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.sync.state.scrub import erase_base, find_bases
from tests.sync.places import changes, files_in, problems


@pytest.fixture
def dialect():
    return Dialect.CURRENT


def states(synced):
    return list(synced.state_dir.glob("sync/*.db"))


def lose_marker(here):
    (here / ".amf-sync").unlink()


def lose_state(here):
    shutil.rmtree(here.state_dir)


def damage_state(here):
    states(here)[0].write_bytes(b"not a database" * 100)


def go_on_in_a_copy(here):
    here.path = shutil.copytree(here.path, here.path.with_name("copy"))


@pytest.mark.parametrize("mishap", [lose_marker, go_on_in_a_copy])
async def test_without_records_to_trust_nothing_is_deleted(here, scope, mishap):
    await here.start_with({"a.md": "a", "b.md": "b", "c.md": "c"})
    (here / "a.md").unlink()
    scope.delete("/b.md")
    mishap(here)
    report = await here.sync()
    assert (report.first_sync, changes(report)) == (True, ["pull /a.md", "push /b.md"])


@pytest.mark.parametrize("mishap", [lose_state, damage_state])
async def test_the_marker_makes_up_for_a_lost_state(here, scope, mishap):
    await here.start_with({f"{name}.md": f"{name}\n" for name in "abcde"})
    (here / "a.md").unlink()
    scope.delete("/b.md")
    here.write({"d.md": "ours\nd\n"})
    scope.put_all({"/c.md": "newer\n", "/d.md": "d\ntheirs\n"})
    mishap(here)
    expected = ["delete_local /b.md", "delete_remote /a.md", "merge /d.md", "pull /c.md"]
    for dry_run in (True, False):
        assert changes(await here.sync(dry_run=dry_run)) == expected
    assert b"c.md" not in (here / ".amf-sync").read_bytes()


async def test_what_a_copy_with_no_state_lacks_is_not_deleted(here, scope):
    await here.start_with({"a.md": "a", "b.md": "b", "c.md": "c"})
    go_on_in_a_copy(here)
    lose_state(here)
    (here / "a.md").unlink()
    scope.delete("/b.md")
    assert changes(await here.sync()) == ["delete_local /b.md", "pull /a.md"]


async def test_a_marker_in_format_1_is_brought_up_to_date_by_any_pass(here, scope):
    await here.start_with({"a.md": "a", "b.md": "b"})
    line = (here / ".amf-sync").read_bytes().partition(b"\n")[0]
    (here / ".amf-sync").write_bytes(line.replace(b'"format":2', b'"format":1') + b"\n")
    assert changes(await here.sync()) == []
    lose_state(here)
    scope.delete("/a.md")
    assert changes(await here.sync()) == ["delete_local /a.md"]


async def test_an_old_backup_does_not_revert_the_scope(here, scope, home):
    await here.start_with({"a.md": "old\n"})
    shutil.copytree(here.path, home / "backup")
    here.write({"a.md": "new\n", "b.md": "b"})
    await here.sync()
    (here / "b.md").unlink()
    shutil.copytree(home / "backup", here.path, dirs_exist_ok=True)
    assert (await here.sync(code=1)).first_sync
    assert (scope.get("/a.md"), scope.get("/b.md")) == (b"new\n", b"b")


async def test_syncing_a_copy_leaves_the_original_its_state(here):
    await here.start_with({"a.md": "a"})
    original = here.path
    go_on_in_a_copy(here)
    await here.sync()
    here.path = original
    assert not (await here.sync()).first_sync


async def test_a_synced_folder_inside_is_reported_and_left_alone(here, scope):
    await here.start_with({"a.md": "a", "inner/b.md": "b"})
    here.write({"inner/.amf-sync": "{}", "inner/another scope's.md": "private"})
    (here / "inner/b.md").unlink()
    assert problems(await here.sync(code=1)) == {"/inner": "unstorable"}
    here.write({".amfignore": "inner/"})
    await here.sync()
    assert sorted(scope.all()) == ["/.amfignore.amf.md", "/a.md", "/inner/b.md"]


@pytest.mark.parametrize("leaves_a_link", [False, True])
async def test_a_folder_that_was_moved_keeps_its_state(here, leaves_a_link):
    await here.start_with({"a.md": "a", "b.md": "b"})
    old, here.path = here.path, here.path.rename(here.path.with_name("moved"))
    if leaves_a_link:
        old.symlink_to(here.path)
    (here / "a.md").unlink()
    assert changes(await here.sync()) == ["delete_remote /a.md"]


async def test_another_scopes_marker_is_refused_with_the_way_out(here, remote):
    await here.start_with({"a.md": "a"})
    remote.create_store("second")
    here.store = "second"
    with pytest.raises(ConfigError, match=r"synced with .* of agent_files .* delete .*\.amf-sync"):
        await here.sync()
    assert remote.log == []


async def test_a_pass_that_cannot_list_leaves_no_marker_and_no_state(here, remote):
    with remote.down():
        await here.sync(code=2)
    here.store = "misspelt"
    await here.sync(code=4)
    assert (list(here.path.iterdir()), states(here)) == ([], [])


async def test_one_sync_runs_in_a_folder_at_a_time(here):
    async with here.syncer():
        with pytest.raises(ConfigError, match="another sync is running"):
            await here.sync()


async def test_the_state_is_private_and_grep_finds_no_second_copy(here, scope):
    scope.put("/a.md", "needle")
    await here.sync()
    assert sorted(path.name for path in here.path.iterdir()) == [".amf-sync", "a.md"]
    assert [state.stat().st_mode & 0o077 for state in states(here)] == [0]


async def test_a_text_that_is_no_base_any_more_leaves_the_state(here):
    await here.start_with({"a.md": "a secret\n"})
    here.write({"a.md": "nothing\n"})
    await here.sync()
    assert not any(b"a secret" in content for content in files_in(here.state_dir).values())


async def test_with_its_base_erased_an_edit_stays_here(here, scope):
    await here.start_with({"a.md": "a secret\n"})
    [base] = find_bases(here.state_dir, lambda content: b"secret" in content)
    erase_base(base)
    assert not any(b"a secret" in content for content in files_in(here.state_dir).values())
    here.write({"a.md": "ours\na secret\n"})
    scope.put("/a.md", "theirs\n")
    assert problems(await here.sync(code=1)) == {"/a.md": "both_changed"}
    assert scope.all() == {"/a.md": b"theirs\n"}
    (here / "a.md").unlink()  # the way on that it names
    assert changes(await here.sync()) == ["pull /a.md"]


@pytest.mark.parametrize("by", ["search", "erasure"])
async def test_nothing_stays_between_the_rows_of_the_state(here, by):
    await here.start_with({"a.md": "a base\n"})
    with closing(sqlite3.connect(states(here)[0])) as sql:
        sql.executescript("""
            PRAGMA secure_delete = OFF;
            INSERT INTO texts VALUES ('0', 'a secret' || zeroblob(500));
            DELETE FROM texts WHERE sha256 = '0';
        """)
    assert b"a secret" in states(here)[0].read_bytes()
    [base] = find_bases(here.state_dir, lambda content: True, rewrite=by == "search")
    if by == "erasure":
        erase_base(base)
    assert not any(b"a secret" in content for content in files_in(here.state_dir).values())


def plant_state(here, scope, name, paths_of_items):
    sample = Path(__file__).with_name(name)
    shutil.copy(sample.with_name("format-1.marker"), here / ".amf-sync")
    (here.state_dir / "sync").mkdir(parents=True)
    file = here.state_dir / "sync/0abc2e36b3a74216024f9e55e7f613be.db"
    script = sample.read_text()
    for old, path in paths_of_items.items():
        # The service makes up its own ids, which may begin like another of the sample's.
        script = re.sub(rf"\b{old}\b", scope.history(path)[0].item_id, script)
    with closing(sqlite3.connect(file)) as sql, sql:
        sql.executescript(script)
        sql.execute("UPDATE meta SET value = ? WHERE name = 'inode'", [here.path.stat().st_ino])


async def test_changes_under_way_are_carried_on_from(here, scope):
    scope.put_all({"/merge.md": "merge\n", "/moved.md": "renamed\n", "/swapped.md": "pulled\n"})
    scope.put_all({"/merge.md": "merge\ntheirs\n", "/held.md": "held\n", "/moved.md": "edited\n"})
    scope.put_all({"/saved.md": "saved\nours\n", "/swapped.md": "newer\n"})
    names = {0: "merge", 1: "held", 3: "moved", 5: "swapped"}
    plant_state(
        here, scope, "format-2-under-way.sql", {f"item_{n}": f"/{names[n]}.md" for n in names}
    )
    here.write({"merge.md": "ours\nmerge\n", "saved.md": "saved\nreworded\n"})
    here.write({"moved.md": "renamed\n", "swapped.md": "pulled\n"})
    here.write({".amf-sync.tmp/047787c3eca76e7c": "swapped\n"})
    report = await here.sync(code=1)
    assert (report.first_sync, report.conflicts) == (False, [])
    assert here.files() == {
        "merge.md": b"ours\nmerge\ntheirs\n",
        "saved.md": b"saved\nreworded\n",
        "moved.md": b"edited\n",
        "swapped.md": b"newer\n",
    }
    assert problems(report) == {"/held.md": "delete_held"}


async def test_a_state_in_format_2_is_carried_on_from(here, scope):
    for text in ("merge\n", "ours\nmerge\ntheirs\n", "ours\nmerge\ntheirs\nand more\n"):
        scope.put("/merge.md", text)
    plant_state(here, scope, "format-2.sql", {"item_0": "/merge.md"})
    here.write({"merge.md": "ours\nmerge\n"})
    await here.sync()
    assert here.files() == {"merge.md": b"ours\nmerge\ntheirs\nand more\n"}


async def test_a_state_in_format_3_is_carried_on_from(here, scope):
    for text in ("- tea\n", "- tea\n- jazz\n"):
        scope.put("/likes.md", text)
    plant_state(here, scope, "format-3.sql", {"item_0": "/likes.md"})
    here.write({"likes.md": "- tea\n- chess\n"})
    await here.sync()
    assert here.files() == {"likes.md": b"- tea\n- jazz\n- chess\n"}


async def test_a_marker_in_format_2_is_carried_on_from(here, scope):
    for text in ("- tea\n- jazz\n", "newer\n"):
        scope.put("/likes.md", text)
    line, _, packed = Path(__file__).with_name("format-2.marker").read_bytes().partition(b"\n")
    item_id = scope.history()[0].item_id.encode()
    packed = zlib.compress(zlib.decompress(packed).replace(b"item_0", item_id))
    here.write({".amf-sync": line + b"\n" + packed, "likes.md": "- tea\n- jazz\n"})
    assert changes(await here.sync()) == ["pull /likes.md"]


async def test_a_later_format_is_refused(here):
    await here.start_with({"a.md": "a"})
    with closing(sqlite3.connect(states(here)[0])) as sql:
        sql.execute("PRAGMA user_version = 4")
    with pytest.raises(ConfigError, match="another release"):
        await here.sync()
