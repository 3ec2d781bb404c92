"""The history commands, through real mounts in both dialects."""

import json
import os
import pty
import subprocess
from datetime import UTC, datetime

import pytest

from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.copies import keep
from tests.support.mounts import PROGRAM, wait_until


@pytest.fixture
def service(shared):
    yield shared[0]
    shared[0].heal()


@pytest.fixture
def mount(shared):
    return shared[1]


@pytest.fixture
def here(mount, request):
    folder = mount.path / request.node.originalname
    folder.mkdir()
    return folder


def now():
    return datetime.now(UTC).isoformat()


def write(path, *contents):
    for content in contents:
        path.write_bytes(content.encode())


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def versions(mount, *arguments):
    return json.loads(mount.cli("history", *arguments, "--json").stdout)


def converse(mount, arguments, answer, meanwhile=lambda: None):
    """Run on a terminal, and answer the question. Returns the exit code and all that showed."""
    terminal, child = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), child)
    process = subprocess.Popen([PROGRAM, *map(str, arguments)], env=mount.env, **streams)
    os.set_blocking(terminal, False)
    with open(terminal, "r+b", buffering=0) as screen, open(child):
        shown = bytearray()
        try:
            wait_until(lambda: shown.extend(screen.read() or b"") or b"[y/N]" in shown)
            meanwhile()
            screen.write(answer)
            wait_until(lambda: shown.extend(screen.read() or b"") or process.poll() is not None)
            return process.returncode, (shown + (screen.read() or b"")).decode()
        finally:
            process.kill()
            process.wait()


def test_history_show_and_diff(mount, here):
    old, new = here / "old.json", here / "new.json"
    write(old, "one\r\ntwo\n")
    old.rename(new)
    write(new, "one\r\n2")
    listed = versions(mount, new)
    assert [(v["operation"], v["size"], v["author"], v["path"]) for v in listed] == [
        ("modified", 6, "mine", f"/{here.name}/new.json"),
        ("renamed", 9, "mine", f"/{here.name}/new.json"),
        ("created", 9, "mine", f"/{here.name}/old.json"),
    ]
    assert mount.cli("show", new, "--version", listed[2]["version"]).stdout == "one\r\ntwo\n"
    assert mount.cli("diff", new).stdout == (
        f"--- a/{here.name}/new.json\t{listed[1]['version']}\n+++ b/{here.name}/new.json\tnow\n"
        "@@ -1,2 +1,2 @@\n one\r\n-two\n+2\n\\ No newline at end of file\n"
    )
    newest_time = mount.cli("history", new, "--limit", "1").stdout.splitlines()[1].split()[1]
    assert mount.cli("show", new, "--at", newest_time).stdout == "one\r\n2"


def test_the_activity_log_is_aligned_and_harmless(service, mount, here):
    service.files.put(f"/{here.name}/\x1b[2J\n.md", "x", session="\x1b]0;title\x07")
    write(here / "a.md", "a")
    result = mount.cli("history", here, "--since", "1h")
    header, *rows = result.stdout.splitlines()
    assert [row[header.index("PATH") :] for row in rows] == [
        f"/{here.name}/a.md",
        f"/{here.name}/\\x1b[2J\\n.md",
    ]
    assert "\x1b" not in result.stdout
    assert ("legacy dialect" in result.stderr) == (service.dialect is Dialect.LEGACY)
    [mine] = versions(mount, mount.path, "--session", "mine", "--limit", "1")
    assert mine["path"] == f"/{here.name}/a.md"


def test_restore_adds_a_version_that_shows_at_once(service, mount, here):
    write(file := here / "a.md", "good")
    then = now()
    write(file, "damaged!")
    assert file.read_text() == "damaged!"
    mount.cli("restore", file, "--at", then)
    assert (file.stat().st_size, file.read_text()) == (4, "good")
    assert service.files.contents(f"/{here.name}/a.md") == [b"good", b"damaged!", b"good"]


def test_restore_brings_back_a_deleted_file_and_its_folder(mount, here):
    file = here / "deep" / "state.json"
    mount.sh(f"cd {here.name}; mkdir deep; echo kept > deep/state.json; rm -r deep")
    assert not file.exists()
    deletion, creation = versions(mount, file)
    assert deletion["operation"] == "deleted"
    mount.cli("restore", file, "--version", creation["version"])
    assert tree(here) == {"deep/state.json": "kept\n"}


