import os

import pytest

from agent_memory_fuse.control import mount_table
from agent_memory_fuse.model.errors import ConfigError

OURS = b"fuse.agent-memory-fuse agent-memory-fuse:1 rw,user_id=1000,group_id=5"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder in which the table shows `my memory`, and its `/notes` bound at `bound`."""
    table = b"\n".join(
        [
            b"1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw",
            b"2 1 0:1 / HOME/my\\040memory rw - tmpfs  rw",
            b"3 2 0:2 / HOME/my\\040memory rw shared:2 master:1 - " + OURS,
            b"4 1 0:2 /notes HOME/bound rw - " + OURS,
            b"5 1 0:2 / HOME/covered rw - " + OURS,
            b"6 5 0:3 / HOME/covered rw - tmpfs tmpfs rw",
            b"7 1 0:4 / /odd\r\xff rw - tmpfs tmpfs rw\n",
        ]
    ).replace(b"HOME", os.fsencode(tmp_path))
    monkeypatch.setattr(mount_table, "_read", lambda: mount_table.parse(table))
    monkeypatch.chdir(tmp_path)
    os.symlink("my memory", "relative")
    os.symlink(tmp_path / "relative/notes", "absolute")
    os.symlink("loop", "loop")
    return tmp_path


@pytest.mark.parametrize("path", ["my memory", "./my memory/", "relative", "absolute/.."])
def test_a_mountpoint_is_found_however_it_is_written(home, path):
    mount = mount_table.require_mount_at(path)
    assert (mount.mountpoint, mount.source, mount.owner) == (
        f"{home}/my memory",
        "agent-memory-fuse:1",
        1000,
    )


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("my memory", "/"),
        ("relative/gone/../a.md", "/a.md"),
        ("absolute/e\u0301.md", "/notes/é.md"),
        ("bound", "/notes"),
        ("bound/a.md", "/notes/a.md"),
    ],
)
def test_a_path_inside_is_located(home, path, shown):
    assert mount_table.locate(path)[1] == shown


@pytest.mark.parametrize("path", ["", "/", "my memory2", "covered/a", "loop", "bound/\udcff"])
def test_other_paths_are_refused(home, path):
    with pytest.raises(ConfigError):
        mount_table.locate(path)
