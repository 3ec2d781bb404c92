"""Which names may be created, and which mark a tool's side files. No I/O."""

import errno
import re
from collections.abc import Callable
from itertools import takewhile

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import PosixError, Refusal

Test = Callable[[str], bool]

GENERATED = ("/.amf", "/.amf/errors.md", "/.amf/changes.md", "/.amf/history")

_SIDE_FILE = re.compile(r"\.md\.|\.tmp\.|(~|\.tmp|\.lock)\Z")
_LOCK_OR_SWAP = re.compile(r".*\.md\.lock|\..*\.sw.", re.DOTALL)


def decode(raw: bytes) -> str:
    try:
        return paths.normalise(raw.decode())
    except UnicodeDecodeError:
        raise PosixError(errno.EILSEQ) from None


def is_temporary(path: str, *, exclusive: bool = False) -> bool:
    """Whether a new file at `path` is probably about to be renamed or removed."""
    name = paths.split(path)[1]
    if paths.is_markdown(name):
        return False
    return name.startswith(".") or is_side_file(path) or (exclusive and "." not in name)


def is_side_file(path: str) -> bool:
    """Whether its name says that it serves another file. A hidden one may stand for itself."""
    return not paths.is_markdown(path) and bool(_SIDE_FILE.search(paths.split(path)[1]))


def is_lock_or_swap(path: str) -> bool:
    return bool(_LOCK_OR_SWAP.fullmatch(paths.split(path)[1]))


def check_new_name(path: str, is_file: Test, is_folder: Test, *, was_held: bool = False) -> None:
    """Raises Refusal unless a file may come to be at `path`, beside those files and folders.

    A name that the scope `was_held` before may come back, unless it would cover a generated one.
    """
    new_folders = list(takewhile(lambda folder: not is_folder(folder), paths.folders_above(path)))
    if any(paths.is_within(path, name) for name in GENERATED[1:]) or path == GENERATED[0]:
        raise _generated(path)
    if was_held:
        return
    if why := clash(path, is_file, is_folder):
        raise Refusal(errno.EEXIST, why)
    _check_suffix(path)
    for folder in new_folders:
        check_new_folder(folder)


def check_new_folder(path: str) -> None:
    _check_suffix(path)
    if path in GENERATED:
        raise _generated(path)
    if paths.split(path)[1] == ".git":
        why = "git's objects aren't text. Keep the repository outside, with git --git-dir"
        raise Refusal(errno.EPERM, f"no folder may be named .git: {why}")


def clash(path: str, is_file: Test, is_folder: Test) -> str | None:
    """Why a file at `path` would hide another or be hidden: the service lets them share a name."""
    if is_folder(path):
        return f"{path} is a folder"
    new_folders = takewhile(lambda folder: not is_folder(folder), paths.folders_above(path))
    return next(
        (f"{f} is a file, so it can't hold {path}" for f in new_folders if is_file(f)), None
    )


def _check_suffix(path: str) -> None:
    if path.endswith(paths.SUFFIX):
        raise Refusal(errno.EINVAL, f"names that end in {paths.SUFFIX} are reserved")


def _generated(path: str) -> Refusal:
    return Refusal(errno.EROFS, f"a mount generates {GENERATED[0]}, and {path} would cover that")
