"""Real programs save through a mount with default flags, and one save is one version."""

import os
import shlex
import sys

import pytest

from agent_memory_fuse.model.items import Dialect
from tests.support.mounts import both_dialects, wait_until

pytestmark = both_dialects

OLD, NEW = "# Notes\nold\n", "# Notes\nnew\n"
PATCH = "--- a/notes/a.md\n+++ b/notes/a.md\n@@ -1,2 +1,2 @@\n # Notes\n-old\n+new\n"
VIM = "vim -u NONE -i NONE -N -es --cmd 'set backupskip= writebackup swapfile updatecount=200'"
GIT = 'git --git-dir="$OUTSIDE/git" --work-tree=. -c user.name=T -c user.email=t@example.com'


def python(program):
    return shlex.join([sys.executable, "-ISc", f"import os\nNEW = {NEW.encode()}\n{program}"])


def agent_save(side_file):
    """What coding agents and write-file-atomic do, with the strictest of their checks."""
    return python(f"""
side = "notes/{side_file}"
old = os.stat("notes/a.md")
fd = os.open(side, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
os.write(fd, NEW)
os.fsync(fd)
os.fchown(fd, old.st_uid, old.st_gid)
inode = os.fstat(fd).st_ino
os.close(fd)
os.chmod(side, old.st_mode)
assert os.lstat(side).st_ino == inode
os.rename(side, "notes/a.md")
os.fsync(os.open("notes", os.O_DIRECTORY))
assert os.stat("notes/a.md").st_ino == inode
""")


EDITS = {
    "bash child": 'cat "$OUTSIDE/new.md" > notes/a.md',
    "bash builtin": r"printf '# Notes\nnew\n' > notes/a.md",
    "dash builtin": r"""dash -c "{ echo '# Notes'; echo new; } > notes/a.md" """,
    "dash child": """dash -c 'cat "$OUTSIDE/new.md" > notes/a.md; true'""",
    "tee": 'tee notes/a.md < "$OUTSIDE/new.md"',
    "cp": 'cp "$OUTSIDE/new.md" notes/a.md',
    "cp -a": 'cp -a "$OUTSIDE/new.md" notes/a.md',
    "sed -i": "sed -i s/old/new/ notes/a.md",
    "perl -i": "perl -pi -e s/old/new/ notes/a.md",
    "gawk -i": """gawk -i inplace '{ sub("old", "new"); print }' notes/a.md""",
    "patch": 'patch -p1 < "$OUTSIDE/change.patch"',
    "rsync": 'rsync -a "$OUTSIDE/new.md" notes/a.md',
    "rsync --inplace": 'rsync -a --inplace "$OUTSIDE/new.md" notes/a.md',
    "vim": f"{VIM} -c %s/old/new/ -c wq notes/a.md",
    "vim, renaming": f"{VIM} -c 'set backupcopy=no' -c %s/old/new/ -c wq notes/a.md",
    "vim, copying": f"{VIM} -c 'set backupcopy=yes' -c %s/old/new/ -c wq notes/a.md",
    "mkstemp and os.replace": python("""
import tempfile
fd, side = tempfile.mkstemp(dir="notes")
os.write(fd, NEW)
os.close(fd)
os.replace(side, "notes/a.md")
"""),
    "r+ and truncate": python("""
with open("notes/a.md", "r+b") as file:
    file.read()
    file.seek(0)
    file.write(NEW)
    file.truncate()
"""),
    **{
        f"agent, {name}": agent_save(name)
        for name in ("a.md.3fa9c1.tmp", "a.md.tmp.4242", ".secure-fs-tmp-Xy12", "a.md.1593847")
    },
}

UNLINK_AND_CREATE = {
    "install": 'install -m 644 "$OUTSIDE/new.md" notes/a.md',
    "git apply": 'git apply "$OUTSIDE/change.patch"',
    "tar": 'tar c -C "$OUTSIDE" --transform s,new,notes/a, new.md | tar x',
    "mv from another filesystem": 'mv "$OUTSIDE/new.md" notes/a.md',
}

