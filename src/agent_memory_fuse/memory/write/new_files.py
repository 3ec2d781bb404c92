"""Whether a command may create a file: it is refused where a create in a mount would be.

The kernel meets each folder on the way to a new file. A command names the whole path at once, and
the service takes any, so those steps are made up for here.
"""

from collections.abc import Iterator
from typing import Protocol

from agent_memory_fuse.memory.errors import NameRefused
from agent_memory_fuse.memory.read.freshness import Freshness
from agent_memory_fuse.memory.read.remote import Listing, Remote
from agent_memory_fuse.memory.write.rules import Rules
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.errors import PosixError, Reason

_GENERATED = "/.amf"


class MountNames(Protocol):
    """What a mount shows beyond what the service holds."""

    def is_local_folder(self, path: str) -> bool: ...

    def is_ours_alone(self, path: str) -> bool: ...

    def files_within(self, top: str) -> Iterator[str]: ...


class NewFiles:
    def __init__(self, remote: Remote, fresh: Freshness, limits: Rules) -> None:
        self._remote = remote
        self._fresh = fresh
        self._limits = limits
        self.mount: MountNames | None = None

    async def check(self, path: str) -> None:
        """Raises NameRefused. It asks the service, since the index may be stale or empty."""
        try:
            self._limits.check_path(path, to_store=True)
        except PosixError:
            longest = self._remote.dialect.max_path_bytes
            raise _bad_name(f"the path is over the limit of {longest} bytes") from None
        mount = self.mount
        if mount and mount.is_ours_alone(path):
            raise _in_the_way(f"{path} is a file that the mount has yet to store")
        if await self._holds_files(path) or (mount and any(mount.files_within(path))):
            raise _in_the_way(f"{path} is a folder")
        new_folders = await self._new_folders_above(path)
        if mount and mount.is_local_folder(path):
            raise NameRefused(Reason.ALREADY_EXISTS, f"{path} is a folder")
        if _GENERATED in (path, *new_folders):
            raise _bad_name(f"can't create {path}: a mount generates {_GENERATED}")
        try:
            names.check_new_file(path)
            for folder in new_folders:
                names.check_new_folder(folder)
        except PosixError:
            raise _bad_name(
                f"can't create {path}: names that end in {paths.SUFFIX} are reserved, "
                "and no folder may be named .git"
            ) from None

    async def _new_folders_above(self, path: str) -> list[str]:
        """Those that the file would bring about. Raises if a file has the name of one."""
        mount, new = self.mount, []
        folder = paths.parent(path)
        while folder != paths.ROOT:
            if (mount and mount.is_local_folder(folder)) or await self._holds_files(folder):
                break
            if (mount and mount.is_ours_alone(folder)) or await self._fresh.current(folder):
                raise _in_the_way(f"{folder} is a file, so it can't hold {path}")
            new.append(folder)
            folder = paths.parent(folder)
        return new

    async def _holds_files(self, folder: str) -> bool:
        listing = Listing(folder, shallow=False, limit=1)
        while not listing.complete:
            if (await self._remote.next_page(listing)).items:
                return True
        return False


def _bad_name(message: str) -> NameRefused:
    return NameRefused(Reason.VALIDATION_FAILED, message)


def _in_the_way(message: str) -> NameRefused:
    return NameRefused(Reason.ALREADY_EXISTS, message, hides_files=True)
