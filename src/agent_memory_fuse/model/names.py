"""Which names may be created, and which mark a tool's side files."""

import errno
import logging
import re

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import PosixError, ReservedName

log = logging.getLogger(__name__)

_TEMPORARY = re.compile(r"^\.|\.md\.|\.tmp\.|(~|\.tmp|\.lock)\Z")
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
    return bool(_TEMPORARY.search(name)) or (exclusive and "." not in name)


def is_lock_or_swap(path: str) -> bool:
    return bool(_LOCK_OR_SWAP.fullmatch(paths.split(path)[1]))


def check_new_file(path: str) -> None:
    if path.endswith(paths.SUFFIX):
        raise _refusal(path, errno.EINVAL, f"names that end in {paths.SUFFIX} are reserved")


def check_new_folder(path: str) -> None:
    check_new_file(path)
    if paths.split(path)[1] == ".git":
        why = "git's objects aren't text. Keep the repository outside the mount, with git --git-dir"
        raise _refusal(path, errno.EPERM, why)


def _refusal(path: str, number: int, why: str) -> ReservedName:
    log.warning("can't create %r: %s", path, why)
    return ReservedName(number, why)