TREE = {
    "project/index.md": b"\xef\xbb\xbf# Index\r\n",
    "project/empty.md": b"",
    "project/deep/er/caf\u00e9 \u8bb0\u5fc6.md": b"no final newline",
}


@pytest.fixture
def sh(here, tmp_path):
    """Runs a script beside notes/a.md. $OUTSIDE is an ordinary folder with the tools' input."""
    inputs = {"new.md": NEW.encode(), "change.patch": PATCH.encode(), **TREE}
    for name, content in inputs.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (1e9, 1e9))  # rsync goes by size and time
    here.write({"notes/a.md": OLD})
    outside = shlex.quote(str(tmp_path))
    return lambda script: here.sh(f"export OUTSIDE={outside} HOME={outside}\n{script}")


@pytest.mark.parametrize("tool", EDITS)
def test_an_edit_is_one_new_version_of_the_same_item_and_nothing_else(here, sh, tool):
    assert sh(EDITS[tool]).stderr == ""
    assert here.stored() == {"notes/a.md": NEW.encode()}
    assert here.history() == [("created", "notes/a.md"), ("modified", "notes/a.md")]
    assert os.listdir(here / "notes") == ["a.md"]
    assert (here / "notes/a.md").read_text() == NEW
    assert here.log == ""


@pytest.mark.parametrize("tool", UNLINK_AND_CREATE)
def test_a_tool_that_unlinks_first_leaves_the_old_text_in_history(here, sh, tool):
    assert sh(UNLINK_AND_CREATE[tool]).stderr == ""
    assert here.stored() == {"notes/a.md": NEW.encode()}
    assert here.versions("notes/a.md") == [OLD.encode(), None, NEW.encode()]


@pytest.mark.parametrize(
    "copy",
    [
        'tar c -C "$OUTSIDE" project | tar x',
        'cp -r "$OUTSIDE/project" .',
        'cp -a "$OUTSIDE/project" .',
        'rsync -a "$OUTSIDE/project" .',
    ],
)
def test_a_tree_is_copied_in_byte_for_byte_with_one_version_a_file(here, sh, copy):
    assert sh(f'{copy}\ndiff -r "$OUTSIDE/project" project').stderr == ""
    expected = {"notes/a.md": OLD.encode(), **TREE}
    assert here.stored() == expected
    assert sorted(here.history()) == [("created", name) for name in sorted(expected)]


def test_a_backup_that_stays_is_stored_and_flocks_lock_file_is_not(here, sh):
    sh("flock notes/a.md.lock true; flock notes/a.md.lock sed -i.bak s/old/new/ notes/a.md")
    wait_until(lambda: len(here.stored()) > 1)
    assert sorted(os.listdir(here / "notes")) == ["a.md", "a.md.bak", "a.md.lock"]
    assert sorted(here.stored().values()) == [NEW.encode(), OLD.encode()]
    assert here.versions("notes/a.md") == [OLD.encode(), NEW.encode()]


def test_a_second_rsync_finds_nothing_to_do(sh):
    again = sh('rsync -a "$OUTSIDE/project" .; rsync -rti "$OUTSIDE/project" .')
    assert again.stdout == ""


def test_a_git_work_tree_commits_and_switches_branches(here, sh, dialect):
    result = sh(f"""
        git() {{ command {GIT} "$@"; }}
        git init -q -b first; git add .; git commit -qm old
        git switch -qc second
        sed -i s/old/new/ notes/a.md; mkdir skills; echo 'print(1)' > skills/run.py
        git status --porcelain; git add .; git commit -qm new
        git switch -q first; ls; cat notes/a.md
        git switch -q second; git status --porcelain
    """)
    assert result.stdout == f" M notes/a.md\n?? skills/\nnotes\n{OLD}"
    suffix = ".amf.md" if dialect is Dialect.CURRENT else ""
    assert here.stored() == {"notes/a.md": NEW.encode(), f"skills/run.py{suffix}": b"print(1)\n"}


def test_git_init_in_the_mount_is_refused_with_advice(here):
    assert here.sh("git init -q", code=None).returncode != 0
    assert "--git-dir" in here.log
    assert os.listdir(here.path) == []
