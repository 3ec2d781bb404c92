"""`sync` and `run --sync` as a user runs them."""

import json
import os
import pty
import signal
import subprocess
import sys
import unicodedata
from contextlib import closing

import pytest

from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.mounts import PROGRAM, Mount, both_dialects, environment, run, wait_until
from tests.sync.places import files_in, write_files

NOTES = {
    "windows.md": b"\xef\xbb\xbf# Title\r\n\r\nline\r\n",
    "no end of line.md": b"old mac\rtext \t",
    "empty.md": b"",
    "nul.txt": b"a\0b\n",
    "Makefile": b"all:\n",
    "UPPER.MD": b"upper\n",
    ".hidden/errors.md": b"{}",
    "-rf *?[x] 'q' \"q\" \\ %20 #.md": b"odd\n",
    " leading and trailing .md ": b"blanks\n",
    "new\nline \x1b[31m.md": b"control\n",
    "\u65e5\u8a18/\U0001f4dd.md": "\u4eca\u65e5\u306f e\u0301\n".encode(),
    "Re\u0301sume\u0301s/cafe\u0301.md": b"decomposed\n",
    "a/b/c/d/e/f/largest.md": b"x" * 100 * 1024,
}
UNSTORABLE = {
    "pictures/cat.png": b"\x89PNG\r\n\x1a\n\xff",
    "latin-1.md": b"caf\xe9\n",
    "too large.md": b"x" * (100 * 1024 + 1),
    "reserved.txt.amf.md": b"text\n",
}


@pytest.fixture
def dialect():
    return Dialect.CURRENT


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "notes"


@both_dialects
def test_a_folder_of_notes_goes_up_and_comes_down(service, mounts, folder, tmp_path):
    write_files(folder, NOTES | UNSTORABLE | {".DS_Store": b"\0\xff", os.fsdecode(b"\xff.md"): "x"})
    (folder / "link.md").symlink_to("windows.md")
    run(["git", "init", "-q", folder], environment(tmp_path))
    before = files_in(folder)

    pushed = mounts.cli("sync", *service.flags, "--direction=push", folder, code=1)
    named = [line.split(": ")[1] for line in pushed.stderr.splitlines()]
    left_out = sorted([*UNSTORABLE, "link.md", "\\xff.md"])
    assert named == [f"{name} is not synced" for name in left_out]
    assert pushed.stdout.endswith("\n13 pushed, 6 not synced\n") and "\x1b" not in pushed.stdout
    assert files_in(folder) == before

    export = tmp_path / "new/export"
    pulled = mounts.cli("sync", *service.flags, "--direction=pull", "--json", export)
    assert files_in(export) == {unicodedata.normalize("NFC", n): c for n, c in NOTES.items()}
    report = json.loads(pulled.stdout)
    assert {"action": "pull", "path": "/empty.md", "to": None} in report.pop("changes")
    assert report == {
        "folder": str(export),
        "dry_run": False,
        "first_sync": True,
        "problems": [],
        "other_way": [],
        "left_out": [],
        "unseen_pulls": [],
        "error": None,
    }


@pytest.mark.parametrize("place", [".", "state", "state/sync", "state/recovery"])
def test_the_program_s_own_files_are_not_synced(service, mounts, folder, place):
    flags = [*service.flags, "--state-dir", folder / "state"]
    assert "move --state-dir out" in mounts.cli("sync", *flags, folder / place, code=4).stderr
    assert service.files.all() == {}


def test_a_real_mount_shows_the_same_and_is_no_place_to_sync(service, mounts, mount, folder):
    write_files(folder, {"from/folder.json": "{}"})
    mount.sh("echo text > from-mount.txt")
    mounts.cli("sync", *service.flags, folder)
    wait_until(lambda: files_in(mount.path) == files_in(folder))
    assert "sync that one" in mounts.cli("sync", *service.flags, folder / "from", code=4).stderr
    assert "is in the mount" in mounts.cli("sync", *service.flags, mount.path / "x", code=4).stderr


def test_history_commands_take_a_path_as_the_shell_sees_it(service, folder, tmp_path):
    def cli(*words):
        command = [PROGRAM, words[0], *service.flags, *words[1:]]
        return subprocess.check_output(command, cwd=folder / "jobs", env=environment(tmp_path))

    for age in ("old", "new"):
        write_files(folder, {"plan.md": f"{age} root", "jobs/plan.md": f"{age} job"})
        cli("sync", folder)
    cli("restore", "./plan.md", "--version", service.files.history("/jobs/plan.md")[0].id)
    assert service.files.all() == {"/plan.md": b"new root", "/jobs/plan.md": b"old job"}
    of_root = cli("history", "--json", "/plan.md")
    assert cli("history", "--json", "../plan.md") == of_root
    assert cli("history", "--json", folder / "plan.md") == of_root


def test_a_first_pull_says_that_the_scope_is_empty(service, mounts, folder):
    assert "the scope is empty" in mounts.cli("sync", *service.flags, folder).stdout