def test_a_folder_restore_asks_first(mount, here):
    mount.sh(f"cd {here.name}; echo A > a.md; echo B > b.md; echo C > c.md")
    before, then = tree(here), now()
    mount.sh(f"cd {here.name}; mv a.md t.md; mv b.md a.md; mv t.md b.md; rm c.md; echo N > n.md")
    after, arguments = tree(here), ["restore", here, "--at", then]
    plan = json.loads(mount.cli(*arguments, "--dry-run", "--json").stdout)
    assert [change["action"] for change in plan["changes"]] == ["delete", *["rename"] * 3, "create"]
    assert "--yes" in mount.cli(*arguments, code=4).stderr
    assert converse(mount, arguments, b"n\n")[0] == 1
    assert tree(here) == after
    assert "made 5 change(s)" in mount.cli(*arguments, "--yes").stdout
    assert tree(here) == before


def test_a_restore_that_leaves_a_file_says_so_and_fails(service, mount, here):
    mount.sh(f"cd {here.name}; echo A > a.md; echo B > b.md")
    then = now()
    mount.sh(f"cd {here.name}; echo 1 > a.md; echo 2 > b.md")
    service.files.redact(service.files.history(f"/{here.name}/a.md")[0])
    for how in "--dry-run", "--yes":
        result = mount.cli("restore", here, "--at", then, how, code=1)
        assert "1 file(s) are not restored" in result.stderr
    assert tree(here) == {"a.md": "1\n", "b.md": "B\n"}


def test_with_no_path_and_no_flag_the_mount_of_the_working_folder_serves(mount, here):
    write(here / "a.md", "rooibos")
    assert f"/{here.name}/a.md:1" in mount.sh(f"{PROGRAM} search rooibos").stdout
    assert "give --mountpoint" in mount.sh(f"cd /; {PROGRAM} search rooibos", code=4).stderr


@pytest.mark.parametrize(
    "words",
    [
        "{} undo --session s --scope 'a#b#c#d'",
        "{} scope delete 'a#b#*#*' --store other",
        "echo secret | {} redact --containing-file - --database other.db",
        "{} undo --session s --endpoint ''",
        "{} undo --session s --config /dev/null",
        "AGENT_MEMORY_SCOPE='a#b#c#d' {} undo --session s",
    ],
)
def test_the_working_folder_never_stands_in_for_half_a_connection(mount, words):
    result = mount.sh(words.format(PROGRAM) + " --dry-run", code=4)
    assert "give --mountpoint, --endpoint or --local" in result.stderr


def test_undo_reverts_what_tools_did_in_another_mount(service, mount, mounts, here):
    mount.sh(f"cd {here.name}; for n in a b c d e; do echo $n > $n.md; done")
    before = tree(here)
    mounts.start(service, "--session", "rogue").sh(
        f"cd {here.name}; sed -i s/a/1/ a.md; mv b.md c.md; rm d.md; echo 2 > d.md\n"
        "echo 3 > new.txt; mkdir sub; mv new.txt sub; echo 4 >> e.md"
    )
    service.files.put(f"/{here.name}/e.md", "theirs")
    result = mount.cli("undo", "--mountpoint", mount.path, "--session", "rogue", "--yes", code=1)
    assert "e.md  " in result.stdout
    assert "other-writer has changed it since" in result.stdout
    stored = {path: text for path, text in service.files.all().items() if here.name in path}
    wanted = before | {"e.md": "theirs"}
    assert stored == {f"/{here.name}/{name}": text.encode() for name, text in wanted.items()}
    assert {name: (here / name).read_text() for name in ("a.md", "b.md", "c.md", "d.md")} == {
        name: text for name, text in before.items() if name != "e.md"
    }


def test_only_the_confirmed_plan_is_applied(service, mount, here):
    a, b, late = (f"/{here.name}/{name}.md" for name in ("a", "b", "late"))
    service.files.put_all({a: "1", b: "1"}, session="confirmed")

    def meanwhile():
        service.files.put(a, "theirs")
        service.files.put(late, "1", session="confirmed")

    arguments = ["undo", "--mountpoint", mount.path, "--session", "confirmed"]
    code, shown = converse(mount, arguments, b"y\n", meanwhile)
    assert [service.files.get(path) for path in (a, b, late)] == [b"theirs", None, b"1"]
    assert (code, "made only 1 of 2" in shown, "changing files 1/2" in shown) == (4, True, True)


