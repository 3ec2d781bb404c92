"""Files' bytes, by SHA-256. What is live is whole, and what it replaced is a difference from it.

A row holds bytes of its own content only, so deleting it erases whatever no other content has.
"""

import sqlite3
from bisect import bisect_left
from typing import NamedTuple

from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.model.items import sha256

# The most differences that one read applies. The whole copy that ends such a chain adds 512 bytes
# to each of its writes, in a file of 100 KiB.
MAX_CHAIN = 200


class _Row(NamedTuple):
    data: bytes
    base: str | None
    head: int
    tail: int
    height: int


class Contents:
    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def read(self, digest: str) -> bytes:
        [(data, base)] = self._sql.execute(
            "SELECT data, base FROM contents WHERE sha256 = ?", (digest,)
        )
        return bytes(data) if base is None else self._rebuild(digest)

    def keep(self, content: bytes) -> str:
        """Store `content` whole, and return its digest."""
        digest = sha256(content)
        self._sql.execute(
            "INSERT OR IGNORE INTO contents (sha256, data) VALUES (?, ?)", (digest, content)
        )
        self._make_whole(digest)
        return digest

    def supersede(self, digest: str, successor: str) -> None:
        """A file went from one content to the other."""
        self._make_whole(successor)  # Nothing whole depends on anything, so no cycle can form.
        if digest != successor and not self._is_in("items", digest):
            self._shrink(digest, successor)

    def release(self, digest: str) -> None:
        """Erase a content, unless an item or a version still has it."""
        if self._is_in("items", digest) or self._is_in("versions", digest):
            return
        dependants = self._sql.execute("SELECT sha256 FROM contents WHERE base = ?", (digest,))
        for (dependant,) in dependants.fetchall():
            self._make_whole(dependant)
            if base := self._row(digest).base:
                self._shrink(dependant, base)
        self._sql.execute("DELETE FROM contents WHERE sha256 = ?", (digest,))

    def _shrink(self, digest: str, base: str) -> None:
        row = self._row(digest)
        if row.base or row.height >= MAX_CHAIN:
            return
        head, tail = _shared_ends(row.data, self.read(base))
        if head + tail <= len(row.data) // 2:
            return  # too little saved for the slower read
        self._sql.execute(
            "UPDATE contents SET data = ?, base = ?, head = ?, tail = ? WHERE sha256 = ?",
            (row.data[head : len(row.data) - tail], base, head, tail, digest),
        )
        self._sql.execute(
            "UPDATE contents SET height = :height WHERE sha256 = :base AND height < :height",
            {"height": row.height + 1, "base": base},
        )

    def _make_whole(self, digest: str) -> None:
        query = "SELECT 1 FROM contents WHERE sha256 = ? AND base IS NOT NULL"
        if self._sql.execute(query, (digest,)).fetchone():
            self._sql.execute(
                "UPDATE contents SET data = ?, base = NULL, head = 0, tail = 0 WHERE sha256 = ?",
                (self._rebuild(digest), digest),
            )

    def _rebuild(self, digest: str) -> bytes:
        chain = [self._row(digest)]
        while (base := chain[-1].base) and len(chain) <= MAX_CHAIN:
            chain.append(self._row(base))
        buffer = bytearray(chain.pop().data)
        for row in reversed(chain):
            buffer[row.head : len(buffer) - row.tail] = row.data
        content = bytes(buffer)
        if sha256(content) != digest:
            raise ApiError(Code.INTERNAL, "the database is damaged: a version fails its checksum")
        return content

    def _row(self, digest: str) -> _Row:
        query = "SELECT data, base, head, tail, height FROM contents WHERE sha256 = ?"
        return _Row(*self._sql.execute(query, (digest,)).fetchone())

    def _is_in(self, table: str, digest: str) -> bool:
        query = f"SELECT 1 FROM {table} WHERE sha256 = ? LIMIT 1"
        return self._sql.execute(query, (digest,)).fetchone() is not None


def _shared_ends(one: bytes, other: bytes) -> tuple[int, int]:
    """How many bytes the two have in common at their start, and then at their end."""
    view, most = memoryview(one), min(len(one), len(other))
    head = bisect_left(range(1, most + 1), True, key=lambda n: not other.startswith(view[:n]))
    tail = bisect_left(range(1, most - head + 1), True, key=lambda n: not other.endswith(view[-n:]))
    return head, tail
