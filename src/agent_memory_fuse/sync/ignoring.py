"""What is left out in silence, on both sides."""

from contextlib import suppress

from pathspec import GitIgnoreSpec

from agent_memory_fuse.memory.names import is_lock_or_swap
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.sync.folder import MARKER, NEW_MARKER, STAGING, Folder

IGNORE_FILE = "/.amfignore"
# In any letter case, since some disks fold it.
_ALWAYS = {".git", ".ds_store", *(path[1:] for path in (MARKER, NEW_MARKER, STAGING))}


class Ignored:
    def __init__(self, patterns: str = "") -> None:
        self._spec = GitIgnoreSpec([])
        for line in paths.normalise(patterns).split("\n"):
            with suppress(ValueError):  # as in git, a malformed pattern matches nothing
                self._spec += GitIgnoreSpec.from_lines([line.removesuffix("\r")])
        self._folders = {paths.ROOT: False}

    def file(self, path: str) -> bool:
        if path == IGNORE_FILE:
            return False
        return self.folder(paths.parent(path)) or is_lock_or_swap(path) or self._matches(path, "")

    def folder(self, path: str) -> bool:
        if path not in self._folders:
            self._folders[path] = self.folder(paths.parent(path)) or self._matches(path, "/")
        return self._folders[path]

    def _matches(self, path: str, ending: str) -> bool:
        name = paths.split(path)[1]
        return name.casefold() in _ALWAYS or self._spec.match_file(path[1:] + ending)


def read_ignored(folder: Folder) -> Ignored:
    """Raises ConfigError rather than send what an unreadable list may name."""
    try:
        return Ignored(folder.read(IGNORE_FILE).content.decode("utf-8-sig"))
    except FileNotFoundError:
        return Ignored()
    except OSError as error:
        raise ConfigError(f"can't read {folder.path}{IGNORE_FILE}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{folder.path}{IGNORE_FILE} is not UTF-8; save it as that") from None
