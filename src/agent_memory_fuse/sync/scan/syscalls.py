"""Linux's ways to replace a file without a race, and the nearest thing where they are missing."""

import ctypes
import errno
import fcntl
import os
import signal
import struct
from contextlib import suppress
from typing import NamedTuple

_NOREPLACE, _EXCHANGE = 1, 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM)
_EMPTY_PATH, _BIRTH = 0x1000, 0x800
_libc = ctypes.CDLL(None, use_errno=True)
_renameat2, _statx = getattr(_libc, "renameat2", None), getattr(_libc, "statx", None)


class Place(NamedTuple):
    """A name in an open folder, which no symlink can redirect."""

    folder: int
    name: bytes

    def stat(self) -> os.stat_result | None:
        try:
            return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        except FileNotFoundError:
            return None


def rename(source: Place, target: Place) -> None:
    os.rename(source.name, target.name, src_dir_fd=source.folder, dst_dir_fd=target.folder)


def rename_to_free_name(source: Place, target: Place) -> None:
    """Raises FileExistsError."""
    if not _rename_with(_NOREPLACE, source, target):
        if target.stat():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        rename(source, target)


def replace_and_keep(new: Place, target: Place, spare: Place) -> None:
    """Put `new` at `target` atomically. What was there ends up at `new` or at `spare`."""
    if _rename_with(_EXCHANGE, new, target):
        return
    try:
        os.link(
            target.name,
            spare.name,
            src_dir_fd=target.folder,
            dst_dir_fd=spare.folder,
            follow_symlinks=False,
        )
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    rename(new, target)


def refuses_lease(descriptor: int) -> bool | None:
    """The kernel does for a file that any process has open for writing. None if it won't say."""
    with suppress(OSError, AttributeError):
        # An open during the lease sends a signal, and the default one, SIGIO, would end us.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        return False
    return None


def birth_ns(descriptor: int) -> int | None:
    """When the file was made, if the system says."""
    status = ctypes.create_string_buffer(256)
    if _statx is None or _statx(descriptor, b"", _EMPTY_PATH, _BIRTH, status):
        return None
    mask, seconds, nanoseconds = struct.unpack_from("=I76xqI", status)
    return seconds * 10**9 + nanoseconds if mask & _BIRTH else None


def _rename_with(flag: int, source: Place, target: Place) -> bool:
    """False if the system or the disk doesn't know `flag`."""
    if _renameat2 is None:
        return False
    if _renameat2(*source, *target, flag) == 0:
        return True
    if (number := ctypes.get_errno()) in _UNSUPPORTED:
        return False
    raise OSError(number, os.strerror(number))
