"""Making a mountpoint ready, and clearing it."""

import errno
import logging
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from agent_memory_fuse.app.runtime.blocking import within
from agent_memory_fuse.app.runtime.options import MountOptions
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.daemon import handed_over
from agent_memory_fuse.model.errors import ConfigError

log = logging.getLogger(__name__)

_PROBE_TIMEOUT = 2
_FUSERMOUNT_TIMEOUT = 10
_MNT_DETACH = 2


def check(path: str, options: MountOptions, *, create: bool) -> str:
    """What `prepare` would find. Raises ConfigError if it would refuse."""
    if (descriptor := handed_over.descriptor_of(path)) is not None:
        return handed_over.claim(descriptor)
    own = {"--state-dir": options.state_dir / "recovery", **options.connection.files}
    for flag, file in own.items():
        refuse_to_cover(path, file, flag)
    if mount := mount_table.mount_at(path):
        if is_dead(mount):
            return f"{path} holds a dead mount, which will be cleared"
        raise ConfigError(
            f"{path} is already mounted; to free it, run: "
            f"agent-memory-fuse umount {shlex.quote(path)}"
        )
    try:
        os.close(os.open(path, os.O_PATH | os.O_DIRECTORY))
    except FileNotFoundError:
        if create:
            return f"{path} will be created"
        raise ConfigError(f"the mountpoint {path} doesn't exist; create it first") from None
    except OSError as error:
        raise ConfigError(f"can't use {path} as a mountpoint: {error.strerror}") from None
    if not os.access(path, os.W_OK) and os.geteuid() != 0:
        raise ConfigError(f"the mountpoint {path} must be writable by this user")
    return path


def prepare(path: str, options: MountOptions, *, create: bool) -> None:
    """Leave `path` ready to be mounted on, or raise ConfigError."""
    while (mount := mount_table.mount_at(path)) and is_dead(mount):
        log.warning("clearing the dead mount at %s", path)
        detach(mount)
    check(path, options, create=create)
    try:
        if not os.path.exists(path):
            os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"can't create the mountpoint {path}: {error.strerror}") from None


def refuse_to_cover(path: str, file: Path, flag: str) -> None:
    """A process that opens a file in its own mount waits for itself."""
    if mount_table.lies_in(file, path):
        raise ConfigError(f"the mount would cover {file}; give a {flag} outside {path}")


def holds_files(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return False


def is_dead(mount: MountEntry) -> bool:
    """Whether the kernel has lost the mount's process. One that is merely stuck is alive."""
    try:
        # Unlike stat, this is never answered from a cache.
        within(_PROBE_TIMEOUT, lambda: os.statvfs(mount.mountpoint))
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False


def unmount(mount: MountEntry) -> None:
    """Unmount, unless the mount is in use."""
    if problem := _fusermount("-u", mount):
        raise ConfigError(
            f"{problem}. If the mount is busy, close its files and leave its folders "
            f"(`fuser -vm {shlex.quote(mount.mountpoint)}` shows who hasn't), "
            "or send its process SIGTERM, which unmounts regardless"
        )


def detach(mount: MountEntry) -> None:
    """Take the mount out of the tree, whoever still uses it."""
    import ctypes

    # Root needs no fusermount, and a container may have none.
    if ctypes.CDLL(None).umount2(os.fsencode(mount.mountpoint), _MNT_DETACH) == 0:
        return
    if problem := _fusermount("-uz", mount):
        raise ConfigError(f"{problem}. As root, run: umount -l {shlex.quote(mount.mountpoint)}")


def find_fusermount() -> str:
    if program := shutil.which("fusermount3") or shutil.which("fusermount"):
        return program
    raise ConfigError("neither fusermount3 nor fusermount is on PATH; install the fuse3 package")


def _fusermount(flags: str, mount: MountEntry) -> str | None:
    """What went wrong, if anything."""
    try:
        result = subprocess.run(
            [find_fusermount(), flags, "--", mount.mountpoint],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_FUSERMOUNT_TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"fusermount didn't finish within {_FUSERMOUNT_TIMEOUT}s"
    if result.returncode == 0:
        return None
    return os.fsdecode(result.stderr).strip() or f"fusermount exited with {result.returncode}"
