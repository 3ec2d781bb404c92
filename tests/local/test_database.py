"""The file: its format, its privacy, and sharing it."""

import fcntl
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import trio
import trio.testing

from agent_memory_fuse.local.auth import Request
from agent_memory_fuse.local.embedded import open_embedded
from agent_memory_fuse.local.gateway import Gateway
from agent_memory_fuse.local.refusals import ApiError
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError
from agent_memory_fuse.model.items import Dialect
from tests.support.sdk import IN_SCOPE
from tests.support.service import ACCESS_KEY, API_KEY, Harness, in_process_service

FORMAT_1 = Path(__file__).with_name("format-1.sql")
ITEM = IN_SCOPE | {"type": "memoryfile", "path": "/a.md"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory?#%.db"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript(script)


def harness(database):
    return Harness(database, Dialect.CURRENT, ACCESS_KEY)


def request(action, **fields):
    return Request(action, {}, json.dumps(ITEM | fields).encode(), secure=True)


@pytest.mark.parametrize("touched", [False, True])
def test_the_file_and_its_log_are_private(path, touched):
    if touched:
        path.touch(0o644)
    with closing(Database(path)) as database:
        harness(database).files.put("/a.md", "text")
        modes = {file.suffix: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == dict.fromkeys([".db", ".db-wal", ".db-shm"], 0o600)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: run_sql(p, FORMAT_1.read_text() + "PRAGMA user_version = 3"), "has format 3"),
        (lambda p: run_sql(p, "CREATE TABLE theirs (x)"), "not an agent-memory-fuse database"),
        (lambda p: p.write_text("# My notes\n"), "not an agent-memory-fuse database"),
    ],
)
def test_other_files_are_refused_untouched(path, make, message):
    make(path)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=message):
        Database(path)
    assert path.read_bytes() == before


def test_a_path_that_cannot_be_a_database_is_named(path):
    path.touch()
    for wrong in (path.parent, path / "below.db"):
        with pytest.raises(ConfigError, match=path.parent.name):
            Database(wrong)


@pytest.mark.parametrize("while_live", [False, True])
def test_redacted_bytes_leave_the_disk(path, while_live):
    def on_disk():
        return any(b"hunter2" in file.read_bytes() for file in path.parent.iterdir())

    with closing(Database(path)) as database:
        service = harness(database)
        service.files.put("/a.md", "hunter2 " * 2000)
        [version] = service.files.history()
        if while_live:
            service.files.redact(version)
            assert on_disk()
        service.files.put("/a.md", "clean")
        if not while_live:
            assert on_disk()
            service.call("RedactItemVersion", **IN_SCOPE, type="memoryfile", versionId=version.id)
        assert not on_disk()


@pytest.mark.parametrize("log_is_empty", [False, True])
def test_a_redaction_waits_for_a_reader_that_would_keep_the_bytes(path, log_is_empty):
    with closing(Database(path, patience=0.01)) as database:
        service = harness(database)
        service.files.put("/a.md", "hunter2")
        service.files.put("/a.md", "clean")
        fields = IN_SCOPE | {"type": "memoryfile", "versionId": service.files.history()[0].id}
        if log_is_empty:
            run_sql(path, "PRAGMA wal_checkpoint(TRUNCATE)")
        with closing(sqlite3.connect(path)) as reader:
            reader.executescript("BEGIN; SELECT * FROM scopes")
            with pytest.raises(ApiError, match="another program is reading"):
                service.call("RedactItemVersion", **fields)
        assert service.files.contents("/a.md") == [b"hunter2", b"clean"]  # for the next run to find
        service.call("RedactItemVersion", **fields)
        assert not any(b"hunter2" in file.read_bytes() for file in path.parent.iterdir())


def test_bytes_that_a_reader_kept_go_with_the_first_write_after_it(path):
    with closing(Database(path, patience=0.01)) as database:
        files, statements = harness(database).files, []
        files.put("/a.md", "hunter2")
        files.redact(*files.history())
        with database.transaction(write=True) as sql:
            sql.set_trace_callback(statements.append)
        with closing(sqlite3.connect(path)) as reader:
            reader.executescript("BEGIN; SELECT * FROM scopes")
            for text in "clean", "cleaner", "cleanest":
                files.put("/a.md", text)
        assert statements.count("VACUUM") == 1  # Later writes didn't wait for it.
        files.put("/b.md", "text")
        assert not any(b"hunter2" in file.read_bytes() for file in path.parent.iterdir())


