"""The SQLite file: opening it, and transactions that threads and processes can share."""

import fcntl
import os
import random
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.local.storage import formats
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError

_OPEN_PATIENCE = 5.0
_READ_PATIENCE = 0.1  # Reads run on the event loop, and under WAL only crash recovery blocks them.
_BUSY_MESSAGE = "the database is busy with another writer"

# What can go wrong around a sound program. SQLite's own words for these hold no data.
_REFUSALS = {
    sqlite3.SQLITE_BUSY: Code.BUSY,
    sqlite3.SQLITE_FULL: Code.QUOTA_EXCEEDED,
    sqlite3.SQLITE_READONLY: Code.READ_ONLY_STORE,
    sqlite3.SQLITE_CORRUPT: Code.INTERNAL,
    sqlite3.SQLITE_IOERR: Code.INTERNAL,
}


class Database:
    """Opens or creates the file. Raises ConfigError, or StoreError if it stays locked.

    A transaction may begin on any thread. A write waits `patience` seconds for the other writers
    of this process and as long for those of others, and then raises a retryable ApiError.
    """

    def __init__(self, path: Path, *, patience: float = 2.0) -> None:
        self._path = path
        self._patience = patience
        self._reading = threading.Lock()
        self._writing = threading.Lock()
        self._has_erased = False
        self._was_held_up = False  # by a reader, when the log was last to be emptied
        try:
            _create_private(path)
            _prepare_patiently(path)
            with ExitStack() as opened:
                self._reader = opened.enter_context(closing(_connect(path, _READ_PATIENCE)))
                self._writer = opened.enter_context(closing(_connect(path, patience)))
                _configure_writer(self._writer)
                self._notice_erasures()
                if formats.format_of(self._writer, path) < formats.FORMAT:
                    formats.read_without_upgrade(self._reader)
                    self._writer.execute("PRAGMA query_only = ON")
                # The log lasts while any connection does. It is the one file on which SQLite holds
                # no locks, which closing a descriptor of ours would drop.
                self._log = opened.enter_context(open(f"{os.path.realpath(path)}-wal", "rb", 0))
                self._connections = opened.pop_all()
        except OSError as error:
            raise ConfigError(f"can't open the database {path}: {error.strerror}") from None
        except sqlite3.Error as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise StoreError(Reason.THROTTLED, f"{path}: {_BUSY_MESSAGE}") from None
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise formats.foreign(path) from None
            raise ConfigError(f"can't open the database {path}: {error}") from None

    def close(self) -> None:
        with self._writing, self._reading:
            self._connections.close()

    @contextmanager
    def transaction(
        self, *, write: bool, scrub: bool = False, later: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """One consistent view. Writes are on disk when it ends, or undone if it raises.

        Afterwards no erased byte is left in the file, if it erased a content or `scrub` is given.
        With `later`, that is left to the next write. A reader elsewhere can keep the bytes there,
        so a `scrub` is refused while there is one.
        """
        lock, connection = (self._writing, self._writer) if write else (self._reading, self._reader)
        if not lock.acquire(timeout=self._patience):
            raise ApiError(Code.BUSY, _BUSY_MESSAGE)
        try:
            if write:
                self._exclude_other_writers()
            if scrub and not later:
                # Only a reader that is behind the log holds up a checkpoint, so add to the log.
                connection.execute(f"PRAGMA application_id = {formats.APPLICATION_ID}")
                self._empty_log()
            with connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
            if later:
                self._has_erased = True
            elif scrub:
                self._scrub()
            elif write and self._has_erased:
                with suppress(sqlite3.OperationalError, ApiError):  # It stands. The next retries.
                    if not (self._was_held_up and self._has_older_reader()):
                        self._scrub()
        except sqlite3.Error as error:
            if code := _REFUSALS.get(_code(error)):
                raise ApiError(code, f"{self._path}: {error}") from None
            raise
        finally:
            if write:
                fcntl.flock(self._log, fcntl.LOCK_UN)
            lock.release()

    def _notice_erasures(self) -> None:
        """Not only a redaction erases: so does replacing a file whose version was redacted."""

        def note() -> None:
            self._has_erased = True

        self._writer.create_function("note_erasure", 0, note)
        self._writer.execute(
            "CREATE TEMP TRIGGER erasure AFTER DELETE ON contents BEGIN SELECT note_erasure(); END"
        )

    def _scrub(self) -> None:
        """Rewrite the file, then empty the write-ahead log.

        `secure_delete` misses the stale copies that a row leaves when it moves between pages.
        """
        self._writer.execute("VACUUM")
        self._empty_log()
        self._has_erased = False

    def _empty_log(self) -> None:
        [(self._was_held_up, *_)] = self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if self._was_held_up:
            raise ApiError(Code.BUSY, "another program is reading the database, so its log stays")

    def _has_older_reader(self) -> bool:
        """Found out with no waiting."""
        [(_, pages, copied)] = self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return bool(copied < pages)

    def _exclude_other_writers(self) -> None:
        """Take a lock that, unlike SQLite's own, also covers the checkpoint after a commit.

        Up to 3.51.2, SQLite can corrupt the file if one connection writes just as another begins a
        checkpoint: its "WAL-reset bug". The only checkpoints outside this lock are made by a
        connection that has the file to itself.
        """
        deadline = time.monotonic() + self._patience
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(self._log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() > deadline:
                raise ApiError(Code.BUSY, _BUSY_MESSAGE)
            time.sleep(0.001)


def _create_private(path: Path) -> None:
    """Never opens a file that exists: closing it would drop this process's locks on it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, 0o600))
    if not path.is_file():
        raise formats.foreign(path)
    if not path.stat().st_size:  # as `touch` leaves it
        path.chmod(0o600)


def _connect(path: Path, patience: float) -> sqlite3.Connection:
    return sqlite3.connect(
        path.absolute(), timeout=patience, isolation_level=None, check_same_thread=False
    )


def _configure_writer(connection: sqlite3.Connection) -> None:
    for setting in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")


def _prepare_patiently(path: Path) -> None:
    """Bring the file to the newest format, if it can be written.

    It lets go of the file between tries, or processes that start together would wait on each other.
    """
    deadline, found = time.monotonic() + _OPEN_PATIENCE, None
    while True:
        try:
            with closing(_connect(path, 0)) as connection:
                found = formats.format_of(connection, path)  # first, to leave a stranger's alone
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
            if found == formats.BLANK or (found < formats.FORMAT and os.access(path, os.W_OK)):
                _create_or_upgrade(path)
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY:
                raise
            if time.monotonic() > deadline:
                if found in (None, formats.BLANK, formats.FORMAT):
                    raise
                raise StoreError(
                    Reason.THROTTLED,
                    f"the database {path} must be upgraded to format {formats.FORMAT}, but another "
                    "program has it open; stop the older release's mounts and `serve` first",
                ) from None
        time.sleep(random.uniform(0.005, 0.03))


def _create_or_upgrade(path: Path) -> None:
    """Only with the file to itself: an older release would go on using it in the older way."""
    with closing(_connect(path, 0)) as connection:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
        _configure_writer(connection)
        found = formats.format_of(connection, path)  # Another process may have got here first.
        if found == formats.BLANK:
            formats.create(connection)
        elif found < formats.FORMAT:
            formats.upgrade(connection)


def _code(error: sqlite3.Error) -> int:
    """The primary result code, without its refinement. 0 if Python raised the error itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
