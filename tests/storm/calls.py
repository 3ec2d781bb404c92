"""The system calls behind each of an agent's operations."""

import os
import time
from contextlib import contextmanager, suppress

STAT_THEN_OPEN = 0.1


class Disagreement(Exception):
    """A stat, and the open just after it, saw two versions."""


class Calls:
    """Paths are relative to a descriptor, so none leads under a mount that has gone."""

    def __init__(self, folder):
        self.folder = folder

    def open(self, path, flags):
        return os.open(path, flags, 0o644, dir_fd=self.folder)

    @contextmanager
    def opened(self, path, flags):
        descriptor = self.open(path, flags)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def read(self, path):
        with self.opened(path, os.O_RDONLY) as file:
            return _read_all(file).decode(errors="replace")

    def stat_then_read(self, path, pause):
        began = time.monotonic()
        before = os.stat(path, dir_fd=self.folder)
        time.sleep(pause)
        with self.opened(path, os.O_RDONLY) as file:
            is_in_time = time.monotonic() - began < STAT_THEN_OPEN
            data, inode = _read_all(file), os.fstat(file).st_ino
        if is_in_time and (before.st_size, before.st_ino) != (len(data), inode):
            raise Disagreement
        return data.decode(errors="replace")

    def size(self, path):
        return os.stat(path, dir_fd=self.folder).st_size

    def list(self, path):
        with self.opened(path, os.O_DIRECTORY) as folder:
            return [f"{path}/{name}" for name in sorted(os.listdir(folder))]

    def append(self, path, text):
        """From within its folder, like a program whose working folder may move."""
        folder, name = os.path.split(path)
        with (
            self.opened(folder, os.O_PATH) as inside,
            Calls(inside).opened(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file,
        ):
            write_all(file, text.encode())

    def write(self, path, flag, text, pause=0):
        """In two parts, so that there is a half for others to meet."""
        data = text.encode()
        with self.opened(path, os.O_WRONLY | os.O_CREAT | flag) as file:
            write_all(file, data[: len(data) // 2])
            time.sleep(pause)
            write_all(file, data[len(data) // 2 :])

    def save(self, path, text, token):
        temporary = f"{path}.{token}.tmp"
        try:
            self.write(temporary, os.O_EXCL, text)
            self.rename(temporary, path)
        except OSError:
            with suppress(OSError):
                self.unlink(temporary)
            raise

    def rename(self, path, new_path):
        os.rename(path, new_path, src_dir_fd=self.folder, dst_dir_fd=self.folder)

    def unlink(self, path):
        os.unlink(path, dir_fd=self.folder)

    def mkdir(self, path):
        with suppress(FileExistsError):
            os.mkdir(path, dir_fd=self.folder)

    def rmdir(self, path):
        os.rmdir(path, dir_fd=self.folder)


def write_all(file, data):
    while data:
        data = data[os.write(file, data) :]


def _read_all(file):
    return b"".join(iter(lambda: os.read(file, 4096), b""))
