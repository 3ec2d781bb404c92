"""A snapshot of the filesystem, for `status`."""

import msgspec

from agent_memory_fuse.model.errors import LastError


class FilesystemStatus(msgspec.Struct, frozen=True):
    read_only: bool
    files: int
    max_files: int
    open_files: int
    pending_files: int
    temporary_files: int
    unstorable_files: list[str]  # temporary files that outstayed their wait and can't be stored
    inodes: int
    cache_bytes: int
    cache_limit: int
    failures: dict[str, int]  # failed filesystem calls, by reason
    last_error: LastError | None
    service_failing: bool  # the latest request got no usable answer, or its credential was refused
    failed_saves: int  # saves that failed and that no later try stored
    unrecovered_saves: int  # failed saves that the recovery folder couldn't take
    merges: int  # saves that were merged with someone else's change
    merge_conflicts: int  # and those that couldn't be

    @property
    def warnings(self) -> list[str]:
        if self.files < 0.9 * self.max_files:
            return []
        return [f"the scope holds {self.files} files, and its quota is {self.max_files}"]
