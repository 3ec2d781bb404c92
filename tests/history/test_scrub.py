"""`redact --containing-file`: the text, the search, and the command."""

import codecs
import json
from pathlib import Path

import pytest

from agent_memory_fuse.history.archive import LEGACY_LIMIT
from agent_memory_fuse.history.secret import MAX_SECRET_BYTES, Secret
from agent_memory_fuse.history.secret_search import search
from agent_memory_fuse.model.errors import ConfigError, StoreError
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.recovery.folder import RecoveryFolder
from tests.history.test_commands import converse
from tests.support import faults
from tests.support.copies import keep
from tests.support.mounts import both_dialects

KEY = "sk-9f2Xq"


@pytest.mark.parametrize(
    "saved",
    [
        b"one\ntwo",
        b"one\ntwo\n",
        b"one\r\ntwo\r\n",
        b"one\r\ntwo\r",  # as `$(cat file)` leaves it
        codecs.BOM_UTF8 + b"one\r\ntwo\r\n",
    ],
)
def test_the_text_is_the_same_however_it_was_saved(saved):
    secret = Secret.from_file(saved)
    assert secret.is_in(b"- one\ntwo.")
    assert secret.is_in(b"one\r\ntwo")
    assert not (secret.is_in(b"one two") or secret.is_in(b"one\nTwo"))
    assert "one" not in repr(secret)


@pytest.mark.parametrize("saved", ["a key\n\n", " a key", "\r\n\ta key \n", "a key\u00a0"])
def test_blanks_at_either_end_are_no_part_of_it(saved):
    assert Secret.from_file(saved.encode()).text == "a key"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "empty"),
        (codecs.BOM_UTF8 + b"\r\n", "empty"),
        (b" \n\n", "only blanks"),
        (b"caf\xe9", "UTF-8"),
        ("key".encode("utf-16"), "UTF-8"),
        ("key".encode("utf-16-le"), "UTF-8"),
        pytest.param(b"x" * (MAX_SECRET_BYTES + 1), "1 MiB", id="too long"),
    ],
)
def test_a_text_that_cannot_be_meant_is_refused(saved, cause):
    with pytest.raises(ConfigError, match=cause):
        Secret.from_file(saved)


async def find(world):
    findings = await search(world.archive, Secret(KEY))
    if world.service.dialect is Dialect.LEGACY:
        findings.not_searched.remove(LEGACY_LIMIT)
    return findings


async def test_it_finds_each_version_that_holds_the_text_and_no_other(world):
    await world.play(f"put a 0; put a x{KEY}y; mv a b; put b 1; put gone {KEY}; rm gone")
    await world.play(f"put {KEY} 2; mv {KEY} c; put clean 3; rm clean; put live {KEY}!", wait=False)
    findings, versions = await find(world), world.files.history()
    assert {seen.version.id for seen in findings.versions} == {
        versions[number].id for number in (1, 2, 4, 6, 10)
    }
    assert (findings.live_files, findings.not_searched) == (["/live.md"], [])
    for seen in findings.versions:
        await world.store.redact(seen.version)
    again = await find(world)
    assert (again.versions, again.live_files, again.not_searched) == ([], ["/live.md"], [])
    assert not any(KEY.encode() in (text or b"") for text in world.files.contents(None))
    assert not any(KEY in str(request.body) for request in world.service.log)


def wants_content(exchange):
    return exchange.action == "GetItemVersion" or exchange.body.get("view") == "full"


def give_content(world, content, hidden=None):
    """As that of every version, whether it is listed or asked for alone."""

    def change(versions):
        shown = (v for v in versions if not (hidden and v["versionId"] == hidden.id))
        return [version | {"content": content} for version in shown]

    world.distort(change)
    alone = faults.rewrite(lambda reply: reply | {"content": content})
    world.service.inject(alone, "GetItemVersion", times=None)


async def test_a_deletion_that_keeps_the_last_content_is_found(world):
    await world.play(f"put gone {KEY}; rm gone")
    created, deleted = world.files.history()
    world.files.redact(created)
    give_content(world, KEY)
    assert [seen.version.id for seen in (await find(world)).versions] == [deleted.id]