def test_a_busy_database_is_retryable_and_still_readable(path):
    with (
        closing(Database(path, patience=0.01)) as database,
        closing(sqlite3.connect(path)) as rival,
    ):
        gateway = Gateway(harness(database).service, guard=None)
        rival.execute("BEGIN IMMEDIATE")
        refused = gateway.answer(request("AddItem", content=""))
        assert (refused.status, json.loads(refused.body)["code"]) == (503, "OTSServerBusy")
        assert gateway.answer(request("GetItem")).status == 404
        rival.rollback()
        assert gateway.answer(request("AddItem", content="")).status == 200


def test_no_write_can_meet_another_connections_checkpoint(path, tmp_path):
    """That is what SQLite's WAL-reset bug needs. COMMIT makes the automatic checkpoints."""
    refused_during = []

    def try_to_write(statement):
        if statement.startswith(("COMMIT", "VACUUM", "PRAGMA wal_checkpoint")):
            with open(f"{path}-wal") as log, pytest.raises(BlockingIOError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if Gateway(rival.service, None).answer(request("AddItem", content="")).status == 503:
                refused_during.append(statement)

    (link := tmp_path / "link.db").symlink_to(path)
    with closing(Database(path)) as one, closing(Database(link, patience=0.01)) as other:
        rival = harness(other)
        with one.transaction(write=True, scrub=True) as sql:
            sql.set_trace_callback(try_to_write)
        assert refused_during == ["COMMIT", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"]
        rival.files.put("/a.md", "now it may")


def test_a_full_disk_refuses_the_write_and_keeps_the_rest(current):
    current.files.put("/a.md", "kept")
    with current.harness.service.database.transaction(write=True) as sql:
        sql.execute("PRAGMA max_page_count = 1")
    with current.refused(409, "QUOTA_EXCEEDED"):
        current.AddItem(path="/b.md", content="x" * 100_000)
    assert current.files.all() == {"/a.md": b"kept"}


async def test_a_waiting_write_does_not_hold_up_the_event_loop(path):
    async with open_embedded(path, create_store="agent_files") as transport:
        with (
            in_process_service(credential=API_KEY) as other,
            closing(sqlite3.connect(path)) as rival,
        ):
            rival.execute("BEGIN IMMEDIATE")
            async with other.connect(transport=transport) as c, trio.open_nursery() as nursery:
                nursery.start_soon(c.store.create, "/a.md", b"text")
                await trio.testing.wait_all_tasks_blocked()
                assert await c.store.get("/a.md", with_content=False) is None
                rival.rollback()
    assert c.counters.requests["AddItem"] == 1


async def test_a_bad_store_name_is_a_configuration_error(path):
    with pytest.raises(StoreError, match="letters, digits") as raised:
        async with open_embedded(path, create_store="my-store"):
            pass
    assert raised.value.reason is Reason.VALIDATION_FAILED


COUNTING = """
import json, pathlib, sys
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.local.refusals import ApiError
from agent_memory_fuse.local.service import Service

def call(action, **fields):
    try:
        return json.loads(service.perform(action, json.dumps(common | fields).encode()))
    except ApiError as refusal:
        assert refusal.code.status in (409, 503), refusal

common = json.loads(sys.argv[2])
print(flush=True)
sys.stdin.read()
service = Service(Database(pathlib.Path(sys.argv[1])))
service.ensure_store("agent_files")
call("AddItem", content="0")
done = 0
while done < 20:
    if item := call("GetItem", view="full"):
        guard = {"expectedVersionId": item["latestVersionId"]}
        count = str(int(item["content"]) + 1)
        done += bool(call("UpdateItem", itemId=item["itemId"], precondition=guard, content=count))
"""


def test_processes_create_and_share_one_file_without_losing_updates(path):
    command = [sys.executable, "-c", COUNTING, path, json.dumps(ITEM)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for worker in workers:
        with worker.stdout as ready:
            ready.readline()
    for worker in workers:
        worker.stdin.close()
    assert [worker.wait(60) for worker in workers] == [0] * 3
    with closing(Database(path)) as database:
        assert harness(database).files.contents("/a.md") == [b"%d" % n for n in range(61)]
