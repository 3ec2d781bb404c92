"""A reader gets one whole version, whatever size and pages the kernel has cached."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.place import LONG_KERNEL_CACHES, opened

OLD = b"o" * 10_000
NEW = {"grown": b"n" * 30_000, "shrunk": b"n" * 10, "same size": b"n" * 10_000, "emptied": b""}


@pytest.fixture
def flags():
    return LONG_KERNEL_CACHES


def by_read(descriptor):
    return os.pread(descriptor, 2**20, 0)


def by_fstat_and_read(descriptor):
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def by_sendfile(descriptor):
    with open(os.memfd_create("copy"), "rb") as copy:
        os.sendfile(copy.fileno(), descriptor, 0, 2**20)
        return by_read(copy.fileno())


def by_mmap(descriptor):
    if os.fstat(descriptor).st_size == 0:
        return b""
    with mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as mapping:
        return mapping[:]


@pytest.mark.parametrize("read", [by_read, by_fstat_and_read, by_sendfile, by_mmap])
@pytest.mark.parametrize("change", NEW)
def test_a_new_open_reads_the_new_version_and_an_old_handle_the_old(here, change, read):
    here.put({"a.md": OLD, "b.md": OLD})
    with opened(here / "b.md", os.O_RDONLY) as closed_before_the_change:
        assert read(closed_before_the_change) == OLD
    with opened(here / "a.md", os.O_RDONLY) as old:
        here.put({"a.md": NEW[change], "b.md": NEW[change]})
        for name in ("a.md", "b.md"):
            with opened(here / name, os.O_RDONLY) as new:
                assert read(new) == NEW[change]
                assert os.fstat(new).st_ino != os.fstat(old).st_ino
        assert read(old) == OLD


def test_readers_never_fail_or_see_a_mixture_while_another_writer_keeps_changing_the_file(here):
    versions = [bytes([letter]) * size for letter, size in zip(b"abc", (9000, 5, 20), strict=True)]
    here.put({"a.md": versions[0]})
    turns = iter(range(1, 10**6))
    here.service.choose(lambda _: here.put({"a.md": versions[next(turns) % len(versions)]}))
    with ThreadPoolExecutor(4) as pool:
        seen = set(pool.map(lambda _: (here / "a.md").read_bytes(), range(80)))
    assert seen <= set(versions)


def test_an_append_goes_after_text_that_the_kernel_does_not_know_of(here):
    here.sh("echo one > a.md; cat a.md")
    with opened(here / "a.md", os.O_WRONLY | os.O_APPEND) as log:
        here.put({"a.md": "one\ntheirs\n"})
        os.write(log, b"two\n")
        os.fsync(log)
        here.put({"a.md": here.stored()["a.md"][4:]})
        os.write(log, b"three\n")
    assert (here / "a.md").read_bytes() == here.stored()["a.md"] == b"theirs\ntwo\nthree\n"


def test_a_file_that_someone_else_deleted_is_gone_for_new_opens_only(here):
    here.put({"a.md": OLD})
    with opened(here / "a.md", os.O_RDONLY) as old:
        here.service.files.delete(f"{here.prefix}a.md")
        with pytest.raises(FileNotFoundError):
            (here / "a.md").read_bytes()
        assert by_fstat_and_read(old) == OLD


@pytest.mark.parametrize("script", ["echo new > a.md", "echo new >> a.md"])
def test_a_redirect_creates_anew_a_file_that_someone_else_deleted(here, script):
    here.sh("echo old > a.md; stat a.md")
    here.service.files.delete(f"{here.prefix}a.md")
    here.sh(script)
    assert here.stored() == {"a.md": b"new\n"}
