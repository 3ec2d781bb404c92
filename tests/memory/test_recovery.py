import stat
from datetime import UTC, datetime

import pytest

from agent_memory_fuse.memory.recovery import RecoveryFolder
from agent_memory_fuse.model.errors import ConfigError
from tests.support.copies import unsaved

FORMAT_1 = (
    '{"format":1,"id":"0123456789ab","store":"s","scope":"a#b#c#d","path":"/a.md",'
    '"time":"2026-01-02T03:04:05Z","cause":"why","size":4,"sha256":"ab","base_sha256":null,'
    '"append":true,"may_be_stored":false}'
)


def test_a_copy_is_a_private_plain_file_kept_once(tmp_path):
    folder = RecoveryFolder(tmp_path)
    for cause in ("first", "second"):
        copy = folder.keep("store", "scope", *unsaved("/a.md", b"\xffbytes", cause, None))
    assert folder.copies() == [copy]
    assert folder.data_path(copy).read_bytes() == b"\xffbytes"
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.path.iterdir()} == {0o600}
    folder.drop(folder.find(f" {copy.id.upper()}\r\n").id)
    assert list(folder.path.iterdir()) == []


def test_format_1_is_read(tmp_path):
    folder = RecoveryFolder(tmp_path)
    folder.path.mkdir()
    (folder.path / "0123456789ab.json").write_text(FORMAT_1)
    (folder.path / "0123456789ab.data").write_text("text")
    [copy] = folder.copies()
    assert (copy.path, copy.append) == ("/a.md", True)
    assert copy.time == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert folder.data_path(copy).read_text() == "text"


def test_at_the_limit_a_new_copy_is_refused_and_old_ones_stay(tmp_path):
    folder = RecoveryFolder(tmp_path, size_limit=10_000)
    first = folder.keep("store", "scope", *unsaved("/a.md", b"a" * 4000, "cause", None))
    with pytest.raises(OSError, match="limit"):
        folder.keep("store", "scope", *unsaved("/b.md", b"b" * 4000, "cause", None))
    assert folder.copies() == [first]


def test_an_id_is_never_taken_as_a_path(tmp_path):
    (tmp_path / "recovery").mkdir()
    (tmp_path / "outside.json").write_text(FORMAT_1)
    with pytest.raises(ConfigError, match="no recovery copy"):
        RecoveryFolder(tmp_path).find("../outside")
