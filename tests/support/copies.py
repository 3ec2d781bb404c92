"""Recovery copies made by hand."""

from agent_memory_fuse.memory.writes import Attempt, Base, Kind, Write


def unsaved(path, content, cause, base_sha256, append=False, may_be_stored=False):
    """The last two arguments of `RecoveryFolder.keep`."""
    kind = Kind.APPEND if append else Kind.REPLACE
    attempt = Attempt(None, content, content) if may_be_stored else None
    return Write(path, content, kind, expected=Base(base_sha256), unsettled=attempt), cause
