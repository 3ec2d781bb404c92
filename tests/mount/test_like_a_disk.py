"""With no other writer, seeded system calls get the same answers as in an ordinary folder.

The core has a state machine of its own. This one has the kernel's caches in the loop.
"""

import os
import random
import shutil
import stat

import pytest

from tests.support.mounts import wait_until
from tests.support.place import LONG_KERNEL_CACHES

STEPS = 200
FOLDERS = ["d", "e", "d/e"]
NAMES = ["a.md", "b.md", "a.md~", ".a.md.tmp", "run.py"]
FILES = [*NAMES, *(f"{folder}/{name}" for folder in FOLDERS for name in NAMES[::3])]
MODES = [
    os.O_RDONLY,
    os.O_RDWR,
    os.O_RDWR | os.O_CREAT | os.O_EXCL,
    os.O_RDWR | os.O_CREAT | os.O_APPEND,
    os.O_WRONLY | os.O_CREAT | os.O_APPEND,
    os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
]


class Player:
    """Players with one seed make the same calls for as long as they get the same answers."""

    def __init__(self, top, seed):
        self.top = top
        self.random = random.Random(seed)
        self.descriptors = []

    def step(self):
        choose = self.random.choice
        file, other, folder, other_folder = map(choose, (FILES, FILES, FOLDERS, FOLDERS))
        size = choose([0, 3, 10, 5000])
        text = bytes([choose(b"abcdefgh")]) * choose([1, 7, 4200])
        calls = [
            *[(self.open, file, choose(MODES))] * 3,
            (self.by_name, lambda path: path.write_bytes(text), file),
            (self.by_name, lambda path: path.read_bytes(), file),
            (self.by_name, lambda path: os.truncate(path, size), file),
            (self.by_name, os.unlink, file),
            *[(self.by_name, os.rename, file, other)] * 3,
            (self.by_name, os.mkdir, folder),
            (self.by_name, os.rmdir, folder),
            (self.by_name, os.rename, folder, other_folder),
            (self.sizes,),
        ]
        if self.descriptors:
            index = self.random.randrange(len(self.descriptors))
            calls += [
                *[(self.close, index)] * 2,
                *[(self.by_handle, os.write, index, text)] * 2,
                (self.by_handle, os.pwrite, index, text, size),
                (self.by_handle, os.pread, index, 2**20, 0),
                (self.by_handle, os.ftruncate, index, size),
                (self.by_handle, os.fsync, index),
            ]
        call, *arguments = choose(calls)
        described = [getattr(each, "__name__", repr(each)[:20]) for each in (call, *arguments)]
        try:
            return described, call(*arguments)
        except OSError as error:
            return described, error.strerror

    def open(self, name, mode):
        self.descriptors.append(os.open(self.top / name, mode))

    def close(self, index):
        os.close(self.descriptors.pop(index))

    def close_all(self):
        while self.descriptors:
            self.close(0)

    def by_name(self, call, *names):
        return call(*(self.top / name for name in names))

    def by_handle(self, call, index, *arguments):
        return call(self.descriptors[index], *arguments)

    def sizes(self):
        found = {str(path.relative_to(self.top)): path.stat() for path in self.top.rglob("*")}
        named = {name: s.st_size if stat.S_ISREG(s.st_mode) else None for name, s in found.items()}
        return named, [os.fstat(descriptor).st_size for descriptor in self.descriptors]

    def contents(self):
        files = (path for path in self.top.rglob("*") if path.is_file())
        return {str(path.relative_to(self.top)): path.read_bytes() for path in files}


def lasting(contents):
    """Without side files, which are stored only after a wait."""
    shown = {name.removesuffix(".amf.md"): data for name, data in contents.items()}
    return {name: data for name, data in shown.items() if name.endswith((".md", ".py"))}


@pytest.mark.parametrize("flags", [LONG_KERNEL_CACHES])
@pytest.mark.parametrize("seed", range(2))
def test_calls_get_the_same_answers_and_the_service_ends_up_with_the_same_files(
    here, tmp_path, seed
):
    disk, mount = Player(tmp_path, seed), Player(here.path, seed)
    try:
        for _ in range(STEPS):
            expected = disk.step()
            print(*expected[0], repr(expected[1])[:40])
            assert mount.step() == expected
    finally:
        disk.close_all()
        mount.close_all()
    assert mount.contents() == disk.contents()
    wait_until(lambda: lasting(here.stored()) == lasting(disk.contents()))
    shutil.rmtree(here.path)  # or side files would be stored in the middle of the next test
    assert here.stored() == {}
    assert here.events() == []
