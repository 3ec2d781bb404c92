"""With no flags: real programs lose no update, and those that can lose none are never refused."""

import errno
import mmap
import os
import shlex
import sys

import pytest

STALE = os.strerror(errno.ESTALE)
PYTHON = f"{shlex.quote(sys.executable)} -ISc"
both_modes = pytest.mark.parametrize("flags", [(), ("--merge",)], ids=["default", "merge"])

EDITOR = """
import errno, os, sys
name, how, *workers = sys.argv[1:]
for worker in workers:
    if not os.fork():
        name, workers = worker, []
        break
def save(line):
    if how == "r+":
        with open("a.md", "r+") as file:
            text = file.read(); file.seek(0); file.write(line + text); file.truncate()
        return
    with open("a.md") as file:
        text = line + file.read()
    with open("a.md" if how == "w" else f".{name}.tmp", "w") as file:
        file.write(text)
    if how == "rename":
        os.replace(file.name, "a.md")
for number in range(10):
    while True:
        try:
            save(f"- {name}{number}\\n")
            break
        except OSError as error:
            assert error.errno == errno.ESTALE
    if not workers and number == 9 and len(sys.argv) > 3:
        while open("a.md").read().count("- a") < 10:  # an ended child would count as its `sed -i`
            pass
for _ in workers:
    assert os.wait()[1] == 0
"""


def four_at_once(here, script):
    """Each is a process of its own, with `$n` as its name."""
    each = f"bash -ec {shlex.quote(script)}"
    start = f"for n in a b c d; do n=$n {each} & all+=($!); done"
    here.sh(start + "; for pid in ${all[@]}; do wait $pid; done")


@both_modes
@pytest.mark.parametrize("how", ["w", "r+", "rename", "shells"])
def test_four_agents_that_retry_keep_every_line(here, how):
    here.sh("echo '- first' > a.md")
    edit = 'until text=$(cat a.md) && sh -c \'printf "%s\\n" "$0" "$1" > a.md\' "- $n$i" "$text"'
    shells = f"for i in $(seq 0 9); do {edit}; do :; done; done"
    four_at_once(here, shells if how == "shells" else f"{PYTHON} {shlex.quote(EDITOR)} $n {how}")
    wanted = ["- first", *(f"- {name}{number}" for name in "abcd" for number in range(10))]
    assert sorted(here.stored()["a.md"].decode().splitlines()) == sorted(wanted)


def test_a_program_and_its_workers_keep_every_line(here):
    here.sh(f"echo '- first' > a.md; {PYTHON} {shlex.quote(EDITOR)} a w b c d")
    assert len(set(here.stored()["a.md"].splitlines())) == 41


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.md", r'printf "%s\n" "$text" $n$i > a.md'),
        ("a.md", '{ /bin/echo $n$i && /bin/echo "$text"; } > a.md'),
        (".notes", r'printf "%s\n" "$text" $n$i > .notes'),
        (".notes", r'printf "%s\n" "$text" $n$i > $n.tmp && mv $n.tmp .notes'),
    ],
    ids=["line by line", "by two commands", "hidden", "hidden, by rename"],
)
def test_shells_that_retry_keep_every_line(here, name, save):
    here.sh(f"echo '- first' > {name}")
    four_at_once(
        here, f"for i in $(seq 5); do until text=$(cat {name}) && {save}; do :; done; done"
    )
    assert len(set((here / name).read_text().splitlines())) == 21


@pytest.mark.parametrize("lock", ["job.lock", "lock.md"])
def test_a_lock_file_that_has_been_read_refuses_nobody(here, lock):
    job = f"cat {lock}; (flock 9; echo $n >> log.md; sleep 0.02) 9> {lock}"
    here.sh(f"touch {lock}")
    four_at_once(here, f"for i in $(seq 3); do {job}; done")
    assert len(here.stored()["log.md"].split()) == 12


def test_shells_that_begin_an_empty_file_keep_every_line(here):
    here.sh("touch a.md")
    save = "{ sleep 0.05; echo $text $n; } > a.md"
    four_at_once(here, f"until text=$(cat a.md) && {save}; do :; done")
    assert sorted(here.stored()["a.md"].split()) == [b"a", b"b", b"c", b"d"]


