"""A save that can't be stored fails where a shell sees it, changes nothing, and is recovered."""

import errno
import json
import os

import pytest

from tests.support.mounts import both_dialects
from tests.support.place import fails_with

pytestmark = both_dialects

REFUSED = {
    "too large, one write": (r"printf %0150000d 0", errno.EFBIG),
    "too large, a stream": (r"head -c 150000 /dev/zero", errno.EFBIG),
    "not UTF-8": (r"printf 'caf\351 au lait\n'", errno.EILSEQ),
    "not UTF-8 after good text": (r"{ echo good; printf '\377'; }", errno.EILSEQ),
}


@pytest.mark.parametrize("redirect", [">", ">>"])
@pytest.mark.parametrize("case", REFUSED)
def test_a_redirect_fails_and_leaves_content_and_history_untouched(here, case, redirect):
    command, number = REFUSED[case]
    here.write({"a.md": "old\n"})
    for name in ("a.md", "new.md"):
        assert os.strerror(number) in here.sh(f"{command} {redirect} {name}", code=1).stderr
    assert here.sh("ls; cat a.md; stat -c %s a.md").stdout == "a.md\nold\n4\n"
    here.sh("echo next >> a.md")
    assert here.versions("a.md") == [b"old\n", b"old\nnext\n"]
    assert list(here.stored()) == ["a.md"]


def test_a_file_of_exactly_the_limit_is_stored(here):
    here.sh("printf %0102400d 0 > a.md")
    assert here.versions("a.md") == [b"0" * 102400]


def test_a_character_may_be_split_across_writes(here):
    here.sh(r"printf '\350\256\260\360\237\247\240' | dd bs=1 of=a.md")
    assert here.versions("a.md") == ["\u8bb0\U0001f9e0".encode()]


def test_a_character_left_incomplete_fails_the_close(here):
    here.write({"a.md": "old\n"})
    with fails_with(errno.EILSEQ):
        (here / "a.md").write_bytes(b"cut \xe8\xae")
    assert (here / "a.md").read_text() == "old\n"
    assert here.recovered() == [("a.md", b"cut \xe8\xae")]


def test_a_new_file_at_the_quota_fails_at_once(service, mounts):
    service.files.put_all({"/a.md": "old\n", "/b.md": "b\n"})
    mount = mounts.start(service, "--max-files", "2")
    assert os.strerror(errno.ENOSPC) in mount.sh("echo c > c.md", code=1).stderr
    assert len(service.files.history()) == 2
    mount.sh("sed -i s/old/new/ a.md && rm b.md && echo c > c.md")
    assert service.files.all() == {"/a.md": b"new\n", "/c.md": b"c\n"}


def test_what_a_tool_wrote_before_its_rename_was_refused_comes_back(here):
    here.write({"a.md": "old\n"})
    assert here.sh(r"sed -i 's/old/caf\xe9/' a.md", code=None).returncode != 0
    assert os.listdir(here.path) == ["a.md"]
    assert here.versions("a.md") == [b"old\n"]
    copies = json.loads(here.mount.cli("recover", "list", "--json").stdout)
    (copy,) = [copy for copy in copies if copy["path"] == f"{here.prefix}a.md"]
    assert os.fsencode(here.mount.cli("recover", "show", copy["id"]).stdout) == b"caf\xe9\n"


def test_a_change_between_open_and_close_is_refused_and_recovered(here):
    here.write({"a.md": "old\n"})
    with fails_with(errno.ESTALE), open(here / "a.md", "w") as file:
        file.write("mine\n")
        here.put({"a.md": "their text\n"})
    assert (here / "a.md").read_text() == "their text\n"
    assert here.versions("a.md") == [b"old\n", b"their text\n"]
    assert here.recovered() == [("a.md", b"mine\n")]
