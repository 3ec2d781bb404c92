"""`scope delete`."""

import json
import shutil

import pytest

from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.recovery.folder import RecoveryFolder
from tests.support import faults
from tests.support.copies import keep
from tests.support.mounts import both_dialects
from tests.support.service import loopback_service
from tests.support.traits import ALL_IN_REAL_TIME

RANGE, ONE, TWO, NEIGHBOUR = "app#ada#*#*", "app#ada#a#1", "app#ada#b#2", "app#adam#a#1"


def fill(service):
    for name in ONE, TWO, NEIGHBOUR:
        files = service.files_in(Scope.parse(name))
        files.put_all({"/a.md": "old", "/b.json.amf.md": "{}", "/gone.md": "gone"})
        files.put("/a.md", "new")
        files.delete("/gone.md")


def paths_left(service, name):
    files = service.files_in(Scope.parse(name))
    return {*files.all(), *(version.path for version in files.history() if version.path)}


ALL_PATHS = {"/a.md", "/b.json.amf.md", "/gone.md"}


@pytest.fixture
def delete(service, mounts):
    fill(service)
    return lambda *words, **how: mounts.cli("scope", "delete", *words, *service.flags, **how)


def test_it_plans_asks_and_waits_for_a_ranged_delete(service, delete):
    plan = json.loads(delete(RANGE, "--dry-run", "--json").stdout)
    assert plan["scopes"] == [{"scope": ONE, "files": 2}, {"scope": TWO, "files": 2}]
    assert "--yes" in delete(RANGE, code=4).stderr
    assert "read-only" in delete(RANGE, "-y", env={"AGENT_MEMORY_READ_ONLY": "1"}, code=4).stderr
    assert service.count("DeleteItem") == 0
    begun = []

    async def begin(exchange):
        begun.append(exchange)
        service.inject(end, "ListItems", skip=1)
        return exchange.signed(b'{"type": "memoryfile", "taskId": "t", "status": "pending"}')

    async def end(exchange):
        begun[0].apply()
        return exchange.apply()

    service.inject(begin, "DeleteItem")
    delete(RANGE, "--yes")
    assert [paths_left(service, name) for name in (ONE, TWO, NEIGHBOUR)] == [
        set(),
        set(),
        ALL_PATHS,
    ]
    assert service.count("DeleteItem", "RedactItemVersion") == 1


def test_with_no_ranged_delete_a_run_that_was_cut_short_is_finished(service, delete):
    def refuse_ranges(exchange):
        return faults.refuse(404, "NoSuchAction") if "deleteVersions" in exchange.body else None

    service.choose(refuse_ranges)
    service.inject(faults.refuse(403, "OTSAuthFailed"), "RedactItemVersion", skip=2)
    assert f"not erased: {ONE}: files or history" in delete(RANGE, "--yes", code=1).stdout
    delete(RANGE, "--yes")
    assert [paths_left(service, name) for name in (ONE, TWO, NEIGHBOUR)] == [
        set(),
        set(),
        ALL_PATHS,
    ]


def test_one_scope_goes_alone_whatever_the_service_is_like(mounts):
    with loopback_service(traits=ALL_IN_REAL_TIME) as service:
        fill(service)
        mounts.cli("scope", "delete", ONE, "--yes", *service.flags)
        assert [paths_left(service, name) for name in (ONE, TWO)] == [set(), ALL_PATHS]


@pytest.mark.parametrize("dialect", [Dialect.LEGACY])
def test_legacy_names_what_it_cannot_reach(service, delete):
    left = json.loads(delete(RANGE, "--yes", "--json", code=1).stdout)["left"]
    assert [paths_left(service, name) for name in (ONE, NEIGHBOUR)] == [{"/gone.md"}, ALL_PATHS]
    assert f"{ONE}: its name, which the service still lists" in left
    assert any(what.startswith(f"{TWO}: the history of any file deleted") for what in left)


def test_a_mount_shows_it_at_once_unless_it_is_read_only(service, mounts):
    fill(service)
    reader = mounts.start(service, "--scope", ONE, "--read-only")
    reader.cli("scope", "delete", RANGE, "--yes", "--mountpoint", reader.path, code=4)
    mount = mounts.start(service, "--scope", ONE, "--directory-ttl=1h")
    assert mount.sh("cat a.md").stdout == "new"
    mount.cli("scope", "delete", RANGE, "--yes", "--mountpoint", mount.path)
    assert mount.sh("ls").stdout == ""


@pytest.mark.parametrize("text", ["app#*#*#*", "app#ada#*#1", "app#ad*#*#*", "app#ada"])
def test_a_range_stays_within_a_tenant(service, delete, text):
    delete(text, "--yes", code=4)
    assert service.log == []


