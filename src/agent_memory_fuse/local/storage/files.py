"""The files of one scope and their history, within one transaction. Dialects don't matter here."""

import secrets
import sqlite3
from collections.abc import Generator
from contextlib import closing
from typing import Any

import msgspec

from agent_memory_fuse.local.storage.contents import Contents
from agent_memory_fuse.model.items import Operation


class ItemRow(msgspec.Struct, gc=False):
    path: str
    id: str
    sha256: str
    size: int
    seq: int
    version_id: str
    created_at: int
    updated_at: int


class VersionRow(msgspec.Struct, gc=False):
    created_at: int
    id: str
    item_id: str
    seq: int
    operation: str
    session: str | None
    path: str | None
    sha256: str | None = None
    size: int | None = None
    redacted_at: int | None = None
    redacted_by: str | None = None


_ITEMS = f"SELECT {', '.join(ItemRow.__struct_fields__)} FROM items WHERE scope = ?"
_VERSIONS = f"SELECT {', '.join(VersionRow.__struct_fields__)} FROM versions"


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


class Files:
    """`scope` is None for one that was never written to, which reads as empty.

    Writes check nothing. They are dated `now`, or just after the scope's last version if that is
    later, so that time orders history even when the clock steps back.
    """

    def __init__(self, sql: sqlite3.Connection, scope: int | None, now: int) -> None:
        self._sql = sql
        self._contents = Contents(sql)
        self._scope = scope
        self._now = now

    def count(self) -> int:
        row = self._one("SELECT file_count FROM scopes WHERE id = ?")
        return int(row[0]) if row else 0

    def at(self, path: str) -> ItemRow | None:
        row = self._one(f"{_ITEMS} AND path = ?", path)
        return ItemRow(*row) if row else None

    def with_id(self, item_id: str) -> ItemRow | None:
        row = self._one(f"{_ITEMS} AND id = ?", item_id)
        return ItemRow(*row) if row else None

    def content(self, digest: str) -> str:
        return str(self._contents.read(digest), "utf-8")

    def walk(self, prefix: str, start: str, *, shallow: bool) -> Generator[ItemRow | str]:
        """What lies under `prefix`, in order from `start`. Close it when done.

        A shallow walk gives each subfolder as its prefix, and seeks past what is in it.
        """
        query = f"{_ITEMS} AND path >= ? AND path < ? ORDER BY path"
        while True:
            with closing(self._sql.execute(query, (self._scope, start, _past(prefix)))) as rows:
                for row in rows:
                    item = ItemRow(*row)
                    if shallow and (slash := item.path.find("/", len(prefix))) > 0:
                        break
                    yield item
                else:
                    return
            yield item.path[: slash + 1]
            start = _past(item.path[: slash + 1])

    def version(self, version_id: str) -> VersionRow | None:
        row = self._one(f"{_VERSIONS} WHERE scope = ? AND id = ?", version_id)
        return VersionRow(*row) if row else None

    def versions(
        self, matching: dict[str, str], since: int, until: int, *, newest_first: bool, limit: int
    ) -> list[VersionRow]:
        """Those whose columns equal `matching`, dated from `since` to `until` inclusive."""
        # Left alone, the planner scans the whole scope's history for one item's.
        index = "INDEXED BY versions_by_item" if "item_id" in matching else ""
        filters = "".join(f" AND {column} = ?" for column in matching)
        rows = self._sql.execute(
            f"{_VERSIONS} {index} WHERE scope = ? AND created_at BETWEEN ? AND ? {filters}"
            f" ORDER BY created_at {'DESC' if newest_first else 'ASC'} LIMIT ?",
            (self._scope, since, until, *matching.values(), limit),
        )
        return [VersionRow(*row) for row in rows]

    def create(self, path: str, content: bytes, session: str | None) -> ItemRow:
        now, digest = self._next_time(), self._contents.keep(content)
        item = ItemRow(path, new_id("item"), digest, len(content), 1, new_id("ver"), now, now)
        return self._publish(item, Operation.CREATED, session)

    def modify(
        self, old: ItemRow, path: str, content: bytes | None, session: str | None
    ) -> ItemRow:
        """Give `old` a path, which must be its own or free, and new content unless None."""
        item = msgspec.structs.replace(
            old, path=path, seq=old.seq + 1, version_id=new_id("ver"), updated_at=self._next_time()
        )
        if content is not None:
            item.sha256, item.size = self._contents.keep(content), len(content)
        self._sql.execute("DELETE FROM items WHERE id = ?", (old.id,))
        self._publish(item, Operation.MODIFIED, session)
        self._contents.supersede(old.sha256, item.sha256)
        self._contents.release(old.sha256)
        return item

    def delete(self, item: ItemRow, session: str | None, heir: ItemRow | None = None) -> None:
        """`heir` is the item that is about to take its path."""
        self._sql.execute("DELETE FROM items WHERE id = ?", (item.id,))
        now, seq = self._next_time(), item.seq + 1
        self._insert(
            "versions",
            VersionRow(now, new_id("ver"), item.id, seq, Operation.DELETED, session, item.path),
        )
        if heir:
            self._contents.supersede(item.sha256, heir.sha256)
        self._contents.release(item.sha256)

    def redact(self, version: VersionRow, session: str | None) -> None:
        self._sql.execute(
            "UPDATE versions SET path = NULL, sha256 = NULL, size = NULL, redacted_at = ?,"
            " redacted_by = ? WHERE id = ? AND redacted_at IS NULL",
            (self._now, session, version.id),
        )
        if version.sha256:
            self._contents.release(version.sha256)

    def holds_nothing(self) -> bool:
        """Whether it has no file, and no version but redacted ones."""
        kept = self._one("SELECT 1 FROM versions WHERE scope = ? AND redacted_at IS NULL LIMIT 1")
        return not (kept or self.count())

    def erase(self) -> None:
        """The files, their history, the conversations, and the scope's name."""
        # The oldest first, since contents are differences from later ones.
        digests = dict.fromkeys(
            digest
            for table in ("versions", "items")
            for [digest] in self._sql.execute(
                f"SELECT sha256 FROM {table} WHERE scope = ? ORDER BY created_at", (self._scope,)
            )
        )
        self._one("DELETE FROM messages WHERE task IN (SELECT id FROM tasks WHERE scope = ?)")
        for table in "tasks", "versions", "items":
            self._one(f"DELETE FROM {table} WHERE scope = ?")
        self._one("DELETE FROM scopes WHERE id = ?")
        for digest in filter(None, digests):
            self._contents.release(digest)

    def _publish(self, item: ItemRow, operation: Operation, session: str | None) -> ItemRow:
        self._insert("items", item)
        version = VersionRow(
            item.updated_at, item.version_id, item.id, item.seq, operation, session, item.path
        )
        version.sha256, version.size = item.sha256, item.size
        self._insert("versions", version)
        return item

    def _insert(self, table: str, row: ItemRow | VersionRow) -> None:
        columns = row.__struct_fields__
        self._sql.execute(
            f"INSERT INTO {table} (scope, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})",
            (self._scope, *msgspec.structs.astuple(row)),
        )

    def _next_time(self) -> int:
        row = self._one("SELECT created_at FROM versions WHERE scope = ? ORDER BY 1 DESC LIMIT 1")
        return max(self._now, int(row[0]) + 1) if row else self._now

    def _one(self, query: str, *parameters: str) -> Any:
        """The row that `query` finds, or None. Its first parameter is the scope."""
        return self._sql.execute(query, (self._scope, *parameters)).fetchone()


def _past(prefix: str) -> str:
    """The first text to sort after every path under `prefix`, since "0" follows "/"."""
    return prefix[:-1] + "0"
