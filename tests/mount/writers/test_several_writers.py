"""Appends merge, and a rewrite never silently undoes what someone else wrote."""

import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.mounts import both_dialects
from tests.support.place import LONG_KERNEL_CACHES

pytestmark = both_dialects

REWRITES = {
    "redirect": "echo mine > a.md",
    "temporary file": "echo mine > a.md.tmp; mv a.md.tmp a.md",
    "another file": "echo mine > other.md; mv other.md a.md",
    "truncate": "truncate -s 0 a.md; echo mine >> a.md",
}


def test_three_mounts_append_each_line_once_and_overwrite_in_turn(service, mounts):
    three = [mounts.launch(service) for _ in range(3)]

    def append(number):
        script = f"for i in $(seq 25); do echo {number}-$i >> log.md || exit; done"
        three[number].wait_until_mounted().sh(script)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(append, range(3)))
    lines = service.files.get("/log.md").decode().splitlines()
    assert len(lines) == 75
    for number in range(3):
        own = [line for line in lines if line.startswith(f"{number}-")]
        assert own == [f"{number}-{i}" for i in range(1, 26)]

    turns = [f"turn {turn}" + "!" * turn for turn in range(6)]
    for turn, text in enumerate(turns):
        three[turn % 2].sh(f"echo '{text}' > log.md")
    assert service.files.contents("/log.md")[-6:] == [f"{text}\n".encode() for text in turns]
    assert [mount.events() for mount in three] == [[], [], []]


def on_two_mounts(service, mounts, save, name="a.md"):
    """Four shells each make 8 saves of `$text`, and retry those that fail."""
    two = [mounts.launch(service) for _ in range(2)]

    def edit(number):
        retried = f"until new={number}.$i text=$(cat {name}) && {save} > {name}; do :; done"
        two[number % 2].wait_until_mounted().sh(f"for i in $(seq 8); do {retried}; done")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(edit, range(4)))
    return service.files.get(f"/{name}").decode().split()


@pytest.mark.parametrize(
    ("first", "save"),
    [
        ("", 'printf "%s\\n" "$text" $new'),
        ("top\nend\n", "echo \"${text/top/top$'\\n'$new}\""),
        ("end\n", '{ /bin/echo $new && echo "$text"; }'),
    ],
    ids=["at the end", "in the middle", "with a flush between"],
)
def test_shells_on_two_mounts_keep_every_line(service, mounts, first, save):
    service.files.put("/a.md", first)
    wanted = [*first.split(), *(f"{number}.{i}" for number in range(4) for i in range(1, 9))]
    assert sorted(on_two_mounts(service, mounts, save)) == sorted(wanted)


def test_shells_on_two_mounts_count_right(service, mounts):
    service.files.put("/a.md", "")
    assert on_two_mounts(service, mounts, "echo $((text + 1))") == ["32"]


def test_shells_on_two_mounts_keep_every_json_entry(service, mounts):
    service.files.put("/a.json", "[0]\n")
    [text] = on_two_mounts(service, mounts, 'echo "${text%]},$new]"', "a.json")
    assert len(set(json.loads(text))) == 33


@pytest.mark.parametrize("empty", [": > a.md", "echo old > a.md; : > a.md", "cat a.md; touch a.md"])
@pytest.mark.parametrize("save", ["echo new > a.md", "echo new > a.tmp; mv a.tmp a.md"])
def test_a_read_while_an_emptied_file_is_being_stored_is_of_that_file(service, mounts, empty, save):
    service.delay = 0.05
    mounts.launch(service).wait_until_mounted().sh(f"{empty}; (cat a.md; {save})")
    assert service.files.get("/a.md") == b"new\n"


def test_a_writer_that_makes_a_removed_file_anew_is_no_reader(here):
    (here / "a.md").write_text("old")
    here.service.files.delete(here.prefix + "a.md")
    (here / "a.md").write_text("first")
    here.service.files.put(here.prefix + "a.md", "theirs")
    (here / "a.md").write_text("second")
    assert here.stored() == {"a.md": b"second"}


def test_processes_on_one_mount_append_each_line_once(here):
    here.sh("for p in a b c d; do for i in $(seq 10); do echo $p$i >> log.md; done & done; wait")
    expected = [f"{process}{i}".encode() for process in "abcd" for i in range(1, 11)]
    assert sorted(here.stored()["log.md"].split()) == sorted(expected)