@pytest.mark.parametrize("traits", [frozenset()])
async def test_equal_contents_are_read_once(world):
    await world.play(";".join(f"put a {number % 2}" for number in range(20)))
    await find(world)
    assert world.service.count("GetItemVersion") == 2


@pytest.mark.parametrize(("dialect", "traits"), [(Dialect.CURRENT, frozenset())])
async def test_different_contents_are_read_20_at_a_time(world):
    for number in range(100):
        text = KEY if number == 7 else number
        await world.play(f"put a {text}; put b -{number}; put c +{number}; rm c", wait=False)
    world.service.log.clear()
    assert [seen.path for seen in (await find(world)).versions] == ["/a.md"]
    assert world.service.count() == 1 + 400 / 100 + 400 / 20


async def test_what_cannot_be_read_is_named_and_an_outage_is_no_answer(world):
    await world.play(f"put a {KEY}; put a 1; put b 0; put b 1")
    first, *_, hidden = world.files.history()
    give_content(world, "?", hidden)
    not_searched = "\n".join((await find(world)).not_searched)
    assert f"version {first.id} of /a.md" in not_searched
    assert "last change of /b.md" in not_searched
    world.service.heal()
    outage = faults.server_error(applied=False)
    world.service.choose(lambda it: outage if wants_content(it) else None)
    with pytest.raises(StoreError):
        await find(world)


@pytest.fixture
def leaked(tmp_path):
    (file := tmp_path / "leaked.txt").write_bytes(codecs.BOM_UTF8 + KEY.encode() + b"\r\n")
    return ["--containing-file", file]


def holders(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if KEY.encode() in file.read_bytes()]


@both_dialects
def test_through_a_mount(service, mounts, tmp_path, leaked, dialect):
    mount = mounts.start(service, "--log-level=debug", "--state-dir", tmp_path / "its own")
    mount.sh(f"echo {KEY} > gone.md; rm gone.md; echo {KEY} > a.md; echo 1 > {KEY}.md")
    recovery, log_start = RecoveryFolder(tmp_path / "its own"), len(mount.log)
    keep(recovery, "/b.md", KEY.encode())
    redact = ["redact", "--mountpoint", mount.path, *leaked]
    assert "nothing was erased" in mount.cli(*redact, "--dry-run", code=1).stdout
    assert "--yes" in mount.cli(*redact, code=4).stderr
    assert converse(mount, redact, b"n\n")[0] == 1
    assert recovery.copies()
    assert not any(version.redacted_at for version in service.files.history())

    code, shown = converse(mount, redact, b"y\n")
    assert code == 1
    assert "erased 4 thing(s)" in shown
    assert "the live file /a.md still" in shown
    assert "the live file /***.md still" in shown
    assert KEY not in shown + mount.log[log_start:]
    assert (mount.path / "a.md").read_text() == f"{KEY}\n"
    assert recovery.copies() == []

    mount.sh(f"rm {KEY}.md; echo clean > a.md")
    mount.cli(*redact, "--yes", code=int(dialect is Dialect.LEGACY))  # which hides deleted files
    assert [text for text in service.files.contents(None) if text] == [b"clean\n"]


def test_nothing_of_it_stays_in_a_local_store_or_the_state_folder(mounts, tmp_path, leaked):
    (folder := tmp_path / "synced").mkdir()
    (folder / "a.md").write_text(f"key: {KEY}\n")
    mounts.cli("sync", "--local", folder)
    mounts.cli("undo", "--local", "--yes", "--session", author(mounts))
    state = next(tmp_path.glob("state/*"))
    recovery = RecoveryFolder(state)
    only_base = keep(recovery, "/b.md", b"clean", base=KEY.encode())
    keep(recovery, f"/{KEY}.md", b"clean")
    damaged = keep(recovery, "/c.md", KEY.encode())
    (recovery.path / f"{damaged.id}.json").write_text("{")
    (recovery.path / "tmp_left.part").write_text(KEY)
    (state / "sync" / "0.db").write_text("no database" * 100)
    assert len(holders(tmp_path / "state")) == 5

    words = ["redact", "--local", "--containing-file=-", "--yes", "--json"]
    report = json.loads(mounts.cli(*words, input=KEY, code=1).stdout)
    assert sorted((e["kind"], e["path"] or "", e["status"]) for e in report["erasures"]) == [
        ("recovery_base", "/b.md", "done"),
        ("recovery_copy", "", "done"),
        ("recovery_copy", "", "done"),
        ("recovery_copy", "/***.md", "done"),
        ("sync_base", "/a.md", "done"),
        ("version", "/a.md", "done"),
    ]
    assert [Path(what.split(":")[0]).name for what in report["not_searched"]] == ["0.db"]
    assert holders(tmp_path / "state") == holders(tmp_path / "data") == []
    assert [(copy.id, copy.has_base) for copy in recovery.copies()] == [(only_base.id, False)]
    mounts.cli("sync", "--local", folder, "--allow-deletes")
    assert not (folder / "a.md").exists()


