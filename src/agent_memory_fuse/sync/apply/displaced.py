"""Files that a pull has displaced, and that a program may still write to.

Where the system won't say whether one does, the file is set aside for a while. Its name there
begins with its hash, and a note beside it holds its path.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from agent_memory_fuse.sync.plan.conflicts import conflict_paths
from agent_memory_fuse.sync.plan.steps import Action, Step
from agent_memory_fuse.sync.scan.folder import SET_ASIDE, Folder

_KEPT_FOR = 7 * 24 * 3600
_NOTE = ".path"


def keep_as_copy(folder: Folder, displaced: str, path: str, digest: str) -> Step:
    """It moves, so its writer goes on writing to a file that syncs."""
    for copy in conflict_paths(path, digest):
        with suppress(FileExistsError):
            folder.move(displaced, copy)
            return Step(Action.CONFLICT, path, copy)
    raise AssertionError("the names never run out")


def set_aside(folder: Folder, displaced: str, path: str, digest: str) -> None:
    name = f"{SET_ASIDE}/{digest}-{os.path.basename(displaced)}"
    with suppress(FileExistsError):
        folder.put(name + _NOTE, path.encode())
    folder.move(displaced, name)


def copy_aside(folder: Folder, path: str) -> str:
    """Returns where to."""
    content, file = folder.read(path)
    name = f"{SET_ASIDE}/{file.sha256}-copy"
    for place, text in (name + _NOTE, path.encode()), (name, content):
        with suppress(FileExistsError):
            folder.put(place, text)
    return name


def collect_late_writes(folder: Folder) -> Iterator[Step]:
    with suppress(FileNotFoundError), folder.opened(SET_ASIDE) as aside:
        for note in [name for name in os.listdir(aside) if name.endswith(_NOTE)]:
            name = note.removesuffix(_NOTE)
            with suppress(FileNotFoundError):
                digest = folder.read(f"{SET_ASIDE}/{name}").file.sha256
                if not name.startswith(digest):
                    path = folder.read(f"{SET_ASIDE}/{note}").content.decode()
                    yield keep_as_copy(folder, f"{SET_ASIDE}/{name}", path, digest)
                elif os.stat(note, dir_fd=aside).st_mtime > time.time() - _KEPT_FOR:
                    continue
                else:
                    os.unlink(name, dir_fd=aside)
            os.unlink(note, dir_fd=aside)
        folder.remove_empty_folders_above(f"{SET_ASIDE}/-")
