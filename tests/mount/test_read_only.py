"""A read-only mount can be read, and refuses every change with EROFS."""

import errno
import os
import stat

import pytest

from tests.support.place import fails_with

CHANGES = [
    *("echo x > $F", "echo x >> $F", "echo x > new.md", "echo x > .side.tmp", "sed -i s/a/b/ $F"),
    *("truncate -s 0 $F", "touch $F", "chmod 600 $F", "rm -f $F", "mv $F moved.md"),
    *("mkdir new", "mv ${F%/*} moved", "ln -s $F link.md", "ln $F link.md", "mkfifo pipe"),
]


@pytest.mark.parametrize("why", ["by flag", "generated files"])
def test_every_change_is_refused_and_nothing_is_sent(service, mounts, why):
    if why == "by flag":
        service.files.put("/notes/a.md", "likes tea\n")
        mount = mounts.start(service, "--read-only")
    else:
        service.create_store("chats", "messages", ["file"])
        service.files_in(store="chats").put("/notes/a.md", "likes tea\n")
        mount = mounts.start(service, "--store", "chats")
    file = mount.path / "notes/a.md"

    assert "readOnly=true" in mount.log
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o444, 0o555]
    assert not os.access(file, os.W_OK)
    for change in CHANGES:
        result = mount.sh(f"F=notes/a.md; {change}", code=None)
        assert result.returncode != 0 and os.strerror(errno.EROFS) in result.stderr, result
    with fails_with(errno.EROFS):
        os.truncate(file, 0)
    assert file.read_text() == "likes tea\n"
    assert service.count("AddItem", "UpdateItem", "DeleteItem") == 0
