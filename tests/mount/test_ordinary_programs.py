"""Common programs get no wrong answer, and do no damage while they exit with 0."""

import errno
import os
import shlex
import stat
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import faults
from tests.support.mounts import PROGRAM, both_dialects, wait_until
from tests.support.place import NO_CACHES, fails_with, opened

SHORT, LONG = b"short\n", b"a text that has become much longer\n"
COPIERS = {
    "git": 'git --git-dir="$OUT.git" --work-tree=. add a.md\n'
    'git --git-dir="$OUT.git" show :a.md > "$OUT"',
    "cp": 'cp a.md "$OUT"',
    "install": 'install a.md "$OUT"',
}


@both_dialects
@pytest.mark.parametrize("copier", [*COPIERS, "tarfile"])
def test_a_copy_just_after_another_clients_change_is_one_version(here, tmp_path, copier):
    out = tmp_path / "out"
    here.sh(f"git init -q --bare {out}.git")
    (here / "a.md").write_bytes(SHORT)
    here.sh("ls -l")
    here.put({"a.md": LONG})
    if copier == "tarfile":
        with tarfile.open(out, "w") as archive:
            archive.add(here / "a.md", "a.md")
        with tarfile.open(out) as archive:
            assert archive.extractfile("a.md").read() in (SHORT, LONG)
    else:
        here.sh(f"OUT={out}\n{COPIERS[copier]}")
        assert out.read_bytes() in (SHORT, LONG)


def test_each_version_of_three_rivals_is_one_writers_whole_text(here):
    texts = {f"{name}{turn}\n" * 3000 for name in "abc" for turn in range(30)}
    program = "import sys, pathlib\nfor turn in range(30):\n"
    program += "  pathlib.Path('f.md').write_text(f'{sys.argv[1]}{turn}\\n' * 3000)"
    rival = shlex.join([sys.executable, "-ISc", program])
    here.sh(f"printf 'a\\nb\\nc' | xargs -P3 -n1 {rival}")
    assert sorted(here.versions("f.md")) == sorted(text.encode() for text in texts)


def test_both_streams_of_a_command_reach_one_file(here):
    here.sh("echo old > f.md; (echo out; echo err >&2) > f.md 2>> f.md")
    assert wait_until(lambda: here.stored() == {"f.md": b"out\nerr\n"})


@pytest.mark.skipif(os.geteuid() != 0, reason="a PID namespace needs root")
def test_callers_in_another_pid_namespace_store_and_read_as_others_do(service, mounts):
    service.files.put_all({"/w.md": "old", "/r.md": "old"})
    flags = "--read-guard=0", "--content-ttl=0"
    mount = mounts.start(service, *flags, program=("unshare", "-pf", "--kill-child", PROGRAM))
    for turn in range(5):
        mount.sh("ls -l; cat w.md r.md")
        service.files.put_all({"/w.md": f"theirs {turn}", "/r.md": f"theirs {turn}"})
        script = f"for n in 1 2 3 4; do echo {turn}$n > w.md & cat r.md & done; wait"
        assert mount.sh(script).stdout == f"theirs {turn}" * 4
        mine = [b"%d%d\n" % (turn, number) for number in range(1, 5)]
        assert sorted(service.files.contents("/w.md")[-4:]) == mine


def test_a_folder_moves_whole_while_a_process_appends_inside(here):
    here.write({"proj/log.md": ""})
    here.put({f"proj/{number}.md": "text" for number in range(60)})
    loop = "cd proj; for n in $(seq 60); do echo $n >> log.md; done"
    with ThreadPoolExecutor() as pool:
        appending = pool.submit(here.sh, loop)
        wait_until(lambda: here.service.files.get(f"{here.prefix}proj/log.md"))
        here.sh("mv proj done")
        appending.result()
    log = b"".join(b"%d\n" % number for number in range(1, 61))
    expected = {f"done/{number}.md": b"text" for number in range(60)} | {"done/log.md": log}
    assert here.stored() == expected


def test_a_credential_that_only_reads_is_reported_until_it_writes_again(service, mounts):
    service.files.put("/a.md", "old")
    mount = mounts.start(service)
    service.inject(faults.refuse(403, "OTSAuthFailed"), "AddItem", "UpdateItem", times=None)
    for name in "a.md", "new.md":
        mount.sh(f"echo first > {name}", code=None)  # a shell doesn't hear from close
        assert os.strerror(errno.EACCES) in mount.sh(f"echo second > {name}", code=1).stderr
    assert mount.sh("cat a.md").stdout == "old"
    mount.cli("status", "--mountpoint", mount.path, code=3)

    service.heal()
    os.setxattr(mount.path, "user.agent-memory-fuse.rotate-credential", service.credential.encode())
    assert mount.status()["healthy"]
    assert len(service.files.history()) == 1
    mount.sh("echo third > a.md")
    assert service.files.all() == {"/a.md": b"third\n"}


def test_whole_lines_of_a_log_that_is_held_open_are_stored(here):
    with opened(here / "log.md", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as log:
        os.write(log, b"one\ntwo\nthr")
        wait_until(lambda: here.stored() == {"log.md": b"one\ntwo\n"})
        os.write(log, b"ee\n")
    assert here.stored() == {"log.md": b"one\ntwo\nthree\n"}


@pytest.mark.parametrize("flags", [NO_CACHES])
def test_a_working_folder_outlasts_its_last_file(here):
    here.put({"work/a.md": "first"})
    with opened(here / "work", os.O_RDONLY) as folder:
        here.service.files.delete(f"{here.prefix}work/a.md")
        with fails_with(errno.ENOENT):
            os.stat("a.md", dir_fd=folder)
        assert os.listdir(here.path) == []
        here.put({"work/b.md": "second"})
        assert os.listdir(here / "work") == os.listdir(folder) == ["b.md"]
        assert os.stat("b.md", dir_fd=folder).st_size == len("second")


@pytest.mark.parametrize("flags", [NO_CACHES])
def test_a_folders_times_move_when_a_name_comes_or_goes(here):
    def times():
        time.sleep(0.002)
        return (found := here.path.stat()).st_mtime_ns, found.st_ctime_ns

    changes = [
        (here / "sub").mkdir,
        (here / "sub").rmdir,
        lambda: here.put({"a.md": "theirs", "b.md": "theirs"}),
        lambda: here.service.files.delete(f"{here.prefix}a.md"),
    ]
    for change in changes:
        before = times()
        change()
        assert all(after > earlier for after, earlier in zip(times(), before, strict=True))


def test_modes_are_kept(here):
    script = "printf '#!/bin/sh\\necho ran' > s.sh; chmod +x s.sh; ./s.sh; mkdir -m 700 p"
    assert here.sh(f"{script}; stat -c %a p").stdout == "ran\n700\n"


def test_the_default_modes_can_be_set(service, mounts):
    service.files.put("/d/a.md", "text")
    mount = mounts.start(service, "--file-mode", "600", "--dir-mode", "0700")
    mount.sh("mkdir e; echo new > e/b.md")
    modes = [(mount.path / name).stat().st_mode for name in ("", "d", "e", "d/a.md", "e/b.md")]
    assert list(map(stat.S_IMODE, modes)) == [0o700, 0o700, 0o700, 0o600, 0o600]
