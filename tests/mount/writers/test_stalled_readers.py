"""A file changes beneath a program that reads it through the kernel's pages, and then saves."""

import os
import sys
from contextlib import ExitStack
from subprocess import PIPE, Popen

import pytest

from tests.mount.writers.test_no_lost_update import both_modes

AGENT = """
import errno, fcntl, os, sys
def pause():
    print(flush=True)
    input()
def rest():
    return b"".join(iter(lambda: os.read(file, 4096), b""))
file = os.open("a.md", int(sys.argv[1]))
exec(sys.argv[2])
try:
    with open("a.md", "wb") as out:
        out.write(b"- mine\\n" + text)
    print("saved")
except OSError as error:
    print(errno.errorcode[error.errno])
"""
FIRST, THEIRS, MINE = b"- first\n", b"- theirs\n", b"- mine\n"
PREPEND = "printf -- '- theirs\\n- first\\n' > a.md"
APPEND = "echo '- theirs' >> a.md"
LOCK_FILE = "os.open('a.md.lock', os.O_CREAT)"
both_opens = pytest.mark.parametrize("access", [0, 2], ids=["r", "r+"])


@pytest.fixture
def stall(here):
    """Starts an agent that reads as told, up to its pause. The result lets it go on, and save."""
    here.sh("echo '- first' > a.md")
    with ExitStack() as agents:

        def start(access, reading):
            command = [sys.executable, "-ISc", AGENT, str(access), reading]
            agent = agents.enter_context(Popen(command, cwd=here.path, stdin=PIPE, stdout=PIPE))
            agent.stdout.readline()

            def go_on(to_next_pause=False):
                os.write(agent.stdin.fileno(), b"\n")
                said = (
                    agent.stdout.readline() if to_next_pause else agent.communicate(timeout=30)[0]
                )
                return said.decode().strip()

            return go_on

        yield start


@both_modes
@both_opens
@pytest.mark.parametrize(
    "reading",
    [
        "text = os.read(file, 100); pause(); text += rest()",
        "size = os.fstat(file).st_size; pause(); text = os.read(file, size)",
    ],
    ids=["reads on", "reads the old size"],
)
def test_no_mix_or_part_of_a_new_text_is_saved(here, stall, access, reading):
    go_on = stall(access, reading)
    here.sh(f"{PREPEND}; cat a.md")
    assert (go_on(), here.stored()["a.md"]) == ("ESTALE", THEIRS + FIRST)


@both_modes
@both_opens
def test_a_read_of_the_old_size_has_not_seen_an_append(here, stall, access, flags):
    go_on = stall(access, "size = os.fstat(file).st_size; pause(); text = os.read(file, size)")
    here.sh(APPEND)
    wanted = ("saved", MINE + FIRST + THEIRS) if flags else ("ESTALE", FIRST + THEIRS)
    assert (go_on(), here.stored()["a.md"]) == wanted


@both_opens
def test_nor_has_it_for_holding_some_other_lock(here, stall, access):
    lock = f"fcntl.flock({LOCK_FILE}, fcntl.LOCK_EX)"
    go_on = stall(access, f"{lock}; pause(); text = os.read(file, 8)")
    here.sh(APPEND)
    assert (go_on(), here.stored()["a.md"]) == ("ESTALE", FIRST + THEIRS)


@both_opens
def test_a_reader_that_follows_the_file_has_seen_an_append(here, stall, access):
    go_on = stall(access, "text = rest(); pause(); text += rest()")
    here.sh(APPEND)
    assert (go_on(), here.stored()["a.md"]) == ("saved", MINE + FIRST + THEIRS)


@both_opens
@pytest.mark.parametrize("lock", ["file", LOCK_FILE])
def test_a_reader_that_has_waited_for_a_lock_has_the_new_text(here, stall, access, lock):
    go_on = stall(access, f"pause(); fcntl.flock({lock}, fcntl.LOCK_EX); text = os.read(file, 100)")
    here.sh(PREPEND)
    assert (go_on(), here.stored()["a.md"]) == ("saved", MINE + THEIRS + FIRST)


@both_modes
def test_so_has_an_editor_that_starts_over(here, stall):
    go_on = stall(2, "rest(); pause(); os.lseek(file, 0, 0); text = rest()")
    here.sh(f"sleep 0.3; {PREPEND}; cat a.md")
    assert (go_on(), here.stored()["a.md"]) == ("saved", MINE + THEIRS + FIRST)


@pytest.mark.parametrize("flags", [("--merge",)])
@pytest.mark.parametrize("size", [5000, 100_000], ids=["in mid-file", "at the end"])
def test_an_editor_merges_only_if_it_was_done_reading(here, stall, size):
    here.sh("seq -f '- line %g' 1000 > a.md")
    old = here.stored()["a.md"]
    go_on = stall(2, f"text = os.read(file, {size}); pause()")  # as if it met a truncation
    here.sh("t=$(cat a.md); printf -- '%s\\n- theirs\\n' \"$t\" > a.md")
    wanted = ("saved", MINE + old + THEIRS) if size > len(old) else ("ESTALE", old + THEIRS)
    assert (go_on(), here.stored()["a.md"]) == wanted


def test_a_first_read_from_anothers_pages_counts_too(here, stall):
    read = "os.system('cat a.md > /dev/null')"
    go_on = stall(0, f"{read}; text = os.read(file, 100); pause(); text += rest()")
    here.sh(PREPEND)
    assert (go_on(), here.stored()["a.md"]) == ("ESTALE", THEIRS + FIRST)


def test_a_script_may_remove_the_log_that_it_follows(here):
    follow = "tail -s 0.02 -f a.md > ../seen & trap 'kill $!' EXIT"
    add = "echo $n >> a.md; until grep -q $n ../seen; do sleep 0.01; done"
    here.sh(f"echo 0 > a.md; {follow}; for n in 1 2 3; do {add}; done; rm a.md")
    assert here.stored() == {}


@pytest.mark.parametrize("theirs", [FIRST + THEIRS, b""], ids=["appended", "deleted"])
@pytest.mark.parametrize("asks_size", [False, True])
def test_no_later_reader_gets_the_text_from_before_a_merge(here, stall, theirs, asks_size):
    go_on = stall(0, "rest(); pause(); os.fstat(file); pause()")
    here.put({"a.md": theirs}) if theirs else here.service.files.delete(here.prefix + "a.md")
    here.sh("echo '- mine' >> a.md")
    if asks_size:
        assert (here / "a.md").stat().st_size == len(theirs + MINE)
    go_on(to_next_pause=True)
    assert (here / "a.md").read_bytes() == theirs + MINE


def test_a_descriptor_of_another_filesystem_is_not_taken_for_the_files(mounts, service):
    """Both are known by inode number alone, and that of /dev/null is small."""
    mount = mounts.start(service)
    names = [f"{number}.md" for number in range(8)]
    mount.sh(f"touch {' '.join(names)}")
    others = {os.stat(path).st_ino for path in ("/dev/null", "/dev/zero", "/dev/urandom")}
    assert not others & {(mount.path / name).stat().st_ino for name in names}


def test_a_refused_write_is_not_read_back(here, stall):
    refused = "try: os.pwrite(file, b'x' * 200_000, 0)\nexcept OSError: pause()"
    go_on = stall(2, f"rest()\n{refused}\ntext = os.pread(file, 100, 0)")
    assert (go_on(), here.stored()["a.md"]) == ("saved", MINE + FIRST)
