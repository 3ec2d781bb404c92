"""Folders are path prefixes, and still behave as folders."""

import errno
import os

import pytest

from tests.support import faults
from tests.support.place import LONG_KERNEL_CACHES, NO_CACHES, fails_with

pytestmark = pytest.mark.parametrize(
    "flags", [NO_CACHES, LONG_KERNEL_CACHES], ids=["uncached", "cached"]
)


def test_an_empty_folder_lasts_until_rmdir_and_stores_nothing(here):
    here.sh("mkdir -p made/deep emptied; echo text > emptied/a.md; rm emptied/a.md")
    assert here.sh("find * | sort").stdout.split() == ["emptied", "made", "made/deep"]
    with fails_with(errno.ENOTEMPTY):
        (here / "made").rmdir()
    here.sh("rmdir -p made/deep emptied")
    assert os.listdir(here.path) == []
    assert here.stored() == {}


def test_a_folder_hides_a_file_of_the_same_name_and_says_so_once(here):
    here.put({"a.md": "hidden", "a.md/b.md": "shown"})
    assert here.sh("cat a.md/b.md; cat a.md/b.md").stdout == "shownshown"
    assert here.log.count("hidden") == 1


def test_a_working_folder_stays_valid_through_expiry_changes_and_renames(here, monkeypatch):
    here.put({"top/work/a.md": "a"})
    monkeypatch.chdir(here / "top/work")
    here.put({"top/work/b.md": "b"})
    here.service.files.delete(f"{here.prefix}top/work/a.md")
    assert (here / "top/work/b.md").read_text() == "b"
    assert os.getcwd() == str(here / "top/work")

    (here / "top").rename(here / "moved")
    assert os.listdir(here / "moved") == ["work"]
    assert os.getcwd() == str(here / "moved/work")
    os.rename("b.md", "../c.md")
    assert os.getcwd() == str(here / "moved/work")
    assert here.stored() == {"moved/c.md": b"b"}


def test_a_working_folder_that_someone_else_empties_and_refills_is_still_usable(here, monkeypatch):
    here.put({"work/a.md": "a"})
    monkeypatch.chdir(here / "work")
    here.service.files.delete(f"{here.prefix}work/a.md")
    with fails_with(errno.ENOENT):
        open("a.md").close()
    here.put({"work/b.md": "b"})
    os.rename("b.md", "c.md")
    assert here.stored() == {"work/c.md": b"b"}


def test_a_folder_replaces_only_an_empty_folder(here):
    here.write({"a/1.md": "1", "full/2.md": "2"})
    (here / "empty").mkdir()
    with fails_with(errno.ENOTEMPTY):
        (here / "a").rename(here / "full")
    (here / "a").rename(here / "empty")
    assert here.sh("find * -type f | sort").stdout.split() == ["empty/1.md", "full/2.md"]
    assert here.stored() == {"empty/1.md": b"1", "full/2.md": b"2"}


def test_after_a_folder_rename_fails_each_file_shows_where_it_is_stored(here):
    names = ["1.md", "2.md", "sub/3.md", "sub/4.md"]
    here.write({f"a/{name}": name for name in names})
    here.sh("grep -r md")
    here.service.inject(faults.refuse(403, "OTSAuthFailed"), "UpdateItem", skip=3, times=None)
    with fails_with(errno.EACCES):
        (here / "a").rename(here / "b")
    assert "stopped part-way" in here.log
    stored = here.stored()
    assert sorted(stored.values()) == [name.encode() for name in names]
    candidates = [f"{folder}/{name}" for folder in "ab" for name in names]
    assert {
        name: (here / name).read_bytes() for name in candidates if (here / name).exists()
    } == stored
