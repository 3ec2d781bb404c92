"""File contents by hash, bounded in bytes. An entry never goes stale."""

from collections import OrderedDict
from collections.abc import KeysView

# What a cached file costs beyond its bytes, so that tiny files can't outgrow the limit.
_ENTRY_OVERHEAD = 300


class ContentCache:
    """Drops what was used least recently. cachetools takes five calls for each `get`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._contents = OrderedDict[str, bytes]()
        self.hashes: KeysView[str] = self._contents.keys()

    def get(self, sha256: str) -> bytes | None:
        content = self._contents.get(sha256)
        if content is not None:
            self._contents.move_to_end(sha256)
        return content

    def offer(self, sha256: str, content: bytes) -> None:
        cost = len(content) + _ENTRY_OVERHEAD
        if cost <= self.limit and self.get(sha256) is None:
            self._contents[sha256] = content
            self.size += cost
            while self.size > self.limit:
                self.discard(next(iter(self._contents)))

    def discard(self, sha256: str) -> None:
        content = self._contents.pop(sha256, None)
        if content is not None:
            self.size -= len(content) + _ENTRY_OVERHEAD
