"""Every format that users have, and the upgrade from the first."""

import hashlib
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.local.storage import database as database_module
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope
from tests.support.service import ACCESS_KEY, Harness

SAMPLES = {number: Path(__file__).with_name(f"format-{number}.sql") for number in (1, 2)}
GROWING = [b"line\n" * 400 * n for n in range(1, 21)]
LOG = [*GROWING, GROWING[3], GROWING[3], b"", GROWING[-1], GROWING[10]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.db"


def harness(database):
    return Harness(database, Dialect.CURRENT, ACCESS_KEY)


def sample(path, number):
    """An open connection to a new copy, with everything still in its write-ahead log."""
    sql = sqlite3.connect(path, isolation_level=None)
    sql.executescript("PRAGMA journal_mode = WAL;" + SAMPLES[number].read_text())
    return sql


def format_1_with_a_log(path):
    sql = sample(path, 1)
    sql.execute("BEGIN")
    for seq, content in enumerate(LOG, 1):
        digest, size = hashlib.sha256(content).hexdigest(), len(content)
        sql.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, content))
        sql.execute(
            "INSERT INTO versions VALUES"
            " (1, ?, ?, 'log', ?, 'modified', NULL, '/log.md', ?, ?, NULL, NULL)",
            (seq, f"log_{seq}", seq, digest, size),
        )
    item = (digest, size, seq, f"log_{seq}")
    sql.execute("INSERT INTO items VALUES (1, '/log.md', 'log', ?, ?, ?, ?, 1, 1)", item)
    sql.execute("COMMIT")
    return sql


def assert_whole(path):
    with closing(Database(path)) as database:
        files = harness(database).files
        assert files.contents("/log.md") == LOG
        assert files.all() == {"/log.md": LOG[-1], "/notes/é.md": b"two\r\n"}
        with database.transaction(write=False) as sql:
            assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert sql.execute("PRAGMA foreign_key_check").fetchall() == []


def format_of(path):
    with closing(sqlite3.connect(path)) as sql:
        return sql.execute("PRAGMA user_version").fetchone()[0]


def test_a_format_1_database_still_opens(path):
    sample(path, 1).close()
    with closing(Database(path)) as database:
        service = harness(database)
        assert service.files.all() == {"/notes/é.md": b"two\r\n"}
        assert service.files.contents("/notes/é.md") == [None, b"two\r\n", b"two\r\n"]
        assert service.files.contents("/gone.md") == [b"gone", None]
        service.files.put("/notes/é.md", "three")
        assert service.files.history()[-1].seq == 4

        task = service.call("GetMemoryTask", memoryStoreName="chat", requestId="task_1")["task"]
        assert (task["status"], task["scope"]["appId"]) == ("completed", "app")
        service.call("AddMemories", memoryStoreName="chat", scope={"appId": "app"}, text="again")
        first, second = service.files_in(Scope(app="app"), "chat").all().values()
        assert b"hello" in first
        assert b"again" in second


def test_a_format_2_database_still_opens(path):
    sample(path, 2).close()
    with closing(Database(path)) as database:
        service = harness(database)
        assert [content and content.decode() for content in service.files.contents(None)] == [
            "# Log\r\none\r\n",
            None,
            "# Log\r\none\r\ntwo é\r\n",
            "# Log\r\n1\r\ntwo é\r\n",
            "# Log\r\n1\r\ntwo é\r\nthree\r\n",
            "gone",
            None,
        ]
        [transcript] = service.files_in(Scope(app="app"), "chat").all().values()
        assert b"hello" in transcript


def test_new_and_upgraded_databases_have_the_schema_of_their_number(tmp_path):
    def schema(name):
        with closing(sqlite3.connect(tmp_path / name)) as sql:
            others = "SELECT sql FROM sqlite_master WHERE name != 'contents' ORDER BY name"
            pragmas = ("user_version", "table_info(contents)", "foreign_key_list(contents)")
            queries = [others, *(f"PRAGMA {pragma}" for pragma in pragmas)]
            return [sql.execute(query).fetchall() for query in queries]

    sample(tmp_path / "frozen", 2).close()
    sample(tmp_path / "upgraded", 1).close()
    for name in ("upgraded", "new"):
        Database(tmp_path / name).close()
        assert schema(name) == schema("frozen")


def test_the_upgrade_gives_room_back_and_shuts_out_the_older_release(path):
    format_1_with_a_log(path).close()
    before = path.stat().st_size
    assert_whole(path)
    assert path.stat().st_size < before / 2
    with closing(sqlite3.connect(path)) as sql:  # one that had checked the format just before
        for statement in ("SELECT body FROM contents", "INSERT INTO contents VALUES ('', '')"):
            with pytest.raises(sqlite3.OperationalError, match="column"):
                sql.execute(statement)


def test_the_upgrade_waits_until_the_older_release_has_left(path, monkeypatch):
    monkeypatch.setattr(database_module, "_OPEN_PATIENCE", 0.05)
    with closing(format_1_with_a_log(path)) as older:
        with pytest.raises(StoreError, match="stop the older release") as raised:
            Database(path)
        assert raised.value.retryable
        older.execute("INSERT INTO contents VALUES ('still', 'format 1')")
    assert_whole(path)


def test_a_database_that_may_not_be_written_is_read_as_it_is(path, monkeypatch):
    format_1_with_a_log(path).close()
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anything
    assert_whole(path)
    with closing(Database(path)) as database, pytest.raises(ApiError) as raised:
        harness(database).files.put("/new.md", "text")
    assert (raised.value.code, format_of(path)) == (Code.READ_ONLY_STORE, 1)


# For each line of input, a child opens that database and is killed at that step of SQLite's work.
KILLING = """
import itertools, os, pathlib, signal, sqlite3, sys
from agent_memory_fuse.local.storage.database import Database

def connect(*arguments, real=sqlite3.connect, **options):
    sql = real(*arguments, **options)
    sql.execute("PRAGMA cache_size = 1")  # so that uncommitted pages reach the log
    sql.set_progress_handler(lambda: next(steps) == last and os.kill(os.getpid(), 9), 1)
    return sql

sqlite3.connect = connect
for line in sys.stdin:
    step, path = line.strip().split(" ", 1)
    steps, last = itertools.count(), int(step)
    if not os.fork():
        Database(pathlib.Path(path)).close()
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_the_upgrade_survives_a_kill_at_any_point(path):
    """It starts from what a killed older release leaves: commits that are only in the log."""
    with closing(format_1_with_a_log(path)):
        left = {end: Path(f"{path}{end}").read_bytes() for end in ("", "-wal", "-shm")}
    assert len(left["-wal"]) > len(left[""])

    formats_after_kills = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLING], **pipes) as killer:
        for step in count(0, 199):
            for end, content in left.items():
                Path(f"{path}{end}").write_bytes(content)
            print(step, path, file=killer.stdin, flush=True)
            if (code := int(killer.stdout.readline())) == 0:
                break
            assert code == -signal.SIGKILL
            formats_after_kills.append(format_of(path))
            assert_whole(path)
    assert min(formats_after_kills.count(1), formats_after_kills.count(2)) > 5
    assert_whole(path)
