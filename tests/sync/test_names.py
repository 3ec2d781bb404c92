"""What is left out, what is reported, and names from the scope that can't be trusted."""

import errno
import os
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.sync.scan import syscalls
from agent_memory_fuse.sync.scan.folder import Folder
from agent_memory_fuse.sync.scan.ignore import Ignored
from agent_memory_fuse.sync.scan.local import scan
from tests.support import faults
from tests.sync.places import changes, files_in, problems, write_files

LEFT_OUT = [".git/config", "sub/.git", ".DS_Store", ".a.md.swp", "a.md.lock"]


async def test_some_files_are_left_out_in_silence(here, scope):
    await here.start_with(dict.fromkeys([*LEFT_OUT, "a.md"], "text"))
    assert list(scope.all()) == ["/a.md"]


async def test_the_ignore_file_syncs_and_holds_from_the_first_pass(here, other, scope):
    scope.put("/build/theirs.md", "t")
    patterns = b"\xef\xbb\xbfbuild/\r\n# a comment\r\n*.log \r\n!keep.log\r\n"
    here.write({".amfignore": patterns, "build/a.md": "a", "x/b.log": "b", "x/keep.log": "k"})
    other.write({"c.log": "c"})
    await here.sync()
    await other.sync()
    assert other.files() == {".amfignore": patterns, "x/keep.log": b"k", "c.log": b"c"}
    assert len(scope.all()) == 3


async def test_leaving_a_file_out_deletes_it_nowhere(here, other, scope):
    await here.start_with({"a.md": "a", "b.md": "b"})
    await other.sync()
    here.write({".amfignore": "*.md\n"})
    (here / "b.md").unlink()
    for synced in (here, other):
        await synced.sync(allow_deletes=True)
    assert {"/a.md", "/b.md"} < scope.all().keys()
    assert {"a.md", "b.md"} < other.files().keys()
    (here / ".amfignore").unlink()
    await here.sync()
    assert here.files() == {"a.md": b"a", "b.md": b"b"}


@pytest.mark.parametrize(
    "patterns",
    [
        "*\n!*/\n!*.md",
        "x/\n!x/a.md",
        "x/*\n!x/a.md",
        "x/**\n!x/a.md",
        "x/**\n!x/**/\n!*.md",
        "/*\n!/x",
        "/a.md\ny/",
        "x\n!x",
        "*\n!x",
        "**/y/*.txt",
        "[ab].*\n\\#c\n[",
        "*.txt\n!x",
        "[^a].*  \n#c\n/\n!\n\\",
        "x/**/a.md\n**/z",
        "**\n!?.md",
        "\\*.md\nx/*/",
    ],
)
def test_patterns_mean_what_they_do_to_git(patterns, home):
    names = ["a.md", "b.txt", "#c", "x/a.md", "x/b.txt", "x/y/a.md", "x/y/b.txt", "z/y"]
    write_files(home, dict.fromkeys(names, "") | {".git/patterns": patterns})
    git = ["git", "-C", home]
    subprocess.run([*git, "init", "-q"], check=True)
    kept = subprocess.check_output([*git, "ls-files", "-o", "-X", ".git/patterns"], text=True)
    write_files(home, {".amfignore": patterns})
    with closing(Folder(home, 100)) as folder:
        found = scan(folder, Ignored(folder), {}, {})
    assert [name for name in sorted(names) if "/" + name in found.files] == kept.split()


async def test_an_ignore_file_that_cannot_be_read_stops_the_pass(here, scope):
    here.write({".amfignore": "secret.md".encode("utf-16"), "secret.md": "s"})
    with pytest.raises(ConfigError, match="not UTF-8"):
        await here.sync()
    assert scope.all() == {}


async def test_what_is_past_the_quota_is_reported_until_there_is_room(here, remote, scope):
    remote.service.limits = replace(remote.service.limits, max_files=2)
    here.write({f"{n}.md": str(n) for n in range(3)})
    [left] = problems(await here.sync(code=1))
    here.settings = replace(here.settings, max_files=2)
    remote.log.clear()
    assert problems(await here.sync(code=1)) == {left: "unstorable"}
    assert remote.count("AddItem") == 0
    (here / min(scope.all())[1:]).unlink()
    await here.sync()
    assert left in scope.all()


async def test_a_delete_makes_room_within_the_pass(here, remote, scope):
    remote.service.limits = replace(remote.service.limits, max_files=2)
    await here.start_with({"a.md": "a", "b.md": "b"})
    (here / "b.md").unlink()
    here.write({"c.md": "b, renamed and edited"})
    await here.sync()
    assert sorted(scope.all()) == ["/a.md", "/c.md"]


