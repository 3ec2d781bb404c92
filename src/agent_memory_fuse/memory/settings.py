"""What the flags tell `memory`. Times are seconds and sizes are bytes."""

from dataclasses import dataclass

from agent_memory_fuse.model.items import MAX_FILE_SIZE, MAX_FILES


@dataclass(frozen=True, slots=True)
class Settings:
    read_only: bool = False
    content_ttl: float = 1
    negative_ttl: float = 1
    metadata_ttl: float = 5
    directory_ttl: float = 10
    stale_if_error: float = 0
    read_guard: float = 600
    mutation_timeout: float = 60
    max_files: int = MAX_FILES
    max_file_size: int = MAX_FILE_SIZE
    cache_size: int = 64 * 1024 * 1024
