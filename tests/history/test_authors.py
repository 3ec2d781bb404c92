"""`--session` selects any name that a client may have written under."""

import json

import pytest


@pytest.mark.parametrize(
    ("author", "typed"),
    [
        ("bob\x1b[0m", "bob\x1b[0m"),
        ("bob\x1b[0m", r"bob\x1b[0m"),
        ("bob\n", "bob\n"),
        ("bob\n", r"bob\n"),
        (r"corp\nina", r"corp\nina"),
        ("ada", " ada\r"),
        pytest.param("x" * 20_000, "x" * 20_000, id="long"),
    ],
)
def test_it_selects_that_author_and_no_other(service, mounts, author, typed):
    service.files.put("/theirs.md", "text", author)
    service.files.put("/other.md", "text", "bob")
    listed = mounts.cli("history", *service.flags, "--session", typed, "--json").stdout
    assert [version["author"] for version in json.loads(listed)] == [author]
    mounts.cli("undo", *service.flags, "--session", typed, "--yes")
    assert list(service.files.all()) == ["/other.md"]


@pytest.mark.parametrize(("typed", "cause"), [(" ", "is empty"), ("a\udcff", "not UTF-8")])
def test_what_can_be_no_name_is_refused(mounts, typed, cause):
    assert cause in mounts.cli("undo", "--local", "--session", typed, code=4).stderr