@both_dialects
@pytest.mark.parametrize("text", ["app#lovelace#*#*", "app#lovelace#a#1"])
def test_no_byte_stays_on_this_machine(mounts, tmp_path, dialect, text):
    database, state = tmp_path / "memory.db", tmp_path / "state"
    local = ["--local", "--database", database, "--protocol", dialect, "--state-dir", state]
    for tenant, content in ("lovelace", "private-text"), ("other", "stays"):
        (folder := tmp_path / f"notes-{content[0]}").mkdir()
        (folder / f"{content}.md").write_text(content * 1000)
        mounts.cli("sync", *local, "--scope", f"app#{tenant}#a#1", folder)
        origin = Origin(str(database), "agent_files", f"app#{tenant}#a#1")
        keep(RecoveryFolder(state), "/a.md", content.encode(), origin=origin)
    elsewhere = Origin("another service", "agent_files", "app#lovelace#a#1")
    kept = keep(RecoveryFolder(state), "/a.md", b"stays", origin=elsewhere)
    holder = mounts.start(None, *local)  # so that the write-ahead log outlasts the command
    for _ in range(2):
        result = mounts.cli("scope", "delete", text, *local, "--yes", code=1)
        assert f"the files in the synced folder {tmp_path}/notes-p" in result.stdout
        assert f"{kept.id} of /a.md, which was made for another service" in result.stdout
    shutil.rmtree(tmp_path / "notes-p")
    assert len(RecoveryFolder(state).copies()) == 2
    RecoveryFolder(state).drop(kept.id)
    stored = b"".join(f.read_bytes() for f in [*tmp_path.glob("memory.db*"), *state.glob("*/*")])
    assert [word in stored for word in (b"lovelace", b"private-text", b"stays")] == [0, 0, 1]
    assert (len(list(state.glob("sync/*.db"))), holder.stop()) == (1, 0)
    assert "found nothing" in mounts.cli("scope", "delete", text, *local).stdout
    assert list(state.glob("sync/*.folder")) == []


@pytest.mark.parametrize(
    ("output", "text", "through_a_mount"),
    [("file", RANGE, False), ("file", ONE, True), ("structured", ONE, False)],
)
def test_conversations_leave_the_local_database(mounts, tmp_path, output, text, through_a_mount):
    local = ["--local", "--database", database := tmp_path / "memory.db"]
    mounts.cli("store", "create", "chat", "--input", "messages", "--output", output, *local)
    local += ["--store", "chat"]
    for name, said in (ONE, "private-text"), (NEIGHBOUR, "stays"):
        mounts.cli("remember", "--text", said, "--metadata", f"k={said}", "--scope", name, *local)
    if through_a_mount:
        mount = mounts.start(None, *local, "--scope", ONE)
        assert "private-text" in mount.sh("cat transcripts/*").stdout
        local = ["--mountpoint", mount.path]
    report = json.loads(mounts.cli("scope", "delete", text, "--yes", "--json", *local).stdout)
    assert report["scopes"] == [{"scope": ONE, "files": int(output == "file")}]
    stored = b"".join(file.read_bytes() for file in tmp_path.glob(f"{database.name}*"))
    assert (b"private-text" in stored, b"stays" in stored) == (False, True)


@pytest.mark.parametrize("output", ["file", "structured"])
def test_the_clouds_conversations_are_not_said_to_be_erased(service, mounts, output):
    service.create_store("chat", "messages", [output])
    mounts.cli("scope", "delete", ONE, "--yes", *service.flags, "--store", "chat", code=4)
    assert service.count("DeleteItem") == 0


def test_an_empty_synced_folder_loses_its_marker_and_another_service_keeps_its_state(
    service, mounts, tmp_path
):
    mounts.cli("sync", *service.flags, "--scope", ONE, tmp_path / "ours")
    mounts.cli("sync", "--local", "--scope", ONE, tmp_path / "theirs")
    result = mounts.cli("scope", "delete", ONE, "--yes", *service.flags, code=1)
    assert f"not erased: {ONE}: the sync state of {tmp_path}/theirs, which" in result.stdout
    assert [marker.parent.name for marker in tmp_path.glob("*/.amf-sync")] == ["theirs"]
    assert len(list(tmp_path.glob("state/*/sync/*.db"))) == 1
    mounts.cli("scope", "delete", ONE, "--yes", "--local")
    assert list(tmp_path.glob("state/*/sync/*")) == []


@pytest.mark.parametrize("typed", ["zoe\u0308", "Zo\xeb"])
def test_a_scope_that_is_only_spelt_otherwise_is_named_and_kept(service, delete, typed):
    service.files_in(Scope.parse(name := "app#zo\xeb#a#1")).put("/a.md", "text")
    assert f"not erased: {name}: it is spelt" in delete(f"app#{typed}#*#*", "-y", code=1).stdout
    assert paths_left(service, name) == {"/a.md"}
