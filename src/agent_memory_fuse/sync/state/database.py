"""What a folder and its scope last agreed on: one SQLite file, with these tables.

meta     token, old_token (valid until the marker is rewritten), folder, inode, store, scope,
         and the `fingerprints` of redacted texts
records  by path, a `Record`. The hashes in `earlier` have blanks between them
intents  by path, an `Intent` as JSON: a change that is under way
texts    by hash, the bases for merging and what is being sent. `redact` leaves a row empty
stamps   by path, a `LocalFile`, which saves reading the file while its stamp holds

Changes count from `commit` on. Nothing has to be tidied up at an exit, so a kill needs no care.
The format is in `user_version`.
"""

import os
import sqlite3
from collections.abc import Mapping
from pathlib import Path

import msgspec

from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.sync.plan.sides import EMPTY, LocalFile, Record
from agent_memory_fuse.sync.state.intents import Intent, Rename, Swap

_BUSY_TIMEOUT = 60
FORMAT = 3
_FORMAT_2 = """
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE records (
    path TEXT PRIMARY KEY, item_id TEXT NOT NULL, sha256 TEXT NOT NULL, held INTEGER NOT NULL,
    stored_in TEXT NOT NULL DEFAULT '', stored_as TEXT NOT NULL DEFAULT ''
);
CREATE TABLE intents (path TEXT PRIMARY KEY, intent TEXT NOT NULL);
CREATE TABLE texts (sha256 TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE stamps (
    path TEXT PRIMARY KEY, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
    is_text INTEGER NOT NULL, stamp TEXT NOT NULL
);
"""
_FROM_2_TO_3 = """
ALTER TABLE records ADD seq INTEGER;
ALTER TABLE records ADD updated_ns INTEGER;
ALTER TABLE records ADD doubted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE records ADD earlier TEXT NOT NULL DEFAULT '';
"""
_UPGRADES = {0: _FORMAT_2 + _FROM_2_TO_3, 2: _FROM_2_TO_3}


def states_folder(state_dir: Path) -> Path:
    return state_dir / "sync"


def connect(file: Path | None) -> sqlite3.Connection:
    """To a state, which is made if need be. With no `file` it is in memory."""
    if file and not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))
    sql = sqlite3.connect(file or ":memory:", timeout=_BUSY_TIMEOUT)
    try:
        # With these, no text that has been dropped stays in the file or in a log beside it.
        sql.executescript("PRAGMA secure_delete = ON; PRAGMA journal_mode = TRUNCATE;")
        [version] = sql.execute("PRAGMA user_version").fetchone()
        if upgrade := _UPGRADES.get(version):
            sql.executescript(f"BEGIN; {upgrade} PRAGMA user_version = {FORMAT}; COMMIT;")
        elif version != FORMAT:
            raise ConfigError(f"{file} is from another release (format {version}); upgrade")
    except BaseException:
        sql.close()
        raise
    return sql


class State:
    """Read the attributes freely, and change them through the methods."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        self.meta: dict[str, str] = dict(sql.execute("SELECT name, value FROM meta"))
        self.records = {
            path: msgspec.convert(
                dict(zip(Record.__struct_fields__, (*row, earlier.split()), strict=True)),
                Record,
                strict=False,
            )
            for path, *row, earlier in sql.execute("SELECT * FROM records")
        }
        self.intents: dict[str, Intent] = {
            path: msgspec.json.decode(intent, type=Intent)
            for path, intent in sql.execute("SELECT * FROM intents")
        }
        self.stamps = {
            path: LocalFile(digest, size, bool(is_text), stamp)
            for path, digest, size, is_text, stamp in sql.execute("SELECT * FROM stamps")
        }

    def commit(self) -> None:
        self._sql.commit()

    def close(self) -> None:
        self._sql.close()

    def set_meta(self, **values: str) -> None:
        self.meta |= values
        self._sql.executemany("REPLACE INTO meta VALUES (?, ?)", values.items())

    def set_record(self, path: str, record: Record | None) -> None:
        if record is None:
            self.records.pop(path, None)
            self._sql.execute("DELETE FROM records WHERE path = ?", (path,))
        else:
            self.records[path] = record
            row = (path, *msgspec.structs.astuple(record)[:-1], " ".join(record.earlier))
            self._sql.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def move_record(self, path: str, to: str) -> None:
        self.set_record(to, self.records.get(path))
        self.set_record(path, None)

    def begin(self, intent: Intent) -> None:
        self.intents[intent.path] = intent
        row = (intent.path, msgspec.json.encode(intent).decode())
        self._sql.execute("REPLACE INTO intents VALUES (?, ?)", row)

    def end(self, intent: Intent, *, has_happened: bool = False) -> None:
        """The records follow a rename, a delete or a swap that `has_happened`."""
        if has_happened and isinstance(intent, Rename):
            self.move_record(intent.path, intent.to)
        elif has_happened:
            self.set_record(intent.path, intent.new if isinstance(intent, Swap) else None)
        del self.intents[intent.path]
        self._sql.execute("DELETE FROM intents WHERE path = ?", (intent.path,))

    def set_stamps(self, files: Mapping[str, LocalFile]) -> None:
        gone = ((path,) for path in self.stamps.keys() - files.keys())
        self._sql.executemany("DELETE FROM stamps WHERE path = ?", gone)
        changed = (
            (path, *msgspec.structs.astuple(file))
            for path, file in files.items()
            if self.stamps.get(path) != file
        )
        self._sql.executemany("REPLACE INTO stamps VALUES (?, ?, ?, ?, ?)", changed)
        self.stamps = dict(files)

    def text(self, digest: str) -> bytes | None:
        """None if it was never kept, or has been erased or damaged."""
        content = self._content(digest) or b""
        return content if sha256(content) == digest else None

    def is_erased(self, digest: str) -> bool:
        """By `redact`, which leaves its row empty."""
        return digest != EMPTY and self._content(digest) == b""

    def keep_text(self, content: bytes) -> str:
        """Returns its hash."""
        digest = sha256(content)
        self._sql.execute("INSERT OR IGNORE INTO texts VALUES (?, ?)", (digest, content))
        return digest

    def drop_spare_texts(self) -> None:
        """Keep only the bases, unless an intent may need more."""
        if not self.intents:
            bases = {digest for r in self.records.values() for digest in (r.sha256, *r.earlier)}
            kept = self._sql.execute("SELECT sha256 FROM texts").fetchall()
            spare = (row for row in kept if row[0] not in bases)
            self._sql.executemany("DELETE FROM texts WHERE sha256 = ?", spare)

    def _content(self, digest: str) -> bytes | None:
        row = self._sql.execute("SELECT content FROM texts WHERE sha256 = ?", (digest,)).fetchone()
        return row[0] if row else None
