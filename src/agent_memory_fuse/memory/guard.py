"""The read guard.

An agent reads, thinks, then rewrites, so the update that would be lost falls between two opens,
where no precondition taken at open can see it. The guard remembers what was last read.
"""

from cachetools import TTLCache

from agent_memory_fuse.memory.clock import Clock
from agent_memory_fuse.memory.errors import FinalConflict
from agent_memory_fuse.model.errors import Reason

_MOST_FILES = 200_000


class ReadGuard:
    def __init__(self, duration: float, clock: Clock) -> None:
        # Hashes are boxed so that a save can carry one forward without restarting its time.
        self._seen = TTLCache[str, list[str | None]](_MOST_FILES, duration, clock.now)

    def note_read(self, path: str, sha256: str | None) -> None:
        self._seen[path] = [sha256]

    def last_seen(self, path: str) -> str | None:
        return self._seen.get(path, [None])[0]

    def check(self, path: str, sha256: str | None) -> None:
        """Refuse to replace the version `sha256` if a reader here last saw another one."""
        seen = self._seen.get(path)
        if seen is not None and sha256 is not None and seen != [sha256]:
            raise FinalConflict(
                Reason.STALE_VERSION,
                "someone else changed the file after it was last read here; read it again",
            )

    def note_saved(self, path: str, replaced_sha256: str | None, sha256: str) -> None:
        seen = self._seen.get(path)
        if seen is not None and replaced_sha256 in (None, *seen):
            seen[0] = sha256

    def note_moved(self, source: str, target: str) -> None:
        self.forget(target)
        if seen := self._seen.pop(source, None):
            self._seen[target] = seen

    def forget(self, path: str) -> None:
        self._seen.pop(path, None)
