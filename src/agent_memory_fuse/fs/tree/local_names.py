"""The part of the tree that the service knows nothing of: new files and empty folders."""

from agent_memory_fuse.model import paths


class LocalNames:
    """A small tree of paths. A folder is in it while it is kept or has a member here."""

    def __init__(self) -> None:
        self._members: dict[str, set[str]] = {paths.ROOT: set()}
        self._kept = {paths.ROOT}

    def is_folder(self, path: str) -> bool:
        return path in self._members

    def members(self, folder: str) -> set[str]:
        return self._members.get(folder, set())

    def kept_within(self, top: str) -> list[str]:
        return [path for path in self._kept if paths.is_within(path, top)]

    def add(self, path: str) -> None:
        while path not in (siblings := self._members.setdefault(paths.parent(path), set())):
            if path == paths.ROOT:
                return
            siblings.add(path)
            path = paths.parent(path)

    def discard(self, path: str) -> None:
        while path not in self._kept and not self._members.get(path):
            self._members.pop(path, None)
            self.members(paths.parent(path)).discard(path)
            path = paths.parent(path)

    def keep_folder(self, path: str) -> None:
        self._kept.add(path)
        self._members.setdefault(path, set())
        self.add(path)

    def release_folder(self, path: str) -> None:
        self._kept.discard(path)
        self.discard(path)
