"""What is left out: by `.amfignore`, by the lists that the scope has replaced, and by default."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.names import is_lock_or_swap
from agent_memory_fuse.model.patterns import Pattern
from agent_memory_fuse.sync.scan.folder import MARKER, Folder
from agent_memory_fuse.sync.scan.keys import is_key_file

IGNORE_FILE = ".amfignore"
_KEPT_LIST = f"{MARKER[1:]}.ignore-"
_DEPENDENCIES = re.compile(
    r"node_modules|bower_components|\.?venv|site-packages|__pycache__|\.(\w+_)?cache"
    r"|\.(tox|nox|npm|yarn|cargo|rustup|gradle|terraform)"
)
_KEY_OR_BACKUP = re.compile(
    r".*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|env)|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|credentials|(credentials|secrets?)\.(json|ya?ml|toml|ini)"
    r"|.*(~|\.bak|\.backup|\.old|\.orig|\.save)|#.*#|.*\.env\.\w+",
    re.DOTALL,
)
_BY_DEFAULT = f"by default; a line `!NAME` in {IGNORE_FILE} brings one in"
_BY_KEPT_LIST = f"as before the scope changed {IGNORE_FILE}; delete {_KEPT_LIST}* to follow it"


class Ignored:
    """It knows the lists of the folders that a scan has entered."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        # By folder: the patterns of its own list, and then those of each list that was kept.
        self._lists: dict[str, list[list[Pattern]]] = {}
        self._environments: set[str] = set()  # Python's, whatever their names
        self._verdicts = cache(self._judge)
        self._folders = {paths.ROOT: False}

    def enter(self, parent: str, names: Collection[str]) -> None:
        if "pyvenv.cfg" in names and parent != paths.ROOT:
            self._environments.add(parent)
        kept = [name for name in names if name.startswith(_KEPT_LIST)]
        if kept or IGNORE_FILE in names:
            texts = (_read(self._folder, paths.join(parent, n)) for n in (IGNORE_FILE, *kept))
            self._lists[parent] = list(map(_parse, texts))

    def is_named(self, path: str, *, is_folder: bool = False) -> bool:
        """Whether it is left out in silence, on both sides."""
        unjudged = [path] if is_folder else []
        for folder in paths.folders_above(path):
            if folder in self._folders:
                break
            unjudged.append(folder)
        for folder in reversed(unjudged):
            # One with the list's name would leave no list to read, and so end all syncing.
            is_named = is_ignore_file(folder) or self._is_named(folder, True)
            self._folders[folder] = self._folders[paths.parent(folder)] or is_named
        if is_folder or is_ignore_file(path):
            return self._folders[path if is_folder else paths.parent(path)]
        return is_lock_or_swap(path) or self._is_named(path, False)

    def may_hold_keys(self, path: str) -> bool:
        """Only by a line with its very name: `!*.md` is how one says that only notes sync."""
        return self._verdicts(path, False, by_name=True) == {False}

    def why_withheld(self, path: str, *, is_folder: bool, is_new: bool) -> str | None:
        """For what no list names now. It is reported."""
        above = [(folder, True) for folder in paths.folders_above(path)]
        is_list = is_ignore_file(path)
        places = above if is_list else [(path, is_folder), *above]
        if any(True in self._verdicts(*place) for place in places):
            return _BY_KEPT_LIST
        if not is_new or (not is_list and self._verdicts(path, is_folder) == {False}):
            return None
        for place in places:
            verdicts = self._verdicts(*place)
            if None in verdicts and self._is_no_memory(path, *place, is_file=not is_folder):
                return _BY_KEPT_LIST if False in verdicts else _BY_DEFAULT
        return None

    def why_a_key(self, path: str) -> str | None:
        """For a new text file, whatever its name."""
        if not paths.is_markdown(path.casefold()) and not self.may_hold_keys(path):
            with suppress(OSError):  # which sending it meets again, and reports
                if is_key_file(self._folder.read(path).content):
                    return _BY_DEFAULT
        return None

    def _is_no_memory(self, path: str, place: str, is_folder: bool, *, is_file: bool) -> bool:
        """Whether `place`, which is `path` or a folder above it, marks it as something else."""
        name, is_note = paths.split(place)[1].casefold(), paths.is_markdown(path.casefold())
        if is_folder:
            hides = name.startswith(".") and is_file and not is_note
            return hides or place in self._environments or bool(_DEPENDENCIES.fullmatch(name))
        is_key_or_backup = not is_note and bool(_KEY_OR_BACKUP.fullmatch(name))
        return name.startswith(".") or is_key_or_backup or path == self._folder.settings_file

    def _is_named(self, path: str, is_folder: bool) -> bool:
        name = paths.split(path)[1].casefold()  # since some disks fold case
        if name in (".git", ".ds_store") or name.startswith(MARKER[1:]):
            return True
        if self._folders[paths.parent(path)]:
            return True
        levels = self._levels(path, is_folder)
        return next((own for own, *_ in levels if own is not None), False)

    def _judge(self, path: str, is_folder: bool, *, by_name: bool = False) -> set[bool | None]:
        """What the lists say under each choice of kept ones: to ignore it, keep it, or nothing."""
        verdicts: set[bool | None] = {None}
        for level in self._levels(path, is_folder, by_name=by_name):
            if None in verdicts:
                verdicts = verdicts - {None} | set(level)
        return verdicts

    def _levels(
        self, path: str, is_folder: bool, *, by_name: bool = False
    ) -> Iterator[list[bool | None]]:
        """What the lists of each folder above it say, from the nearest upwards."""
        for folder in (*paths.folders_above(path), paths.ROOT):
            if lists := self._lists.get(folder):
                names = path.removeprefix(paths.prefix(folder)).split("/")
                if by_name:
                    lists = [[p for p in patterns if p.spells_name] for patterns in lists]
                yield [_last_word(patterns, names, is_folder) for patterns in lists]


def is_ignore_file(path: str) -> bool:
    return paths.split(path)[1] == IGNORE_FILE


def keep_list(folder: Folder, path: str, new: bytes) -> None:
    """Before the scope changes the list at `path`: keep it in force, if `new` may let more out."""
    old = _read(folder, path)
    before, after = _parse(old), _parse(new)
    if [p for p in after if not p.ignores or p in before] != before:
        with suppress(FileExistsError):
            folder.put(paths.join(paths.parent(path), _KEPT_LIST + sha256(old)[:8]), old)


def _last_word(patterns: list[Pattern], names: list[str], is_folder: bool) -> bool | None:
    matching = (p for p in reversed(patterns) if p.matches(names, is_folder=is_folder))
    return next((pattern.ignores for pattern in matching), None)


def _parse(content: bytes) -> list[Pattern]:
    lines = paths.normalise(content.decode("utf-8-sig")).replace("\r", "\n").split("\n")
    return list(filter(None, map(Pattern.parse, lines)))


def _read(folder: Folder, path: str) -> bytes:
    """Raises ConfigError rather than send what an unreadable list may name."""
    try:
        content, file = folder.read(path)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise ConfigError(f"can't read {folder.path}{path}: {error.strerror}") from None
    if not file.is_text or b"\0" in content:  # as in UTF-16 with no mark
        raise ConfigError(f"{folder.path}{path} is not UTF-8; save it as that")
    return content
