"""What the flags tell `memory`. Times are seconds and sizes are bytes."""

import math
from dataclasses import dataclass

from agent_memory_fuse.model.items import MAX_FILE_SIZE, MAX_FILES

# An open that follows a stat within 100 ms gets the same version. The rest is for timers' slack.
STAT_THEN_OPEN = 0.12


@dataclass(frozen=True, slots=True)
class Settings:
    read_only: bool = False
    protect: tuple[str, ...] = ()
    append_only: tuple[str, ...] = ()
    content_ttl: float = 1
    negative_ttl: float = 1
    metadata_ttl: float = 5
    directory_ttl: float = 10
    stale_if_error: float = 0
    read_guard: float = math.inf
    merge: bool = False
    file_mode: int = 0o644
    dir_mode: int = 0o755
    mutation_timeout: float = 60
    max_files: int = MAX_FILES
    max_file_size: int = MAX_FILE_SIZE
    cache_size: int = 64 * 1024 * 1024

    @property
    def file_stat_ttl(self) -> float:
        """A file's stat settles what an open just after it reads, so both TTLs bound it."""
        return max(0, min(self.metadata_ttl, self.content_ttl - STAT_THEN_OPEN))

    @property
    def folder_stat_ttl(self) -> float:
        """A folder's times tell whether its listing has changed."""
        return min(self.metadata_ttl, self.directory_ttl)
