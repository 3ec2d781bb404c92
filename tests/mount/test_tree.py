"""Names, attributes and the kinds of file that a mount has."""

import ctypes
import errno
import os
import stat

import pytest

from tests.support import faults
from tests.support.mounts import both_dialects
from tests.support.place import LONG_KERNEL_CACHES, NO_CACHES, fails_with, opened

COMPOSED, DECOMPOSED = "caf\u00e9.md", "cafe\u0301.md"
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
IN_MODIFY, IN_CREATE = 0x2, 0x100

any_caching = pytest.mark.parametrize(
    "flags", [NO_CACHES, LONG_KERNEL_CACHES], ids=["uncached", "cached"]
)


def renameat2(source, target, flags):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(0, bytes(source), 0, bytes(target), flags):
        raise OSError(ctypes.get_errno(), "renameat2 failed")


def test_both_spellings_of_a_name_are_one_file_stored_as_nfc(here):
    here.write({DECOMPOSED: "one\n"})
    assert os.listdir(here.path) == [COMPOSED]
    assert (here / COMPOSED).read_text() == "one\n"
    here.write({COMPOSED: "two\n"})
    assert (here / DECOMPOSED).read_text() == "two\n"
    assert here.stored() == {COMPOSED: b"two\n"}


@pytest.mark.parametrize("used", [COMPOSED, DECOMPOSED], ids=["NFC", "NFD"])
@pytest.mark.parametrize("command", ["rm {}", "mv {} b.md"])
def test_a_file_that_left_by_one_spelling_is_gone_by_both(here, command, used):
    spellings = [here / COMPOSED, here / DECOMPOSED]
    here.write({COMPOSED: "text\n"})
    assert all(path.exists() for path in spellings)
    here.sh(command.format(used))
    assert not any(path.exists() for path in spellings)


@both_dialects
def test_other_names_are_kept_exactly(here):
    names = [
        "A.md",
        "a.md",
        " a .md",
        "-*?\\%2F#.md",
        "line\nbreak.md",
        "\ufb01.md",
        "x" * 300 + ".md",
    ]
    here.write({f"\U0001f469\u200d\U0001f4bb/{name}": name for name in names})
    (folder,) = here.path.iterdir()
    assert {path.name: path.read_text() for path in folder.iterdir()} == {n: n for n in names}
    assert here.stored() == {f"{folder.name}/{name}": name.encode() for name in names}


@both_dialects
@pytest.mark.parametrize(
    ("name", "number"),
    [("caf\udce9.md", errno.EILSEQ), ("x" * 1020 + ".md", errno.ENAMETOOLONG)],
    ids=["not UTF-8", "too long"],
)
def test_a_name_that_cannot_be_stored_is_refused_at_once(here, name, number):
    here.write({"a.md": "text\n"})
    for make in (os.mkdir, lambda path: path.write_text("x"), (here / "a.md").rename):
        with fails_with(number):
            make(here / name)
    assert here.history() == [("created", "a.md")]


def test_the_storage_suffix_is_reserved(here):
    with fails_with(errno.EINVAL):
        here.write({"run.py.amf.md": "text\n"})


def test_chmod_chown_and_touch_succeed_and_add_no_version(here):
    here.write({"notes/a.md": "text\n"})
    here.sh("chmod -R 700 notes; chown -R $(id -u):$(id -g) notes; touch notes/*; sync notes{,/*}")
    assert here.sh("stat -c %A notes notes/a.md").stdout.split() == ["drwx------", "-rwx------"]
    assert here.history() == [("created", "notes/a.md")]


@any_caching
def test_a_set_mtime_is_remembered_until_the_content_changes(here):
    here.write({"notes/a.md": "text\n"})
    file, then = here / "notes/a.md", 10**18 + 1
    for path in (file, file.parent):
        os.utime(path, ns=(then, then))
    file.read_text()
    assert [path.stat().st_mtime_ns for path in (file, file.parent)] == [then, then]
    file.write_text("TEXT\n")
    assert file.stat().st_mtime_ns > then


