"""What is left out in silence, on both sides."""

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.names import is_lock_or_swap
from agent_memory_fuse.model.patterns import Pattern
from agent_memory_fuse.sync.scan.folder import MARKER, NEW_MARKER, STAGING, Folder

IGNORE_FILE = "/.amfignore"
# In any letter case, since some disks fold it.
_ALWAYS = {".git", ".ds_store", *(path[1:] for path in (MARKER, NEW_MARKER, STAGING))}


class Ignored:
    def __init__(self, patterns: str = "") -> None:
        lines = paths.normalise(patterns).split("\n")
        self._last_first = list(filter(None, map(Pattern.parse, reversed(lines))))
        # A folder with the list's name would leave no list to read, and so end all syncing.
        self._folders = {paths.ROOT: False, IGNORE_FILE: True}

    def file(self, path: str) -> bool:
        if path == IGNORE_FILE:
            return False
        return is_lock_or_swap(path) or self._leaves_out(path, is_folder=False)

    def folder(self, path: str) -> bool:
        if path not in self._folders:
            self._folders[path] = self._leaves_out(path, is_folder=True)
        return self._folders[path]

    def _leaves_out(self, path: str, *, is_folder: bool) -> bool:
        names = path[1:].split("/")
        if names[-1].casefold() in _ALWAYS or self.folder(paths.parent(path)):
            return True
        matching = (p for p in self._last_first if p.matches(names, is_folder=is_folder))
        return next((pattern.ignores for pattern in matching), False)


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
