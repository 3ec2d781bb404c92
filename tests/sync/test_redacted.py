"""A secret that was redacted doesn't go up again, though an agent remembers it."""

import pytest

from agent_memory_fuse.sync.state.fingerprints import fingerprint, redacted_in
from tests.sync.places import changes, problems, write_files

KEY = "sk-4f9a1c77e0b2"
LEAKED, CLEAN = f"- tea\n- the key is {KEY}\n", "- tea\n"


def is_stored(scope):
    return any(KEY.encode() in text for text in scope.contents(None) if text)


@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize("text", [LEAKED, LEAKED + "- go\n", f"- tea\n- deploy with {KEY}\n"])
async def test_an_edit_does_not_undo_the_pull_that_took_it_out(here, scope, text, has_read):
    await here.start_with({"a.md": LEAKED})
    [leak] = scope.history("/a.md")
    scope.put("/a.md", CLEAN)
    await here.sync()
    scope.redact(leak)
    here.write({"a.md": text}) if has_read else write_files(here.path, {"a.md": text})
    await here.sync(code=None)
    assert not is_stored(scope)
    here.write({"a.md": "- tea\n- chess\n"})
    assert changes(await here.sync()) == ["push /a.md"]


async def test_a_rename_does_not_bring_back_a_file_that_was_deleted_for_it(here, scope):
    await here.start_with({"a.md": LEAKED, "b.md": "b"})
    [leak] = scope.history("/a.md")
    scope.delete("/a.md")
    scope.redact(leak)
    here.rename("a.md", "z.md")
    for dry_run in (True, False, False):
        report = await here.sync(code=1, dry_run=dry_run)
        assert (problems(report)["/z.md"], report.changes) == ("both_changed", [])
    (here / "z.md").unlink()
    await here.sync()


@pytest.mark.parametrize(
    ("content", "is_found"),
    [(b"a\nb", True), (b"xa\r\nby", True), (b"xa\nb", True), (b"b\na", False), (b"a", False)],
)
def test_a_fingerprint_matches_the_text_anywhere(content, is_found):
    assert bool(redacted_in(content, dict([fingerprint(b"a\nb", "salt")]))) == is_found
