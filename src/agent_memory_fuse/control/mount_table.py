"""Finds our mounts in the kernel's table, without touching them: one may be dead or stuck."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError

FILESYSTEM_TYPE = "fuse.agent-memory-fuse"
_MAX_SYMLINKS = 40


@dataclass(frozen=True, slots=True)
class MountEntry:
    mountpoint: str
    root: str  # the folder of the filesystem that shows there: not `/` for some bind mounts
    type: str
    source: str
    owner: int | None  # FUSE mounts only

    @property
    def is_ours(self) -> bool:
        return self.type == FILESYSTEM_TYPE


def parse(mountinfo: bytes) -> dict[str, MountEntry]:
    """The topmost mount at each mountpoint."""
    table = {}
    for line in mountinfo.rstrip(b"\n").split(b"\n"):
        head, _, tail = line.partition(b" - ")
        root, mountpoint = map(_unescape, head.split(b" ")[3:5])
        kind, source, options = map(_unescape, tail.split(b" ")[:3])
        owner = re.search(r"\buser_id=(\d+)", options)
        table[mountpoint] = MountEntry(
            mountpoint, root, kind, source, int(owner[1]) if owner else None
        )
    return table


def our_mounts() -> list[MountEntry]:
    """One for each process: of its bind mounts, the first that shows the whole scope."""
    by_source: dict[str, MountEntry] = {}
    for entry in sorted(_read().values(), key=lambda entry: entry.root != "/"):
        if entry.is_ours:
            by_source.setdefault(entry.source, entry)
    return sorted(by_source.values(), key=lambda entry: entry.mountpoint)


def mount_at(path: str) -> MountEntry | None:
    """Our mount whose mountpoint is `path`, if there is one."""
    table = _read()
    entry = table.get(_resolve(path, table))
    return entry if entry and entry.is_ours else None


def require_mount_at(mountpoint: str) -> MountEntry:
    if entry := mount_at(mountpoint):
        return entry
    raise ConfigError(f"{mountpoint} is not the mountpoint of an agent-memory-fuse mount")


def locate(path: str) -> tuple[MountEntry, str]:
    """The mount of ours that holds `path`, and the shown path within it, which need not exist."""
    table = _read()
    resolved = _resolve(path, table)
    entry = _holder(resolved, table)
    if entry is None:
        raise ConfigError(f"{path} is not inside an agent-memory-fuse mount")
    inner = os.path.normpath(os.path.join(entry.root, os.path.relpath(resolved, entry.mountpoint)))
    return entry, paths.normalise(require_utf8(inner))


def require_utf8(path: str) -> str:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise ConfigError(f"the name {path} is not UTF-8") from None
    return path


def resolve(path: str) -> str:
    """Like os.path.realpath, but it asks nothing of our mounts, which hold no symlinks."""
    try:
        table = _read()
    except ConfigError:  # nothing can have been mounted without /proc
        table = {}
    return _resolve(path, table)


def lies_in(path: str | Path, folder: str) -> bool:
    return paths.is_within(resolve(str(path)), resolve(folder))


def _resolve(path: str, table: dict[str, MountEntry]) -> str:
    if not path:
        raise ConfigError("the path is empty")
    resolved, links = "/", 0
    names = (path if os.path.isabs(path) else os.path.join(os.getcwd(), path)).split("/")
    while names:
        step = os.path.normpath(os.path.join(resolved, names.pop(0)))
        if _holder(step, table) or not os.path.islink(step):
            resolved = step
            continue
        if (links := links + 1) > _MAX_SYMLINKS:
            raise ConfigError(f"{path} leads into a loop of symbolic links")
        target = os.readlink(step)
        names[:0] = target.split("/")
        if os.path.isabs(target):
            resolved = "/"
    return resolved


def _holder(path: str, table: dict[str, MountEntry]) -> MountEntry | None:
    while path not in table and path != "/":
        path = os.path.dirname(path)
    entry = table.get(path)
    return entry if entry and entry.is_ours else None


def _read() -> dict[str, MountEntry]:
    try:
        return parse(Path("/proc/self/mountinfo").read_bytes())
    except FileNotFoundError:
        raise ConfigError("no mount can be found, since /proc is not mounted") from None


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
