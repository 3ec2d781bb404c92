"""What the folder holds. It blocks, so run it in a thread."""

import os
import stat
from collections.abc import Mapping

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.sync.plan.sides import LocalFile, Scan
from agent_memory_fuse.sync.scan.folder import MARKER, Folder, stamp_of
from agent_memory_fuse.sync.scan.ignore import Ignored


def scan(
    folder: Folder,
    ignored: Ignored,
    known: Mapping[str, LocalFile],
    shared: Mapping[str, str | None],
) -> Scan:
    """A `known` file is read again only if its stamp has changed.

    `shared` files aren't new: those on record, with None, and the scope's, if they have its hash.
    """
    found, waiting, entered = Scan(), [paths.ROOT], set[str]()
    device, shared_folders = folder.stat().st_dev, paths.folders_of(shared)
    folder.spellings.clear()
    while waiting:
        entered.add(parent := waiting.pop())
        try:
            members = _members(folder, parent, ignored, found)
        except OSError as error:
            if parent == paths.ROOT:
                raise
            found.obstacles[parent] = f"the folder can't be read: {error.strerror}"
            continue
        for path, status in members.items():
            is_folder = stat.S_ISDIR(status.st_mode)
            is_new = path not in (shared_folders if is_folder else shared)
            if reason := ignored.why_withheld(path, is_folder=is_folder, is_new=is_new):
                found.left_out[path] = reason
            elif reason := _why_unreadable(path, status, device):
                found.obstacles[path] = reason
            elif is_folder:
                waiting.append(path)
            elif (file := known.get(path)) and file.stamp == stamp_of(status):
                found.files[path] = file
            else:
                try:
                    found.files[path] = folder.read(path).file
                except FileNotFoundError:
                    pass
                except OSError as error:
                    found.obstacles[path] = str(error.strerror)
    for path, file in list(found.files.items()):
        # Or else a file that someone puts in the scope would draw out ours, as a conflict copy.
        is_another = shared.get(path) not in (None, file.sha256)
        reason = ignored.why_withheld(path, is_folder=False, is_new=True) if is_another else None
        if file.is_text and (is_another or path not in shared):
            reason = reason or ignored.why_a_key(path)
        if reason:
            found.left_out[path] = reason
            del found.files[path]
    found.folders |= paths.folders_of([*found.folders, *found.obstacles, *found.left_out])
    folder.known_folders = entered
    return found


def _members(
    folder: Folder, parent: str, ignored: Ignored, found: Scan
) -> dict[str, os.stat_result]:
    members: dict[str, os.stat_result] = {}
    obstacles = found.obstacles
    with folder.opened(parent) as descriptor:
        names = os.listdir(descriptor)
        if parent != paths.ROOT and MARKER[1:] in names:
            obstacles[parent] = f"it is a synced folder of its own, or a copy with its {MARKER[1:]}"
            return {}
        ignored.enter(parent, names)
        for raw in map(os.fsencode, names):
            try:
                status = os.stat(raw, dir_fd=descriptor, follow_symlinks=False)
            except FileNotFoundError:
                continue
            name = raw.decode(errors="surrogateescape")
            path = paths.join(parent, paths.normalise(name))
            is_folder = stat.S_ISDIR(status.st_mode)
            is_ignored = ignored.is_named(path, is_folder=is_folder)
            if (is_ignored or not is_folder) and parent != paths.ROOT:
                found.folders.add(parent)
            if is_ignored:
                continue
            if (legible := raw.decode(errors="backslashreplace")) != name:
                obstacles[paths.join(parent, legible)] = "its name is not UTF-8"
            elif path in members or path in obstacles:
                members.pop(path, None)
                obstacles[path] = "two names here differ only in their Unicode form"
            else:
                members[path] = status
                if name != paths.normalise(name):
                    folder.spellings[path] = raw
    return members


def _why_unreadable(path: str, status: os.stat_result, device: int) -> str | None:
    if stat.S_ISLNK(status.st_mode):
        return "it is a symbolic link"
    if not stat.S_ISDIR(status.st_mode):
        return None if stat.S_ISREG(status.st_mode) else "it is a pipe, a socket or a device"
    if status.st_dev != device:
        return "another filesystem is mounted there"
    return "its path is too long" if len(path) > Dialect.CURRENT.max_path_bytes else None