def test_a_failure_part_way_says_what_was_done(service, mount, here):
    service.files.put_all({f"/{here.name}/{name}.md": "1" for name in range(10, 30)}, session="cut")
    service.inject(faults.refuse(403, "OTSAuthFailed"), "DeleteItem", path=f"/{here.name}/11.md")
    arguments = ["undo", "--mountpoint", mount.path, "--session", "cut", "--yes", "--json"]
    changes = json.loads(mount.cli(*arguments, code=3).stdout)["changes"]
    statuses = [change["status"] for change in changes]
    assert (statuses[:2], statuses[-1]) == (["done", "failed"], "not_tried")
    assert [status == "done" for status in statuses] == [
        service.files.get(change["path"]) is None for change in changes
    ]


def test_redact(service, mount, here):
    write(file := here / "a.md", "the password", "the password, and more")
    path = f"/{here.name}/a.md"
    copy = keep(mount.recovery, path, b"the password")
    version = ["--version", service.files.history(path)[0].id]
    refusal = mount.cli("redact", file, *version, code=4).stderr
    assert f"live file {path} still holds" in refusal
    assert f"recovery copy {copy.id}" in refusal
    assert service.files.contents(path)[0] == b"the password"
    assert converse(mount, ["redact", file, *version], b"y\n")[0] == 0
    assert service.files.contents(path) == [None, b"the password, and more"]
    for command in ("show", "restore"):
        assert "is redacted" in mount.cli(command, file, *version, code=4).stderr
    assert file.read_text() == "the password, and more"


def test_a_read_only_mount_only_looks(service, mounts, here):
    path = f"/{here.name}/a.md"
    for content in "12":
        service.files.put(path, content, session="looked-at")
    reader = mounts.start(service, "--read-only")
    file, at = reader.path / path[1:], ["--mountpoint", reader.path]
    version = ["--version", service.files.history(path)[0].id]
    service.log.clear()
    for arguments in [
        ["restore", file, *version],
        ["redact", file, *version, "--yes"],
        ["undo", *at, "--session", "looked-at", "--yes"],
        ["remember", *at, "--text", "hello"],
        ["store", "create", "another", *at],
    ]:
        assert "read-only" in reader.cli(*arguments, code=4).stderr
    assert service.log == []
    assert "delete" in reader.cli("undo", *at, "--session", "looked-at", "--dry-run").stdout


def test_mount_at(service, mounts, here):
    many = {f"many/{number}.md": str(number) for number in range(30)}
    files = many | {"a.md": "then", "empty.md": ""}
    service.files.put_all({f"/{here.name}/{name}": text for name, text in files.items()})
    write(here / "state.json", "{}")
    service.files.put(gone := f"/{here.name}/gone.md", "deleted since")
    then = now()
    service.files.put_all({f"/{here.name}/a.md": "now", f"/{here.name}/new.md": "now"})
    service.files.rename(f"/{here.name}/many/0.md", f"/{here.name}/moved.md")
    service.files.delete(gone)
    past = mounts.start(service, "--at", then)
    if service.dialect is Dialect.LEGACY:
        assert "deleted files are missing" in past.log
    else:
        files["gone.md"] = "deleted since"
    assert tree(past.path / here.name) == files | {"state.json": "{}"}
    assert "Read-only file system" in past.sh("echo x > x.md", code=1).stderr
    assert "-then\n" in past.cli("diff", past.path / here.name / "a.md").stdout


@pytest.mark.parametrize("shared", [Dialect.CURRENT], indirect=True)
def test_mistakes_are_named(mount, here):
    write(file := here / "a.md", "a")
    for arguments, cause in [
        (["history", "/"], "not inside"),
        (["show", file], "give --version ID or --at"),
        (["show", file, "--version", "v", "--at", "1h"], "not both"),
        (["show", file, "--version", "v"], "has no version v"),
        (["diff", here], "is a folder"),
        (["restore", here, "--version", "v"], "restore it with --at"),
    ]:
        assert cause in mount.cli(*arguments, code=4).stderr
