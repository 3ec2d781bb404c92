"""Paths within a scope.

A path starts with `/` and has no trailing one, whether it names a file or a folder. The root is
`/`. A *stored* path is the service's; a *shown* path is the mount's, and differs only by SUFFIX.
"""

import unicodedata
from collections.abc import Iterable, Iterator

ROOT = "/"

# A stored format: where the service takes only `.md` names, NAME is stored as NAME.amf.md.
SUFFIX = ".amf.md"


def normalise(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def join(folder: str, name: str) -> str:
    return prefix(folder) + name


def split(path: str) -> tuple[str, str]:
    """The folder and the name."""
    folder, _, name = path.rpartition("/")
    return folder or ROOT, name


def parent(path: str) -> str:
    return path.rpartition("/")[0] or ROOT


def prefix(folder: str) -> str:
    """What every path inside `folder` starts with."""
    return folder if folder == ROOT else folder + "/"


def folders_above(path: str) -> Iterator[str]:
    """From the nearest upwards, without the root."""
    while (path := parent(path)) != ROOT:
        yield path


def folders_of(files: Iterable[str]) -> set[str]:
    return {folder for path in files for folder in folders_above(path)}


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies anywhere below it."""
    return path == folder or path.startswith(prefix(folder))


def is_well_formed(path: str) -> bool:
    """Whether `path` can name a file."""
    root, *names = path.split("/")
    return bool(names) and not root and "\0" not in path and {"", ".", ".."}.isdisjoint(names)


def is_markdown(path: str) -> bool:
    return path.endswith(".md")


def stored_forms(shown: str) -> tuple[str, ...]:
    """The stored paths that can show as `shown`. The first that exists does."""
    return (shown,) if is_markdown(shown) else (shown, shown + SUFFIX)


def without_suffix(stored: str) -> str:
    """How `stored` shows, unless another item has that very path."""
    stem = stored.removesuffix(SUFFIX)
    if is_markdown(stem) or split(stem)[1] in ("", ".", ".."):
        return stored
    return stem