async def test_edits_go_up_from_a_full_disk(here, scope, monkeypatch):
    def create(self, path, content, create=Folder.create, **options):
        create(self, path, b"", **options)
        raise OSError(errno.ENOSPC, "No space left on device")

    await here.start_with({"a.md": "a", "b.md": "b"})
    marker = (here / ".amf-sync").read_bytes()
    here.write({"a.md": "ours"})
    scope.put("/b.md", "theirs")
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "create", create)
        assert problems(await here.sync(code=1)) == {"/b.md": "unwritable"}
    assert (scope.get("/a.md"), here.files()) == (b"ours", {"a.md": b"ours", "b.md": b"b"})
    assert (here / ".amf-sync").read_bytes() != marker
    assert changes(await here.sync()) == ["pull /b.md"]


async def test_what_cannot_be_written_here_is_reported_and_the_rest_goes_on(here, scope):
    too_long = "/" + "n" * 300 + ".md"
    here.write({"folder.md/.DS_Store": "", "file": b"\xff"})
    scope.put_all(dict.fromkeys([too_long, too_long + "/a.md", "/folder.md", "/file/a.md"], "t"))
    scope.put("/fine.md", "fine")
    assert problems(await here.sync("pull", code=1)) == dict.fromkeys(
        [too_long, too_long + "/a.md", "/folder.md", "/file/a.md"], "unwritable"
    )
    assert here.files() == {"folder.md/.DS_Store": b"", "file": b"\xff", "fine.md": b"fine"}
    assert changes(await here.sync(code=1, allow_deletes=True)) == []


async def test_empty_folders_give_way_to_a_file(here, scope):
    await here.start_with({"old.md": "moved"})
    for name in ("a.md/inner/most", "b.md"):
        (here / name).mkdir(parents=True)
    scope.put("/a.md", "pulled")
    scope.rename("/old.md", "/b.md")
    await here.sync()
    assert here.files() == {"a.md": b"pulled", "b.md": b"moved"}


async def test_a_path_as_deep_as_can_be(here, scope, dialect):
    scope.put(deep := "/d" * (dialect.max_path_bytes // 2 - 3) + "/a.md", "deep")
    await here.sync()
    assert (here / deep[1:]).read_bytes() == b"deep"
    scope.delete(deep)
    assert changes(await here.sync()) == [f"delete_local {deep}"]


async def test_names_that_differ_only_in_case_on_a_disk_that_folds_it(here, scope, monkeypatch):
    rename = syscalls.rename_to_free_name

    def folding(source, target):
        if os.fsdecode(target.name).lower() in map(str.lower, os.listdir(target.folder)):
            raise FileExistsError
        rename(source, target)

    monkeypatch.setattr(syscalls, "rename_to_free_name", folding)
    scope.put_all({"/Note.md": "upper", "/note.md": "lower"})
    for _ in range(2):
        [problem] = (await here.sync(code=1, allow_deletes=True)).problems
        assert "differs only in case" in problem.message
    assert (len(here.files()), len(scope.all())) == (1, 2)


async def test_a_decomposed_name_is_stored_composed_and_keeps_its_spelling(here, scope):
    await here.start_with({"cafe\u0301/re\u0301sume\u0301.md": "one"})
    scope.put_all({"/caf\u00e9/r\u00e9sum\u00e9.md": "two", "/caf\u00e9/new.md": "new"})
    await here.sync()
    assert here.files() == {"cafe\u0301/re\u0301sume\u0301.md": b"two", "cafe\u0301/new.md": b"new"}
    assert len(scope.all()) == 2


async def test_nothing_is_read_or_written_through_a_symlink(here, scope, home):
    write_files(home / "outside", {"secret.md": "secret"})
    (here / "link").symlink_to(home / "outside")
    (here / "file.md").symlink_to(home / "outside/secret.md")
    planted = {"/link/secret.md": b"x", "/link/new.md": b"x", "/file.md": b"x"}
    scope.put_all(planted)
    assert list(problems(await here.sync(code=1))) == ["/file.md", "/link"]
    assert (files_in(home / "outside"), scope.all()) == ({"secret.md": b"secret"}, planted)


async def test_nor_through_one_that_appears_during_the_pass(here, remote, scope, home):
    await here.start_with({"a.md": "a"})
    (here / "sub").mkdir()
    (home / "outside").mkdir()
    scope.put("/sub/new.md", "x")

    def swap():
        (here / "sub").rmdir()
        (here / "sub").symlink_to(home / "outside")

    remote.inject(faults.before(swap), "GetItem")
    await here.sync(code=1)
    assert files_in(home / "outside") == {}


async def test_the_scope_cannot_write_into_git_or_the_syncs_own_files(here, scope):
    folders = [".git/hooks", "sub/.GIT", ".amf-sync", ".amf-sync.tmp", ".amfignore"]
    scope.put_all({f"/{folder}/a.md": "x" for folder in folders} | {"/.amf-sync.amf.md": "x"})
    await here.sync()
    assert here.files() == {}
    assert not (await here.sync()).first_sync


@pytest.mark.parametrize("path", ["/../escaped.md", "/a/../../escaped.md", "//escaped.md"])
async def test_a_name_that_leads_outside_is_not_written(here, scope, home, path):
    scope.put(path, "x")
    await here.sync(code=None)
    assert list(home.rglob("escaped.md")) == []
