"""`push`, `pull` and a dry run."""

import pytest

from agent_memory_fuse.sync.plan.steps import Action, Step
from agent_memory_fuse.sync.scan.folder import Folder
from tests.sync.places import changes, files_in, problems


@pytest.fixture
async def diverged(here, scope):
    names = ("edited-here", "edited-there", "both", "gone-here", "gone-there", "a", "b")
    await here.start_with({f"{name}.md": f"{name}\n" for name in names})
    here.write({"edited-here.md": "h", "new-here.md": "nh", "both.md": "both\nours\n"})
    scope.put_all({"/edited-there.md": "t", "/new-there.md": "nt", "/both.md": "theirs\nboth\n"})
    (here / "gone-here.md").unlink()
    scope.delete("/gone-there.md")
    here.rename("a.md", "a2.md")
    scope.rename("/b.md", "/b2.md")


async def test_push_writes_nothing_in_the_folder(here, scope, diverged):
    before = here.files()
    report = await here.sync("push", code=1)
    assert changes(report) == [
        "push /edited-here.md",
        "push /new-here.md",
        "rename_remote /a.md /a2.md",
    ]
    assert problems(report) == {"/both.md": "both_changed", "/gone-here.md": "delete_held"}
    report = await here.sync("push", code=1, allow_deletes=True)
    assert changes(report) == ["delete_remote /gone-here.md"]
    assert (here.files(), scope.get("/both.md")) == (before, b"theirs\nboth\n")


async def test_pull_writes_nothing_in_the_scope(here, scope, diverged):
    before = scope.history()
    report = await here.sync("pull", code=1)
    assert changes(report) == [
        "pull /edited-there.md",
        "pull /new-there.md",
        "rename_local /b.md /b2.md",
    ]
    assert problems(report) == {"/both.md": "both_changed", "/gone-there.md": "delete_held"}
    report = await here.sync("pull", code=1, allow_deletes=True)
    assert changes(report) == ["delete_local /gone-there.md"]
    assert (scope.history(), here.files()["both.md"]) == (before, b"both\nours\n")


async def test_changes_that_go_the_other_way_are_no_failure_and_are_not_forgotten(here, scope):
    await here.start_with({"a.md": "a", "b.md": "b"})
    scope.put("/a.md", "newer")
    assert changes(await here.sync("push")) == []
    await here.sync("pull")
    here.write({"b.md": "newer"})
    report = await here.sync("pull")
    assert (changes(report), report.other_way) == ([], [Step(Action.PUSH, "/b.md")])
    assert changes(await here.sync()) == ["push /b.md"]


async def test_a_read_only_folder_can_be_imported(here, scope, home, monkeypatch):
    monkeypatch.setattr(Folder, "is_writable", lambda self: False)  # root may write anywhere
    here.write({"a.md": "a"})
    assert changes(await here.sync("push")) == ["push /a.md"]
    assert changes(await here.sync("push")) == []
    assert not (here / ".amf-sync").exists() and list(files_in(home)) == ["here/folder/a.md"]


async def test_a_dry_run_names_what_a_pass_then_does(here, scope, home, diverged):
    before = files_in(home), (here / ".amf-sync").read_bytes(), scope.history()
    foreseen = await here.sync(dry_run=True)
    assert (files_in(home), (here / ".amf-sync").read_bytes(), scope.history()) == before
    assert changes(await here.sync()) == changes(foreseen)


async def test_a_dry_run_of_a_first_sync_leaves_no_trace(here, scope, home):
    here.write({"a.md": "ours"})
    scope.put("/a.md", "theirs")
    foreseen = await here.sync(dry_run=True, code=1)
    assert list(files_in(home)) == ["here/folder/a.md"]
    assert changes(await here.sync(code=1)) == changes(foreseen)
