import errno
import json
import os
import shutil
import stat
import threading
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import pytest

from agent_memory_fuse.model.changes import Write
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery
from agent_memory_fuse.recovery.superseded import Edit, superseded_by
from agent_memory_fuse.recovery.tracker import CopyTracker
from tests.support.copies import ORIGIN, keep


@pytest.fixture
def virtual_time():
    """These tests have real threads."""


FORMAT_1 = (
    '{"format":1,"id":"0123456789ab","store":"s","scope":"a#b#c#d","path":"/a.md",'
    '"time":"2026-01-02T03:04:05Z","cause":"why","size":4,"sha256":"ab","base_sha256":null,'
    '"append":true,"may_be_stored":false}'
)
FORMAT_2 = (
    '{"format":2,"id":"0123456789ab","store":"s","scope":"a#b#c#d","path":"/a.md",'
    '"time":"2026-01-02T03:04:05Z","cause":"why","size":4,"sha256":"ab","base_sha256":"cd",'
    '"append":false,"may_be_stored":true,"incomplete":false,"service":"i at https://h",'
    '"has_base":true,"superseded":true,"replaces":["ba9876543210"],"attempts":[{"origin":'
    '{"service":"i at https://h","store":"s","scope":"a#b#c#d"},"session":"fuse-1",'
    '"time":"2026-01-02T03:04:00Z","path":"/a.md","base":{"id":"item","path":"/a.md",'
    '"sha256":"cd","size":3,"seq":7,"version_id":"v7","updated_ns":1,"content":null},'
    '"sha256":"ab","size":4,"covers":4}]}'
)


@pytest.fixture
def folder(tmp_path):
    return RecoveryFolder(tmp_path)


def plant(folder, record):
    folder.path.mkdir(exist_ok=True)
    (folder.path / "0123456789ab.json").write_bytes(os.fsencode(record))
    (folder.path / "0123456789ab.data").write_text("text")


def test_a_copy_is_private_plain_files(folder):
    copy = keep(folder, "/a.md", b"\xffbytes", base=b"old")
    assert folder.copies() == [copy]
    assert folder.data_path(copy).read_bytes() == b"\xffbytes"
    assert folder.base_path(copy).read_bytes() == b"old"
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.path.iterdir()} == {0o600}
    folder.drop(folder.find(f" {copy.id.upper()}\r\n").id)
    assert list(folder.path.iterdir()) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change another user's copy")
def test_a_record_that_root_amends_stays_its_owners(folder):
    copy = keep(folder, "/a.md", b"text")
    [record] = folder.path.glob("*.json")
    os.chown(record, 1234, -1)
    folder.amend(copy.id, lambda copy: msgspec.structs.replace(copy, superseded=True))
    assert (folder.find(copy.id).superseded, record.stat().st_uid) == (True, 1234)


def test_format_1_is_read(folder):
    plant(folder, FORMAT_1)
    [copy] = folder.copies()
    assert (copy.path, copy.append) == ("/a.md", True)
    assert copy.time == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert folder.data_path(copy).read_text() == "text"
    assert copy.is_from(Origin("any", "s", "a#b#c#d"))


@pytest.mark.parametrize("record", [FORMAT_2, FORMAT_2[:-1] + ',"item_id":"item_1"}'])
def test_format_2_is_read_whole(folder, record):
    plant(folder, record)
    [copy] = folder.copies()
    assert msgspec.json.encode(copy).decode() == record
    assert copy.is_from(Origin("i at https://h", "s", "a#b#c#d"))
    assert not copy.is_from(Origin("another", "s", "a#b#c#d"))


@pytest.mark.parametrize(
    "record",
    [
        "",
        FORMAT_1[:50],
        FORMAT_1.replace("why", "\udcff"),
        FORMAT_1.replace("05Z", "05"),
        FORMAT_1.replace("2026-01-02T03:04:05Z", "0001-01-01T00:00:00+08:00"),
        FORMAT_1.replace("0123456789ab", "ba9876543210"),
        FORMAT_2.replace("ba9876543210", "../outside"),
        FORMAT_2.replace('"format":2', '"format":3'),
    ],
    ids=["empty", "cut", "not UTF-8", "no zone", "year 0", "other id", "path id", "later format"],
)
def test_a_damaged_record_is_named_and_hides_no_other(folder, record):
    copy, damage = keep(folder, "/b.md", b"text"), []
    plant(folder, record)
    assert folder.copies(damage.append) == [copy]
    assert ["0123456789ab.json" in str(error) for error in damage] == [True]
    folder.drop("0123456789ab")
    assert {path.stem for path in folder.path.iterdir()} == {copy.id}