def test_what_is_left_out_is_named_and_no_failure(service, mounts, folder):
    write_files(folder, {"a.md": "a", ".env": "KEY=1", "amf.toml": "", "node_modules/a.md": "x"})
    pushed = mounts.cli("sync", *service.flags, "--config", folder / "amf.toml", folder)
    assert "left out: .env, amf.toml, node_modules (" in pushed.stdout
    assert list(service.files.all()) == ["/a.md"]


def test_a_dry_run_creates_no_folder_and_a_terminal_shows_progress(service, folder, tmp_path):
    service.files.put("/a.md", "a")
    terminal, stderr = pty.openpty()
    with open(terminal, "rb", buffering=0) as screen, open(stderr, "wb") as errors:
        command = [PROGRAM, "sync", *service.flags, "--dry-run", folder]
        said = subprocess.check_output(command, stderr=errors, env=environment(tmp_path))
        assert b"list 1" in screen.read(1000)
    assert said == b"pulled: a.md\nDry run, so nothing was changed: 1 pulled\n"
    assert not folder.exists()


def test_the_first_pass_of_a_run_shows_progress(service, folder, tmp_path):
    service.files.put("/a.md", "a")
    terminal, stderr = pty.openpty()
    with open(terminal, "rb", buffering=0) as screen, open(stderr, "wb") as errors:
        command = [PROGRAM, "run", "--sync", *service.flags, folder, "--", "true"]
        subprocess.check_call(command, stderr=errors, env=environment(tmp_path))
        assert b"pull 1/1\r\x1b[K" in screen.read(1000)


def test_watch_renews_its_credential_and_sends_the_rest_on_sigterm(service, folder, tmp_path):
    key = tmp_path / "key"
    key.write_text(service.credential)
    flags = [*service.flags[:-2], "--credential-file", key, "--interval=100ms"]
    command = [PROGRAM, "sync", "--watch", *flags, folder]
    with closing(Mount(command, folder, environment(tmp_path), tmp_path / "log")) as watch:
        watch.wait_for_log("watching ")
        with service.down():
            write_files(folder, {"offline.md": "a"})
            service.accept("aksk:new-id:new-secret")
            key.write_text(service.credential)
        wait_until(lambda: service.files.get("/offline.md"))
        watch.process.send_signal(signal.SIGSTOP)  # so that no pass comes in between
        write_files(folder, {"last.md": "b"})
        watch.process.terminate()
        assert watch.stop(signal.SIGCONT) == 0
    assert service.files.get("/last.md") == b"b"


def test_sigkill_between_a_write_and_its_answer_doubles_nothing(service, mounts, folder, tmp_path):
    write_files(folder, {"a.md": "one\n"})
    mounts.cli("sync", *service.flags, folder)
    write_files(folder, {"a.md": "one\nours\n"})
    service.inject(faults.stall(applied=True), "UpdateItem")
    command = [PROGRAM, "sync", *service.flags, folder]
    with closing(Mount(command, folder, environment(tmp_path), tmp_path / "log")):
        wait_until(lambda: b"ours" in service.files.get("/a.md"))
    service.files.put("/a.md", "one\nreworded\n")
    mounts.cli("sync", *service.flags, folder)
    assert files_in(folder) == {"a.md": b"one\nreworded\n"}


def test_run_pulls_then_pushes_and_passes_on_signals_and_the_exit_code(service, mounts):
    service.files.put("/a.md", "one\n")
    script = (
        'trap \'echo two >> "$0"/a.md; exit 7\' TERM; cat "$0"/a.md; while :; do sleep 0.05; done'
    )
    path = mounts.folder / "memory"
    running = mounts.launch(service, "--sync", path=path, child=["sh", "-c", script, path])
    assert running.wait_for_log("one\n").stop() == 7
    assert service.files.get("/a.md") == b"one\ntwo\n"


def test_run_fails_if_something_is_not_stored_and_starts_nothing_without_the_files(
    service, mounts, folder
):
    child = ["--", "sh", "-c", 'printf "\\377" > "$0"/a.md', folder]
    mounts.cli("run", "--sync", *service.flags, "--store=misspelt", folder, *child, code=4)
    assert files_in(folder) == {}
    assert "a.md" in mounts.cli("run", "--sync", *service.flags, folder, *child, code=1).stderr


def test_without_pyfuse3_sync_works_and_mount_points_to_it(folder, tmp_path):
    without = "import sys; sys.modules['pyfuse3'] = None; import agent_memory_fuse.__main__"
    program, env = [sys.executable, "-c", without], environment(tmp_path)
    child = ["--", "sh", "-c", 'echo a > "$0"/a.md', folder]
    run([*program, "run", "--sync", "--local", folder, *child], env)
    assert run([*program, "history", "--local", "/"], env).stdout.count("a.md") == 1
    assert "`run --sync`" in run([*program, "mount", "--local", folder], env, code=4).stderr
    assert "`run --sync`" in run([*program, "doctor", "--local"], env, code=4).stdout