@any_caching
def test_mtime_is_the_services_and_a_commit_does_not_move_it(here, monkeypatch):
    monkeypatch.setattr(here.service.service, "clock", lambda: 4e9 + 0.5)
    here.put({"a.md": "text\n"})
    monkeypatch.undo()
    assert (here / "a.md").stat().st_mtime == 4e9 + 0.5
    with opened(here / "b.md", os.O_WRONLY | os.O_CREAT) as writer:
        os.write(writer, b"text\n")
        seen = os.fstat(writer).st_mtime_ns
    assert (here / "b.md").stat().st_mtime_ns == seen


@any_caching
def test_an_inode_number_lasts_through_saves_and_renames(here):
    script = "stat -c %i a.md; echo more >> a.md; mkdir f; mv a.md f/b.md; mv f g; ls -i g"
    here.write({"a.md": "text\n"})
    before, after, _ = here.sh(script).stdout.split()
    assert before == after


def test_links_and_special_files_are_not_permitted(here):
    here.write({"a.md": "text\n"})
    for make in (
        lambda path: os.symlink("a.md", path),
        lambda path: os.link(here / "a.md", path),
        lambda path: os.mknod(path, stat.S_IFCHR, os.makedev(1, 3)),
        os.mkfifo,
    ):
        with fails_with(errno.EPERM):
            make(here / "b.md")
    assert os.listdir(here.path) == ["a.md"]


def test_linking_a_temporary_file_saves_it_unless_the_name_is_taken(here):
    here.sh("echo one > .new; ln .new a.md; echo two > .new")
    with fails_with(errno.EEXIST):
        os.link(here / ".new", here / "a.md")
    (here / ".new").unlink()
    assert (here / "a.md").read_text() == "one\n"
    assert here.stored() == {"a.md": b"one\n"}


@pytest.mark.parametrize("name", ["user.tag", "system.posix_acl_access"])
def test_extended_attributes_and_acls_are_not_supported(here, name):
    here.write({"a.md": "text\n"})
    for call in (
        lambda path: os.setxattr(path, name, b"\2\0\0\0"),
        lambda path: os.getxattr(path, name),
        lambda path: os.removexattr(path, name),
        os.listxattr,
    ):
        with fails_with(errno.ENOTSUP):
            call(here / "a.md")


@any_caching
def test_rename_honours_noreplace_and_refuses_exchange(here):
    here.write({"a.md": "a", "b.md": "b"})
    here.service.inject(faults.before(lambda: here.put({"late.md": "theirs"})), "UpdateItem")
    for taken in ("b.md", "late.md"):
        with fails_with(errno.EEXIST):
            renameat2(here / "a.md", here / taken, RENAME_NOREPLACE)
    with fails_with(errno.EINVAL):
        renameat2(here / "a.md", here / "b.md", RENAME_EXCHANGE)
    renameat2(here / "a.md", here / "c.md", RENAME_NOREPLACE)
    assert here.stored() == {"c.md": b"a", "b.md": b"b", "late.md": b"theirs"}


@pytest.mark.parametrize("flags", [NO_CACHES])
def test_inotify_reports_changes_made_through_this_mount_only(here):
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(here.path), IN_MODIFY | IN_CREATE) > 0
        here.put({"theirs.md": "text"})
        assert (here / "theirs.md").read_text() == "text"
        here.write({"ours.md": "text"})
        seen = events.read(4096)
    assert b"ours.md" in seen
    assert b"theirs.md" not in seen


@pytest.mark.parametrize("flags", [("--directory-ttl", "0")])
def test_a_folder_that_is_held_open_and_rewound_is_listed_anew(here):
    libc = ctypes.CDLL(None)  # Python's own listing begins with a stat, which hides an old one
    libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p

    def count_entries():
        libc.rewinddir(folder)
        return len(list(iter(lambda: libc.readdir(folder), None)))

    here.sh("echo a > a.md")
    folder = ctypes.c_void_p(libc.opendir(bytes(here.path)))
    try:
        before = count_entries()
        here.put({"b.md": "b\n"})
        assert count_entries() == before + 1
    finally:
        libc.closedir(folder)