@pytest.mark.parametrize("flags", [LONG_KERNEL_CACHES])
@pytest.mark.parametrize("how", REWRITES)
def test_a_rewrite_is_refused_until_the_other_writers_change_is_read(here, how):
    here.sh("echo old > a.md; cat a.md")
    here.put({"a.md": "their text\n"})
    for _ in range(2):  # and the kernel repeats each of these once
        assert os.strerror(errno.ESTALE) in here.sh(REWRITES[how], code=1).stderr
    assert here.versions("a.md") == [b"old\n", b"their text\n"]

    assert here.sh(f"cat a.md; {REWRITES[how]}").stdout == "their text\n"
    assert here.stored() == {"a.md": b"mine\n"}


@pytest.mark.parametrize("flags", [LONG_KERNEL_CACHES])
@pytest.mark.parametrize("held_for", [os.O_RDONLY, os.O_RDWR], ids=["locking", "writing"])
def test_a_search_lifts_no_guard_of_one_who_holds_the_file_open(here, held_for):
    path = here.path / "a.md"
    here.sh("echo old > a.md")
    path.read_bytes()
    here.put({"a.md": "their text\n"})
    os.close(os.open(path, os.O_WRONLY))  # which asks the service
    held = os.open(path, held_for)
    try:
        assert here.sh("grep -r their .").stdout == "./a.md:their text\n"
        with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
            path.write_bytes(b"old, mine\n")
        assert here.stored() == {"a.md": b"their text\n"}
        path.write_bytes(os.read(held, 100) + b"mine\n")
    finally:
        os.close(held)
    assert here.stored() == {"a.md": b"their text\nmine\n"}


@pytest.mark.parametrize("flags", [LONG_KERNEL_CACHES])
@pytest.mark.parametrize("reader_is_first", [True, False])
def test_nor_does_a_reader_who_has_it_open_for_writing_too(here, reader_is_first):
    def next_step():
        assert reader.stdin.write(b"\n")
        return reader.stdout.readline()

    path = here.path / "a.md"
    here.sh("echo old > a.md")
    path.read_bytes()
    here.put({"a.md": "their text\n"})
    os.close(os.open(path, os.O_WRONLY))
    script = 'read _; exec 3<>"$0"; echo; read _; cat <&3'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["sh", "-c", script, path], **pipes) as reader:
        assert not reader_is_first or next_step()
        with path.open("r+b", buffering=0) as held:
            assert reader_is_first or next_step()
            assert next_step() == b"their text\n"
            with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
                path.write_bytes(b"old, mine\n")
            assert held.read() == b"their text\n"
            held.write(b"mine\n")
            assert here.sh("cat a.md").stdout == "their text\nmine\n"
    assert here.stored() == {"a.md": b"their text\nmine\n"}


def fall_behind(here, their_text):
    """This process has read a.md, and the mount has since learned of someone else's change."""
    path = here.path / "a.md"
    here.sh("echo old > a.md")
    path.read_bytes()
    here.put({"a.md": their_text})
    os.close(os.open(path, os.O_WRONLY))
    return path


def refuses_a_rewrite(path):
    try:
        path.write_bytes(b"old, mine\n")
    except OSError as error:
        return error.errno == errno.ESTALE
    return False


@pytest.mark.parametrize("flags", [LONG_KERNEL_CACHES])
@pytest.mark.parametrize("held_for", [os.O_RDONLY, os.O_RDWR], ids=["O_RDONLY", "O_RDWR"])
def test_opening_an_emptied_file_lifts_the_guard_only_after_a_refusal(here, held_for):
    path = fall_behind(here, "")
    for is_refused in (True, False):
        os.close(os.open(path, held_for))
        assert refuses_a_rewrite(path) == is_refused


@pytest.mark.parametrize("flags", [LONG_KERNEL_CACHES])
def test_reading_an_emptied_file_lifts_the_guard(here):
    path = fall_behind(here, "")
    assert path.read_bytes() == b""
    assert not refuses_a_rewrite(path)


@pytest.mark.parametrize("flags", [LONG_KERNEL_CACHES])
@pytest.mark.parametrize("holder_is_first", [True, False])
def test_a_writer_who_truncates_and_reads_back_lifts_no_guard_of_another(here, holder_is_first):
    def next_step():
        assert writer.stdin.write(b"\n")
        return writer.stdout.readline()

    path = fall_behind(here, "their text\n")
    script = (
        "import sys; input(); text = open(sys.argv[1]).read(); file = open(sys.argv[1], 'w+')\n"
        "print(); input(); file.write(text + 'more'); file.seek(0); file.read(); file.close()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-uc", script, path], **pipes) as writer:
        assert holder_is_first or next_step()
        with path.open("r+b"):
            assert not holder_is_first or next_step()
            next_step()
    assert refuses_a_rewrite(path)
    assert here.stored() == {"a.md": b"their text\nmore"}
