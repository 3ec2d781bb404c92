"""The gate's rules bind the real commands alike, with a mount and without."""

import json
import os

import pytest

from agent_memory_fuse.model.scope import Scope
from tests.support import copies
from tests.support.mounts import Mounts
from tests.support.service import loopback_service

WRITES = ("AddItem", "UpdateItem", "DeleteItem", "RedactItemVersion")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with loopback_service() as service, Mounts(tmp_path_factory.mktemp("gate")) as mounts:
        yield service, mounts.start(service, "--content-ttl=0", "--negative-ttl=0")


@pytest.fixture(params=["through a mount", "directly"])
def way(request, shared):
    service, mount = shared
    service.files.wipe()
    os.listdir(mount.path)
    yield Way(service, mount, is_direct=request.param == "directly")
    for copy in mount.recovery.copies():
        mount.recovery.drop(copy.id)


class Way:
    def __init__(self, service, mount, is_direct):
        self.service, self.files, self.mount = service, service.files, mount
        self.scope = service.flags if is_direct else ["--mountpoint", mount.path]
        self._is_direct = is_direct

    def place(self, name):
        return [*self.scope, name] if self._is_direct else [self.mount.path / name]

    def keep(self, path):
        where = {"store": self.service.store, "scope": str(Scope())}
        return copies.keep_in_format_1(self.mount.recovery, path, b"kept", **where).id


def synced(mounts, service, folder, files, *flags, **how):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return mounts.cli("sync", *service.flags, *flags, folder, **how)


@pytest.mark.parametrize("by", ["the variable", "the settings"])
def test_a_read_only_command_changes_nothing(way, by, tmp_path, monkeypatch):
    way.files.put("/a.md", "one")
    way.files.put("/a.md", "two", "agent")
    first = way.files.history()[0].id
    (tmp_path / "config.toml").write_text("read-only = true\n")
    (tmp_path / "secret").write_text("one")
    if by == "the variable":
        monkeypatch.setitem(way.mount.env, "AGENT_MEMORY_READ_ONLY", "true")
    else:
        monkeypatch.setitem(way.mount.env, "AGENT_MEMORY_CONFIG", str(tmp_path / "config.toml"))
    way.service.log.clear()
    for command in (
        ["recover", "apply", way.keep("/a.md"), "--force", *way.scope],
        ["restore", "--version", first, *way.place("a.md")],
        ["undo", "--session", "agent", "--yes", *way.scope],
        ["redact", "--version", first, "--yes", *way.place("a.md")],
        ["redact", "--containing-file", tmp_path / "secret", "--yes", *way.scope],
    ):
        assert "read-only" in way.mount.cli(*command, code=4).stderr
    way.mount.cli("undo", "--session", "agent", "--dry-run", *way.scope)
    assert way.service.count(*WRITES) == 0


@pytest.mark.parametrize(
    ("path", "meanwhile", "cause"),
    [
        ("/a.md", "/a.md/x.md", "is a folder"),
        ("/b.md/x.md", "/b.md", "is a file"),
        ("/.amf/errors.md", "/.amf/notes.md", "generates"),
    ],
)
def test_no_command_hides_a_file_or_covers_a_report(way, path, meanwhile, cause):
    way.files.put(path, "renamed")
    way.files.rename(path, "/new.md", "renamer")
    way.files.put(path, "deleted")
    deleted = way.files.history()[-1].id
    way.files.delete(path, "deleter")
    way.files.put(meanwhile, "theirs")
    before = way.files.all()
    for command in (
        ["recover", "apply", way.keep(path), "--force", *way.scope],
        ["restore", "--version", deleted, *way.place(path[1:])],
        ["undo", "--session", "deleter", "--yes", *way.scope],
    ):
        result = way.mount.cli(*command, code=None)
        assert cause in result.stdout + result.stderr
    assert way.files.all() == before


def test_undo_leaves_a_rename_alone_whose_old_name_is_a_folder(way):
    way.files.put("/a.md", "text")
    way.files.rename("/a.md", "/b.md", "agent")
    way.files.put("/a.md/x.md", "theirs")
    result = way.mount.cli("undo", "--session", "agent", "--yes", "--json", *way.scope, code=None)
    left_alone = [{"path": "/b.md", "reason": "/a.md is a folder"}]
    assert json.loads(result.stdout) == {"changes": [], "left_alone": left_alone}
    assert way.files.all() == {"/b.md": b"text", "/a.md/x.md": b"theirs"}


def test_undo_first_clears_what_the_session_itself_put_in_the_way(way):
    before = {"/a.md": b"1", "/z.md": b"2", "/own.md": b"3"}
    way.files.put_all(before)
    for source, target in (
        ("/a.md", "/0.md"),
        ("/z.md", "/a.md/z.md"),
        ("/own.md", "/own.md/a.md"),
    ):
        way.files.rename(source, target, "agent")
    way.mount.cli("undo", "--session", "agent", "--yes", *way.scope)
    assert way.files.all() == before
    if "--mountpoint" in way.scope:
        assert way.mount.sh("cat a.md own.md").stdout == "13"


def test_a_read_only_sync_only_pulls(shared, mounts, tmp_path):
    service, folder = shared[0], tmp_path / "folder"
    service.files.wipe()
    synced(mounts, service, folder, {"a.md": "a", "b.md": "b"}, env=service.env)
    (folder / "a.md").unlink()
    service.files.put("/theirs.md", "theirs")
    variables = service.env | {"AGENT_MEMORY_READ_ONLY": "true"}
    synced(mounts, service, folder, {"b.md": "edited", "new.md": "new"}, env=variables)
    assert service.files.all() == {"/a.md": b"a", "/b.md": b"b", "/theirs.md": b"theirs"}
    assert (folder / "theirs.md").read_text() == "theirs"


def test_a_sync_covers_no_report(shared, mounts, tmp_path):
    service, files = shared[0], {".amf/errors.md": "all is well", "a.md": "a"}
    service.files.wipe()
    result = synced(mounts, service, tmp_path / "folder", files, env=service.env, code=1)
    assert ".amf/errors.md is not synced: a mount generates" in result.stderr
    assert service.files.all() == {"/a.md": b"a"}


def test_a_sync_knows_its_instance_in_any_letter_case(shared, mounts, tmp_path):
    service, folder = shared[0], tmp_path / "folder"
    service.files.wipe()
    synced(mounts, service, folder, {"a.md": "a"}, env=service.env)
    marker = folder / ".amf-sync"
    instance = service.instance.encode()
    marker.write_bytes(marker.read_bytes().replace(instance, instance.upper()))
    result = synced(mounts, service, folder, {"a.md": "b"}, "--json", env=service.env)
    assert not json.loads(result.stdout)["first_sync"]
    assert service.files.all() == {"/a.md": b"b"}