def test_a_script_is_not_refused_for_what_its_own_commands_leave(here):
    here.sh("seq 50000 > a.tmp; wc -l a.tmp; echo b > a.tmp; echo c > a.tmp; rm a.tmp")
    here.sh("sh -c '/bin/echo a; sleep 1 2>&- &' > a.md; cat a.md; sed -i s/a/b/ a.md")
    assert here.stored() == {"a.md": b"b\n"}


def test_a_side_file_that_is_checked_and_changed_is_not_stored(service, here):
    here.sh("echo a > a.tmp; cat a.tmp; /bin/echo b >> a.tmp; sort -o a.tmp a.tmp; mv a.tmp a.md")
    assert not [version for version in service.files.history() if "a.tmp" in version.path]
    assert here.stored() == {"a.md": b"a\nb\n"}


def test_a_copier_does_not_replace_a_file_that_its_script_found_missing(here, tmp_path):
    script = "install $T/new b.md"
    assert STALE in after_a_stale_read(here, tmp_path, script, read="b.md", changed="b.md").stderr
    assert here.stored()["b.md"] == b"jazz\n"


@pytest.mark.parametrize(("name", "kept"), [(".notes", "jazz\n"), ("job.lock", "x\n")])
def test_a_look_guards_a_hidden_file_but_no_lock_file(here, tmp_path, name, kept):
    after_a_stale_read(here, tmp_path, f"echo x > {name}", read=name, changed=name)
    assert (here / name).read_text() == kept


@pytest.mark.parametrize("script", ["mv .notes .notes~ && echo x > .notes", "echo x 1<> .notes"])
def test_a_hidden_file_is_guarded_before_it_is_stored(here, tmp_path, script):
    reader = "echo tea > .notes; cat"
    assert STALE in after_a_stale_read(here, tmp_path, script, reader, ".notes", ".notes").stderr
    assert (here / ".notes").read_text() == "tea\njazz\n"


def test_a_hidden_file_that_was_looked_for_is_still_temporary(service, here):
    here.sh("[ -e .packed ] || echo tea | gzip > .packed; gunzip < .packed > a.md; rm .packed")
    assert not [version for version in service.files.history() if ".packed" in version.path]
    assert here.stored() == {"a.md": b"tea\n"}


def test_a_hidden_log_can_be_rotated_while_it_is_open(here, tmp_path):
    writer = "exec > .log; echo a; echo > $T/open; read < $T/moved; echo b"
    script = f"({writer}) & read < $T/open; (cat .log; mv .log .log.1) || :; echo > $T/moved; wait"
    here.sh(f"T={tmp_path}; mkfifo $T/open $T/moved; {script}")
    assert (here / ".log.1").read_text() == "a\nb\n"


def test_a_script_follows_its_own_changes_of_a_lock_file(here):
    here.sh("f=a.md.lock; echo a > $f; cat $f; : > $f; echo b > b.tmp; mv b.tmp $f; echo x > $f")
    assert (here / "a.md.lock").read_text() == "x\n"


def test_removing_a_missing_file_is_no_read(here, tmp_path):
    result = after_a_stale_read(here, tmp_path, "echo x > b.md", "rm -f", "b.md", "b.md")
    assert (result.stderr, here.stored()["b.md"]) == ("", b"x\n")


def test_nor_is_rsyncs_opening_of_its_target(here, tmp_path):
    result = after_a_stale_read(here, tmp_path, "rsync $T/new a.md", "rsync -I $T/new")
    assert (result.stderr, here.stored()["a.md"]) == ("", b"tea\nchess\n")


def after_a_stale_read(here, tmp_path, script, reader="cat", read="a.md", changed="a.md"):
    """The script has read `tea`. Its sibling, which began before, has since added `jazz`."""
    for name in ("read", "changed"):
        os.mkfifo(tmp_path / name)
    (tmp_path / "new").write_text("tea\nchess\n")
    other = f"read < $T/read; echo jazz >> {changed}; echo > $T/changed"
    agent = f"{reader} {read}; echo > $T/read; read < $T/changed; {script}"
    both = f"bash -c {shlex.quote(other)} & bash -c {shlex.quote(agent + '; exit')}"
    return here.sh(f"echo tea > a.md; export T={tmp_path}; {both}", code=None)


