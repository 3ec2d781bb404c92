"""Every access to the synced folder. It is by descriptor, and never follows a symlink.

A failure is an OSError.
"""

import errno
import fcntl
import os
import secrets
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.paths import folders_above
from agent_memory_fuse.sync.plan.sides import LocalFile
from agent_memory_fuse.sync.scan import syscalls
from agent_memory_fuse.sync.scan.programs import Readers, Writers
from agent_memory_fuse.sync.scan.syscalls import Place

MARKER, NEW_MARKER, STAGING = "/.amf-sync", "/.amf-sync.new", "/.amf-sync.tmp"
SET_ASIDE = "/.amf-sync.old"
# For this long after a change, another can get the same ctime.
CLOCK_TICK = 0.02
_COARSE_CLOCK_TICK = 2.0
_LARGEST_READ = 16 * 1024 * 1024
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NO_ATIME = getattr(os, "O_NOATIME", 0)


class Read(NamedTuple):
    content: bytes
    file: LocalFile


class Folder:
    def __init__(self, path: Path, max_file_size: int, settings_file: Path | None = None) -> None:
        """Takes the lock, until `close`."""
        self.path = path
        self.settings_file = None  # its path here, if it lies here
        if settings_file and settings_file.is_relative_to(path):
            self.settings_file = paths.normalise(f"/{settings_file.relative_to(path)}")
        # Beyond the limit too, since a file that was pulled may be.
        self._largest = max(max_file_size, _LARGEST_READ)
        self.spellings: dict[str, bytes] = {}  # by path, the names that aren't NFC on the disk
        self.known_folders: set[str] = set()
        self._unflushed: set[str] = set()
        self.readers, self._writers = Readers(), Writers(str(path))
        self._root = self._lock()

    def close(self) -> None:
        self.readers.close()
        os.close(self._root)

    def stat(self) -> os.stat_result:
        return os.fstat(self._root)

    def is_writable(self) -> bool:
        return os.access(".", os.W_OK, dir_fd=self._root)

    def follow_path(self) -> None:
        """Move on to the folder that is at `path` now, if it has been replaced."""
        if not os.path.samestat(self.stat(), self.path.stat()):
            old, self._root = self._root, self._lock()
            os.close(old)

    @contextmanager
    def opened(self, folder: str, *, create: bool = False) -> Iterator[int]:
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        descriptor, path = os.open(".", flags, dir_fd=self._root), ""
        try:
            for name in filter(None, folder.split("/")):
                path += "/" + name
                if create and path not in self.known_folders:
                    self._make_folder(descriptor, path)
                parent, descriptor = descriptor, os.open(self._name(path), flags, dir_fd=descriptor)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def place(self, path: str, *, create: bool = False) -> Iterator[Place]:
        assert paths.is_well_formed(path)
        with self.opened(paths.parent(path), create=create) as folder:
            yield Place(folder, self._name(path))

    def read(self, path: str) -> Read:
        with self._reading(path) as descriptor, open(descriptor, "rb", closefd=False) as file:
            began, status = time.time(), os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            if status.st_size > self._largest:
                raise OSError(errno.EFBIG, f"{status.st_size} bytes is over the limit for a file")
            content = file.read()
        tick = CLOCK_TICK if status.st_ctime_ns % 10**9 else _COARSE_CLOCK_TICK
        stamp = stamp_of(status) if status.st_ctime < began - tick else ""
        return Read(content, LocalFile(sha256(content), len(content), _is_text(content), stamp))

    def is_being_written(self, path: str) -> bool | None:
        """Whether a program has it open for writing. None if that can't be told."""
        with self._reading(path) as descriptor:
            refused = syscalls.refuses_lease(descriptor)
            if refused is None or (refused and self._refuses_every_lease()):
                return self._writers.have_open(os.fstat(descriptor))
            return refused

    def notice_reads(self, staged: str, path: str) -> None:
        """Of the file that is about to move to `path`."""
        with self._reading(staged) as descriptor:
            self.readers.hold(path, descriptor)

    def was_read_before_edit(self, path: str) -> bool:
        """Since it was pulled. False wherever our own reads would count."""
        with self._reading(path) as descriptor:
            is_quiet = fcntl.fcntl(descriptor, fcntl.F_GETFL) & _NO_ATIME
            was_read = self.readers.read_before_writing(path, descriptor)
        return bool(is_quiet) and was_read and not self._refuses_every_lease()

    def has(self, path: str) -> bool:
        """Under this very name, even on a disk that folds case."""
        try:
            with self.place(path) as place:
                return bool(place.stat()) and all(map(self._lists, (path, *folders_above(path))))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def has_file(self, path: str) -> bool:
        """Or anything else but a folder."""
        if not self.has(path):
            return False
        with self.place(path) as place:
            return (status := place.stat()) is not None and not stat.S_ISDIR(status.st_mode)

    def has_leftovers(self) -> bool:
        """Of a pass that was killed."""
        return self.has(STAGING) or self.has(NEW_MARKER)

    def create(
        self, path: str, content: bytes, *, like: str | None = None, mtime_ns: int | None = None
    ) -> None:
        """Write a new file durably, with the mode and owner of the file `like`."""
        with self._changing(path) as place:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(place.name, flags, 0o666, dir_fd=place.folder)
        with open(descriptor, "wb") as file:
            if like:
                with self._reading(like) as model:
                    status = os.fstat(model)
                with suppress(OSError):  # only root may give a file away
                    os.fchown(descriptor, status.st_uid, status.st_gid)
                os.fchmod(descriptor, status.st_mode & 0o777)
            file.write(content)
            file.flush()
            if mtime_ns is not None:
                os.utime(descriptor, ns=(os.fstat(descriptor).st_atime_ns, mtime_ns))
            os.fsync(descriptor)

    def put(self, path: str, content: bytes) -> None:
        """A new file of our own, which is never there in part. Raises FileExistsError."""
        self.create(staged := f"{STAGING}/{secrets.token_hex(8)}", content)
        self.move(staged, path)

    def move(self, source: str, target: str) -> None:
        """Raises FileExistsError if `target` is taken, by more than empty folders."""
        if target in self.known_folders:
            inside = {folder for folder in self.known_folders if paths.is_within(folder, target)}
            self._remove_folders(sorted(inside, reverse=True))
        with self._changing(source) as old, self._changing(target) as new:
            mine, other = old.stat(), new.stat()
            if mine and other and os.path.samestat(mine, other) and not self.has(target):
                syscalls.rename(old, new)  # only the case changes, on a disk that folds it
            else:
                syscalls.rename_to_free_name(old, new)

    def replace_and_keep(self, new: str, target: str, spare: str) -> None:
        with self._changing(new) as a, self._changing(target) as b, self._changing(spare) as c:
            syscalls.replace_and_keep(a, b, c)

    def write_marker(self, content: bytes, if_it_fits: bytes) -> None:
        self._remove_new_marker()
        try:
            self.create(NEW_MARKER, content + if_it_fits)
        except OSError as error:
            self._remove_new_marker()
            if error.errno not in _NO_ROOM or not self.has(MARKER):
                raise
            self._overwrite_marker(content)
            return
        with self._changing(NEW_MARKER) as new, self._changing(MARKER) as marker:
            syscalls.rename(new, marker)
        self.flush()

    def remove_staging(self) -> None:
        with suppress(FileNotFoundError):
            with self.opened(STAGING) as staging:
                for name in os.listdir(staging):
                    os.unlink(name, dir_fd=staging)
            os.rmdir(STAGING[1:], dir_fd=self._root)
        self.known_folders.discard(STAGING)

    def remove_empty_folders_above(self, path: str) -> None:
        self._remove_folders(folders_above(path))

    def flush(self) -> None:
        """Make the changes of names durable, as they must be before a record speaks of them."""
        while self._unflushed:
            with suppress(OSError), self.opened(self._unflushed.pop()) as descriptor:
                os.fsync(descriptor)  # which some disks refuse for a folder

    def _refuses_every_lease(self) -> bool:
        """As NFSv4 does. Nobody has the marker open for writing."""
        with suppress(FileNotFoundError), self._reading(MARKER) as descriptor:
            return bool(syscalls.refuses_lease(descriptor))
        return False

    def _remove_folders(self, folders: Iterable[str]) -> None:
        """As far as they are empty."""
        with suppress(OSError):
            for folder in folders:
                with self.place(folder) as place:
                    os.rmdir(place.name, dir_fd=place.folder)
                self.known_folders.discard(folder)

    def _remove_new_marker(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(NEW_MARKER[1:], dir_fd=self._root)

    def _overwrite_marker(self, content: bytes) -> None:
        """It takes no room, so the edits on a full disk can still be sent."""
        descriptor = os.open(MARKER[1:], os.O_WRONLY | os.O_NOFOLLOW, dir_fd=self._root)
        with open(descriptor, "wb") as file:
            file.write(content)
            file.truncate()
            os.fsync(descriptor)

    def _lock(self) -> int:
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise ConfigError(f"another sync is running in {self.path}") from None
        return descriptor

    def _name(self, path: str) -> bytes:
        return self.spellings.get(path) or paths.split(path)[1].encode()

    def _lists(self, path: str) -> bool:
        with self.place(path) as place:
            return os.fsdecode(place.name) in os.listdir(place.folder)

    def _make_folder(self, parent: int, path: str) -> None:
        mode = 0o700 if path in (STAGING, SET_ASIDE) else 0o777
        try:
            os.mkdir(self._name(path), mode, dir_fd=parent)
        except FileExistsError:
            if not self._lists(path):
                raise
        self._unflushed.add(paths.parent(path))
        self.known_folders.add(path)

    @contextmanager
    def _changing(self, path: str) -> Iterator[Place]:
        with self.place(path, create=True) as place:
            yield place
        self._unflushed.add(paths.parent(path))

    @contextmanager
    def _reading(self, path: str) -> Iterator[int]:
        with self.place(path) as place:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a pipe would block
            try:
                descriptor = os.open(place.name, flags | _NO_ATIME, dir_fd=place.folder)
            except PermissionError:  # that flag is for its owner
                descriptor = os.open(place.name, flags, dir_fd=place.folder)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _is_text(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True