@both_dialects
def test_a_database_is_rewritten_once_for_all_versions(service, mounts, monkeypatch):
    for number in range(5):
        service.files.put("/a.md", f"{number}: {KEY}")
    service.files.put("/a.md", "clean")
    database, rewrites = service.service.database, []
    monkeypatch.setattr(service.service, "erases_any_scope", True)
    monkeypatch.setattr(
        database, "_scrub", lambda: rewrites.append(service.count("RedactItemVersion"))
    )
    mounts.cli("redact", *service.flags, "--containing-file=-", "--yes", input=KEY, code=None)
    assert rewrites == [5]


def author(mounts):
    return json.loads(mounts.cli("history", "--local", "/", "--json").stdout)[0]["author"]


def test_a_failure_says_what_is_left_and_the_next_run_does_it(service, mounts, leaked):
    for text in (f"{KEY} 1", f"{KEY} 2", f"{KEY} 3", "clean"):
        service.files.put("/a.md", text)
    service.inject(faults.refuse(403, "OTSAuthFailed"), "RedactItemVersion", skip=1, times=None)
    redact = ["redact", *service.flags, *leaked, "--yes"]
    result = mounts.cli(*redact, code=3)
    assert "erased only 1 of 3" in result.stderr
    assert "not tried" in result.stdout
    service.heal()
    assert "erased 2 thing(s)" in mounts.cli(*redact).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--containing-file", KEY], "name a file that holds the text"),
        (["--containing-file", "-", "notes"], "whole scope"),
        (["--containing-file", "-", "--version", "1"], "either"),
        (["--version", "1"], "either"),
        (["a.md", "--version", "1", "--dry-run"], "need --containing-file"),
    ],
)
def test_a_mistake_is_named_without_the_text(mounts, arguments, cause):
    stderr = mounts.cli("redact", "--local", *arguments, code=4).stderr
    assert cause in stderr
    assert KEY not in stderr


def test_it_says_when_the_mount_holds_files_that_it_may_store_later(mount):
    def not_searched(code):
        words = ["redact", "--mountpoint", mount.path, "--containing-file=-", "--json"]
        return json.loads(mount.cli(*words, input=KEY, code=code).stdout)["not_searched"]

    (mount.path / ".a.md.swp").write_text(KEY)
    [note] = not_searched(1)
    assert "may store later" in note
    (mount.path / ".a.md.swp").unlink()
    assert not_searched(0) == []


def test_a_synced_folder_does_not_send_it_again(mounts, tmp_path):
    folder, state, key = tmp_path / "notes", tmp_path / "state", "sk-4f9a1c"
    local = ["--local", "--database", tmp_path / "memory.db", "--state-dir", state]
    folder.mkdir()
    for text in (f"the key is {key}\n", "clean\n"):
        (folder / "a.md").write_text(text)
        mounts.cli("sync", *local, folder)
    (tmp_path / "leaked").write_text(key)
    mounts.cli("redact", *local, "--containing-file", tmp_path / "leaked", "--yes")
    for name in ("a.md", "new.md"):
        (folder / name).write_text(f"deploy with {key}!\n")
    (folder / f"{key}.md").touch()
    for flags in (["--dry-run"], []):
        result = mounts.cli("sync", *local, *flags, folder, code=1)
        assert result.stderr.count("a text that `redact` has erased") == 3
    assert key.encode() not in (tmp_path / "memory.db").read_bytes()