@pytest.mark.parametrize(
    "script",
    [
        "cat $T/new > a.md",
        "cp -f $T/new a.md",
        "mv $T/new a.md",
        "install $T/new a.md",
        "rm a.md",
        "mv a.md a.md~; cat $T/new > a.md",
    ],
)
def test_no_tool_replaces_a_line_that_its_script_has_not_seen(here, tmp_path, script):
    assert STALE in after_a_stale_read(here, tmp_path, script).stderr
    assert here.stored() == {"a.md": b"tea\njazz\n"}
    assert os.listdir(here.path) == ["a.md"]


@both_modes
def test_a_script_edits_its_own_file_in_any_way(here):
    steps = [
        "cat a.md",
        "read line < a.md",
        "sed -i s/x/xx/ a.md",
        "echo x > a.md",
        "echo x >> a.md",
        "echo x | tee a.md",
        "echo x | tee -a a.md",
        "cp b.md a.md",
        "cp b.md c.md; mv c.md a.md",
        "rm a.md; echo x > a.md",
        "grep -r x . > /dev/null || :",
    ]
    pairs = (f"{first}\n{second}\necho x$RANDOM > a.md" for first in steps for second in steps)
    here.sh("echo x > a.md; echo xb > b.md\n" + "\n".join(pairs))
    assert here.events() == []


LOCKED = """
import fcntl, os, sys, time
how = sys.argv[1]
held = open("n.md", "r+")
lock = open("lock.md") if how == "held-apart" else None
for _ in range(10):
    file = held if "held" in how else open("n.md", "r+" if how == "r+" else "r")
    fcntl.flock(lock or file, fcntl.LOCK_EX)
    file.seek(0)
    text = str(int(os.popen("cat n.md").read() if how == "cat" else file.read()) + 1)
    if how in ("r", "cat"):
        with open("n.md", "w") as out:
            out.write(text)
    else:
        file.seek(0); file.truncate(); file.write(text); file.flush()
    if how == "held-synced":
        os.fsync(file.fileno())
    fcntl.flock(lock or file, fcntl.LOCK_UN)
    time.sleep(0.01 if file is held else 0)  # so that they take turns
    if file is not held:
        file.close()
"""
IN_PYTHON = "r", "r+", "cat", "held", "held-synced", "held-apart"
COUNT = "n=$(cat n.md); echo -n $((n + 1)) > n.md"
PIPED = "cat n.md | { read -N2 n || :; echo -n $((n + 1)) > n.md; }"


@both_modes
@pytest.mark.parametrize(
    "script",
    [
        f"for i in $(seq 10); do flock lock sh -ec '{COUNT}'; done",
        f"for i in $(seq 10); do flock n.md sh -ec '{COUNT}'; done",
        f"for i in $(seq 10); do (flock 9; {COUNT}) 9< n.md; done",
        f"for i in $(seq 10); do (flock 9; {COUNT}) 9> lock.md; done",
        f"for i in $(seq 10); do {{ flock 9; {COUNT}; n=$(<n.md); }} 9> lock.md; done",
        f"for i in $(seq 10); do (flock 9; {PIPED}) 9> lock.md; done",
        *(f"{PYTHON} {shlex.quote(LOCKED)} {how}" for how in IN_PYTHON),
    ],
    ids=["lock", "itself", "fd", "truncated", "own read", "piped", *IN_PYTHON],
)
def test_a_counter_under_flock_is_never_refused(here, script):
    here.sh("echo -n 0 > n.md; touch lock.md; grep -r 0 .")
    four_at_once(here, script)
    assert (here.stored()["n.md"], here.events()) == (b"40", [])


@both_modes
@pytest.mark.parametrize("wrapper", ["", "flock a.md"])
def test_writers_that_never_read_are_never_refused(here, wrapper):
    saves = "echo $n > a.md; echo $n >> a.md; echo $n | tee a.md"
    if not wrapper:
        saves += "; echo $n > .$n.tmp; mv .$n.tmp a.md"
    here.sh("echo old > a.md")
    four_at_once(here, f"for i in $(seq 5); do {wrapper} sh -ec '{saves}'; done")
    assert here.events() == []


@both_modes
def test_a_file_that_nobody_is_writing_can_be_mapped(here):
    here.sh("echo old > a.md; sed -i s/old/new/ a.md")
    with (here / "a.md").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        assert mapped[:] == b"new\n"
