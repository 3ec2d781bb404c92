"""The SQLite file: its format, and transactions that threads and processes can share."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import resources
from pathlib import Path

from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"AMFS")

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
        try:
            _create_private(path)
            with closing(_connect(path, _READ_PATIENCE)) as connection:
                _prepare_patiently(connection, path)
            with ExitStack() as opened:
                self._reader = opened.enter_context(closing(_connect(path, _READ_PATIENCE)))
                self._writer = opened.enter_context(closing(_connect(path, patience)))
                for setting in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                    self._writer.execute(f"PRAGMA {setting}")
                self._connections = opened.pop_all()
        except OSError as error:
            raise ConfigError(f"can't open the database {path}: {error.strerror}") from None
        except sqlite3.Error as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise StoreError(Reason.THROTTLED, f"{path}: {_BUSY_MESSAGE}") from None
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise _foreign(path) from None
            raise ConfigError(f"can't open the database {path}: {error}") from None

    def close(self) -> None:
        with self._writing, self._reading:
            self._connections.close()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """One consistent view. Writes are on disk when it ends, or undone if it raises."""
        lock, connection = (self._writing, self._writer) if write else (self._reading, self._reader)
        if not lock.acquire(timeout=self._patience):
            raise ApiError(Code.BUSY, _BUSY_MESSAGE)
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except sqlite3.Error as error:
            if code := _REFUSALS.get(_code(error)):
                raise ApiError(code, f"{self._path}: {error}") from None
            raise
        finally:
            lock.release()

    def scrub(self) -> None:
        """Empty the write-ahead log, which still holds what was erased, unless it stays in use."""
        with self._writing:
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _create_private(path: Path) -> None:
    """Never opens a file that exists: closing it would drop this process's locks on it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, 0o600))
    if not path.is_file():
        raise _foreign(path)
    if not path.stat().st_size:  # as `touch` leaves it
        path.chmod(0o600)


def _connect(path: Path, patience: float) -> sqlite3.Connection:
    return sqlite3.connect(
        path.absolute(), timeout=patience, isolation_level=None, check_same_thread=False
    )


def _prepare_patiently(connection: sqlite3.Connection, path: Path) -> None:
    """SQLite's own waiting doesn't cover processes that all turn a new file to WAL at once."""
    deadline = time.monotonic() + _OPEN_PATIENCE
    while True:
        try:
            return _prepare(connection, path)
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    is_blank = _is_blank(connection, path)  # first, so that a stranger's file is left untouched
    connection.execute("PRAGMA journal_mode = WAL").fetchall()
    if not is_blank:
        return
    schema = resources.files("agent_memory_fuse.local").joinpath("schema.sql").read_text("utf-8")
    try:
        with connection:
            connection.executescript(
                f"BEGIN IMMEDIATE; {schema}"
                f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
            )
    except sqlite3.OperationalError:
        if _is_blank(connection, path):  # or else another process got there first
            raise


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """Raises ConfigError if the file is neither blank nor in this program's format."""
    [(application, version, tables)] = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    )
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID or version < 1:
        raise _foreign(path)
    if version > FORMAT:
        raise ConfigError(
            f"the database {path} has format {version}, but this agent-memory-fuse reads only "
            f"format {FORMAT}; upgrade it"
        )
    return False


def _foreign(path: Path) -> ConfigError:
    return ConfigError(f"{path} is not an agent-memory-fuse database; give another --database")


def _code(error: sqlite3.Error) -> int:
    """The primary result code, without its refinement. 0 if Python raised the error itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