def test_a_stray_file_that_no_command_could_drop_is_no_damaged_record(folder):
    copy, damage = keep(folder, "/a.md", b"text"), []
    for name in f"._{copy.id}.json", f"{copy.id} (copy).json", "Notes.json":
        (folder.path / name).write_bytes(b"\0")
    assert (folder.copies(damage.append), damage) == ([copy], [])


def test_a_replaced_copy_that_a_crash_left_behind_never_shows(folder):
    first = keep(folder, "/a.md", b"A", append=True)
    second = keep(folder, "/a.md", b"AB", append=True, replaces=(first.id,))
    folder.keep(first, b"A")
    assert folder.copies() == [second]
    folder.drop(second.id)
    assert folder.copies() == []


def test_at_the_limit_a_new_copy_is_refused_until_someone_makes_room(tmp_path):
    folder = RecoveryFolder(tmp_path)
    folder.size_limit = lambda: 10_000
    first = keep(folder, "/a.md", b"a" * 4000, base=b"which doesn't fit")
    with pytest.raises(OSError, match="limit") as refusal:
        keep(folder, "/b.md", b"b" * 4000)
    assert refusal.value.errno == errno.ENOSPC
    assert [(copy.id, copy.has_base) for copy in folder.copies()] == [(first.id, False)]
    RecoveryFolder(tmp_path).drop(first.id)
    os.utime(folder.path, (0, 0))  # the drop may have come within one tick of the kernel's clock
    second = keep(folder, "/b.md", b"b" * 4000)
    assert folder.copies() == [second]


@pytest.mark.parametrize(
    ("held", "free", "is_kept"), [(300, 1000, True), (300, 290, False), (200, 10, True)]
)
def test_it_takes_up_to_half_of_the_room_on_its_disk(folder, monkeypatch, held, free, is_kept):
    plant(folder, FORMAT_1)
    os.truncate(folder.path / "0123456789ab.data", held * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free * 2**20))
    with suppress(OSError):
        keep(folder, "/b.md", b"the only copy")
    assert len(folder.copies()) == 1 + is_kept


def test_keeping_a_copy_does_not_look_at_the_others(folder, monkeypatch):
    keep(folder, "/a.md", b"first")
    with monkeypatch.context() as patch:
        patch.delattr(os, "listdir")
        patch.delattr(os, "scandir")
        for number in range(5):
            keep(folder, "/a.md", b"%d" % number)
    assert len(folder.copies()) == 6


async def test_keeping_a_copy_never_waits_for_the_disk_on_the_event_loop(folder, monkeypatch):
    threads = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: threads.add(threading.current_thread()))
    await CopyTracker(ScopeRecovery(folder, ORIGIN, "session")).keep(Write("/a.md", b"mine"), "why")
    assert threads
    assert threading.current_thread() not in threads


def test_a_save_supersedes_only_the_copies_whose_lines_it_holds():
    edits = {str(n): Edit.between("/a.md", b"", b"common\nline %d\n" % n) for n in range(100)}
    assert superseded_by("/a.md", b"common\n", edits) == []
    assert superseded_by("/a.md", b"common\nline 7\n", edits) == ["7"]


def test_a_refused_count_is_superseded_by_the_next_count_alone():
    edits = {
        "count": Edit.between("/a.md", b"5\n", b"6\n"),
        "list": Edit.between("/a.md", b"5\n", b"5\n6\n"),
    }
    assert superseded_by("/a.md", b"8\n", edits) == ["count"]
    assert superseded_by("/a.md", b"8\n9\n", edits) == []


@pytest.mark.parametrize("indent", [None, 2])
def test_a_refused_json_entry_is_superseded_by_a_save_that_holds_it(indent):
    def text(*entries):
        return json.dumps({"likes": entries}, indent=indent).encode()

    edits = {new: Edit.between("/a.json", text("tea"), text("tea", new)) for new in ("jazz", "go")}
    assert superseded_by("/a.json", text("tea", "jazz", "chess"), edits) == ["jazz"]


def test_a_json_entry_counts_only_under_its_own_keys():
    edits = {"x": Edit.between("/a.json", b'{"a":[],"b":[]}', b'{"a":["tea"],"b":[]}')}
    assert superseded_by("/a.json", b'{"a":[],"b":["tea"]}', edits) == []
    assert superseded_by("/a.json", b'{"b": ["go"], "a": ["tea"]}', edits) == ["x"]


def test_an_id_is_never_taken_as_a_path(tmp_path):
    (tmp_path / "recovery").mkdir()
    (tmp_path / "outside.json").write_text(FORMAT_1)
    with pytest.raises(ConfigError, match="no recovery copy"):
        RecoveryFolder(tmp_path).find("../outside")
