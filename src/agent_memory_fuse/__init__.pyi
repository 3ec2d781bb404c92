from agent_memory_fuse.api.records import Entry, Version
from agent_memory_fuse.api.store import Memory, Store
from agent_memory_fuse.search.hits import Hit

__all__ = ["Entry", "Hit", "Memory", "Store", "Version", "connect"]
__version__: str
PROGRAM: str

# Not imported, which would put all of `cli` in a cycle with this module.
def connect(*, local: bool = False, profile: str | None = None, **flags: object) -> Store: ...
