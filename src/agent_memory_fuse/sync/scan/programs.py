"""What other programs do with the folder's files, as far as the system shows it."""

import os
import time
from contextlib import suppress

from agent_memory_fuse.sync.scan import syscalls

_MOST_HELD = 100
_LISTING_LASTS = 0.02


class Readers:
    """By atime, which the first read after a change moves. Our own reads must leave it alone."""

    def __init__(self) -> None:
        # The files that were pulled last. Held open, they still tell once they are replaced.
        self._held: dict[str, tuple[int, os.stat_result]] = {}
        self._read: set[str] = set()

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1][0])

    def hold(self, path: str, descriptor: int) -> None:
        if path in self._held or len(self._held) >= _MOST_HELD:
            os.close(self._held.pop(path if path in self._held else next(iter(self._held)))[0])
        self._held[path] = os.dup(descriptor), os.fstat(descriptor)
        self._read &= self._held.keys() - {path}

    def look(self) -> None:
        """Note each read that no write came before. A later read would hide it."""
        for path, (held, pulled) in self._held.items():
            with suppress(OSError):
                now = os.fstat(held)
                is_first = (
                    now.st_mtime_ns == pulled.st_mtime_ns or now.st_atime_ns < now.st_mtime_ns
                )
                if now.st_atime_ns > pulled.st_atime_ns and is_first:
                    self._read.add(path)

    def read_before_writing(self, path: str, descriptor: int) -> bool:
        """Whether the pulled file was."""
        if path in self._held:
            self.look()
            return path in self._read
        now, birth = os.fstat(descriptor), syscalls.birth_ns(descriptor)
        return birth is not None and birth < now.st_atime_ns < now.st_mtime_ns


class Writers:
    """By /proc, for where leases don't work."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._files: set[tuple[int, int]] = set()
        self._saw_all = False
        self._valid_until = 0.0

    def have_open(self, file: os.stat_result) -> bool | None:
        """None if one may be out of sight. Another user's may be in another container."""
        if time.monotonic() > self._valid_until:
            self._list()
        if (file.st_dev, file.st_ino) in self._files:
            return True
        return False if self._saw_all and file.st_uid == os.geteuid() else None

    def _list(self) -> None:
        self._files, self._saw_all = set(), os.path.isdir("/proc/self/fd")
        for process in filter(str.isdigit, os.listdir("/proc") if self._saw_all else ()):
            try:
                for link in [f"/proc/{process}/fd/{n}" for n in os.listdir(f"/proc/{process}/fd")]:
                    with suppress(FileNotFoundError):
                        # Not a stat of each, which could hang on some other mount.
                        if os.readlink(link).startswith(self._top) and _is_for_writing(link):
                            status = os.stat(link)
                            self._files.add((status.st_dev, status.st_ino))
            except (FileNotFoundError, ProcessLookupError):
                continue
            except OSError:
                self._saw_all = False
        self._valid_until = time.monotonic() + _LISTING_LASTS


def _is_for_writing(link: str) -> bool:
    with open(link.replace("/fd/", "/fdinfo/")) as info:
        flags = next((line.split()[1] for line in info if line.startswith("flags:")), "1")
    return int(flags, 8) & os.O_ACCMODE != os.O_RDONLY
