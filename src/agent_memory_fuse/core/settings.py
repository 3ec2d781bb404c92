"""What the mount's flags tell the core. Times are seconds and sizes are bytes."""

from dataclasses import dataclass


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
    max_files: int = 2000
    max_file_size: int = 100 * 1024
    cache_size: int = 64 * 1024 * 1024
