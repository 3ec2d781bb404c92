"""Linux's ways to replace a file without a race, and the nearest thing where they are missing."""

import ctypes
import errno
import fcntl
import os
import signal
from contextlib import suppress
from typing import NamedTuple

_NOREPLACE, _EXCHANGE = 1, 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM)
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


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


def is_open_for_writing(descriptor: int) -> bool:
    """By any process. The kernel refuses a read lease on such a file. False if it won't say."""
    with suppress(OSError, AttributeError):
        # An open during the lease sends a signal, and the default one, SIGIO, would end us.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _rename_with(flag: int, source: Place, target: Place) -> bool:
    """False if the system or the disk doesn't know `flag`."""
    if _renameat2 is None:
        return False
    if _renameat2(*source, *target, flag) == 0:
        return True
    if (number := ctypes.get_errno()) in _UNSUPPORTED:
        return False
    raise OSError(number, os.strerror(number))
