"""What open files do: flushes, releases, mappings, truncation, reverts and locks."""

import errno
import fcntl
import os
import signal

import pytest

from tests.support import faults
from tests.support.mounts import wait_until
from tests.support.place import fails_with, opened

# Python's mmap keeps a duplicate of the descriptor, whose close would be one more flush.
MAP_AND_CLOSE = """
import ctypes, mmap, os
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open("a.md", os.O_RDWR)
address = libc.mmap(None, ctypes.c_size_t(4), mmap.PROT_WRITE, mmap.MAP_SHARED, fd, ctypes.c_long())
os.close(fd)
"""


@pytest.fixture
def file(here):
    here.write({"a.md": "old\n"})
    return here / "a.md"


def test_fsync_and_close_return_once_the_bytes_are_stored(here, file):
    with opened(file, os.O_WRONLY) as writer:
        os.write(writer, b"one\n")
        assert file.read_text() == "one\n"
        assert here.versions("a.md") == [b"old\n"]
        os.fsync(writer)
        assert here.versions("a.md") == [b"old\n", b"one\n"]
        os.write(writer, b"two\n")
    assert here.versions("a.md") == [b"old\n", b"one\n", b"one\ntwo\n"]


def test_each_child_that_writes_to_one_redirect_makes_a_version(here, file):
    here.sh("{ /bin/echo one; /bin/echo two; } > a.md")
    assert here.versions("a.md") == [b"old\n", b"one\n", b"one\ntwo\n"]


def test_a_killed_writer_leaves_what_it_wrote_and_the_file_usable(here, file):
    result = here.sh("exec 3> a.md; echo half >&3; kill -9 $$", code=None)
    assert result.returncode == -signal.SIGKILL
    here.sh("echo more >> a.md")
    assert here.versions("a.md") == [b"old\n", b"half\n", b"half\nmore\n"]


def test_writes_to_a_mapping_after_the_last_close_are_stored(here, file):
    here.python(f"{MAP_AND_CLOSE}ctypes.memmove(address, b'new', 3)")
    assert file.read_text() == "new\n"
    wait_until(lambda: here.versions("a.md") == [b"old\n", b"new\n"])


def test_a_mapping_of_an_appending_handle_is_refused(here, file):
    program = "import mmap; file = open('a.md', 'a+b'); mmap.mmap(file.fileno(), 0)"
    assert os.strerror(errno.ENODEV) in here.python(program, code=1).stderr


@pytest.mark.parametrize(
    ("next_step", "files"),
    [
        ("echo new >> a.md", {"a.md": b"new\n"}),
        ("echo new > a.md", {"a.md": b"new\n"}),
        ("mv a.md b.md", {"b.md": b""}),
        ("rm a.md", {}),
    ],
)
def test_a_commit_at_release_comes_before_the_next_call(here, file, next_step, files):
    here.service.inject(faults.stall(0.1, applied=False), "UpdateItem")
    here.sh(f": > a.md; {next_step}")
    assert here.stored() == files
    assert {path.name: path.read_bytes() for path in here.path.iterdir()} == files
    assert here.events() == []


def test_truncation_works_by_path_by_handle_and_at_open(here, file):
    os.truncate(file, 2)
    assert here.stored() == {"a.md": b"ol"}
    with opened(file, os.O_WRONLY) as writer:
        os.ftruncate(writer, 4)
        assert here.stored() == {"a.md": b"ol"}
    assert here.stored() == {"a.md": b"ol\0\0"}
    here.sh(": > a.md")
    assert file.stat().st_size == 0
    wait_until(lambda: here.versions("a.md") == [b"old\n", b"ol", b"ol\0\0", b""])


def test_writing_past_the_end_fills_with_nuls(here, file):
    with opened(file, os.O_WRONLY) as writer:
        os.pwrite(writer, b"end", 6)
    assert file.read_bytes() == here.stored()["a.md"] == b"old\n\0\0end"


@pytest.mark.parametrize("draft", [b"x", b"xxxx", b"x" * 9000], ids=["less", "same", "more"])
def test_after_a_revert_reads_and_appends_start_from_the_old_text(here, file, draft):
    with opened(file, os.O_RDONLY) as reader, opened(file, os.O_WRONLY | os.O_APPEND) as log:
        with fails_with(errno.EILSEQ), opened(file, os.O_WRONLY | os.O_TRUNC) as writer:
            os.write(writer, draft)
            assert os.pread(reader, 2**20, 0) == draft  # now in the kernel's pages
            os.write(writer, b"\xff")
        assert os.pread(reader, 2**20, 0) == b"old\n"
        os.write(log, b"more\n")
        assert os.pread(reader, 2**20, 0) == b"old\nmore\n"
    assert file.read_text() == "old\nmore\n"
    assert here.versions("a.md") == [b"old\n", b"old\nmore\n"]


def test_a_failed_fsync_may_be_tried_again(here, file):
    with opened(file, os.O_WRONLY) as writer:
        os.write(writer, b"new\n")
        here.service.inject(faults.refuse(403, "OTSAuthFailed"), times=None)
        with fails_with(errno.EACCES):
            os.fsync(writer)
        assert here.recovered() == [("a.md", b"new\n")]
        here.service.heal()
    assert here.versions("a.md") == [b"old\n", b"new\n"]


def test_an_unlinked_file_stays_usable_and_is_never_stored_again(here, file):
    with opened(file, os.O_RDWR) as handle:
        file.unlink()
        os.pwrite(handle, b"more\n", 4)
        os.fsync(handle)
        assert os.pread(handle, 99, 0) == b"old\nmore\n"
        assert os.fstat(handle).st_nlink == 0
    assert here.versions("a.md") == [b"old\n", None]


def test_an_open_file_follows_its_rename(here, file):
    with opened(file, os.O_WRONLY | os.O_APPEND) as log:
        (here / "old").mkdir()
        file.rename(here / "old/b.md")
        (here / "old").rename(here / "older")
        os.write(log, b"more\n")
    assert here.stored() == {"older/b.md": b"old\nmore\n"}


def test_locks_exclude_other_processes_on_the_mount(here, file):
    posix_lock = "import fcntl; fcntl.lockf(open('a.md', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with opened(file, os.O_RDWR) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        fcntl.lockf(holder, fcntl.LOCK_EX)
        here.sh("flock -n -E 9 a.md true", code=9)
        assert "BlockingIOError" in here.python(posix_lock, code=1).stderr
    here.sh("flock -n a.md true")
    here.python(posix_lock)


def test_a_lock_file_serialises_read_modify_write(here):
    here.sh("""
        echo 0 > count.md
        for i in $(seq 8); do flock count.md.lock sh -c 'echo $(($(cat count.md) + 1)) > count.md' &
        done; wait
    """)
    assert here.versions("count.md") == [b"%d\n" % count for count in range(9)]
