"""An edit builds on a pulled text only if its writer can have seen it."""

import os
import time

import pytest

from agent_memory_fuse.merge.similarity import last_seen
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.sync.plan.steps import Wishes
from agent_memory_fuse.sync.scan.folder import CLOCK_TICK
from tests.sync.places import changes, problems, read


@pytest.fixture
def dialect():
    return Dialect.CURRENT


def in_place(file, text):
    file.write_text(text)


def by_rename(file, text):
    file.with_name(".new").write_text(text)
    os.rename(file.with_name(".new"), file)


def made_anew(file, text):
    file.unlink()
    file.write_text(text)


@pytest.mark.parametrize("write", [in_place, by_rename, made_anew])
@pytest.mark.parametrize("reads_back", [False, True])
@pytest.mark.parametrize("is_watching", [False, True])
async def test_what_the_writer_did_not_see_stays(here, scope, write, reads_back, is_watching):
    await here.start_with({"a.md": "- tea\n"})
    scope.put("/a.md", "- tea\n- jazz\n")
    if not is_watching:
        await here.sync()
    async with here.syncer() as syncer:
        for text in ("- tea\n- chess\n", "- tea\n- chess\n- go\n"):
            time.sleep(CLOCK_TICK)
            await syncer.sync(Wishes())
            write(here / "a.md", text)
            if reads_back:
                read(here / "a.md")
            for dry_run in (True, False):
                report = await syncer.sync(Wishes(dry_run=dry_run))
                assert (changes(report), report.unseen_pulls) == (["merge /a.md"], ["/a.md"])
    assert here.files()["a.md"] == scope.get("/a.md") == b"- tea\n- jazz\n- chess\n- go\n"


@pytest.mark.parametrize(
    ("write", "is_watching"), [(in_place, False), (in_place, True), (by_rename, True)]
)
async def test_after_a_read_the_edit_is_taken_as_it_is(here, scope, write, is_watching):
    await here.start_with({"a.md": "- tea\n"})
    scope.put("/a.md", "- tea\n- jazz\n")
    if not is_watching:
        await here.sync()
    async with here.syncer() as syncer:
        await syncer.sync(Wishes())
        read(here / "a.md")
        write(here / "a.md", "- tea\n- chess\n")
        assert changes(await syncer.sync(Wishes())) == ["push /a.md"]


async def test_so_is_the_text_from_before(here, scope):
    await here.start_with({"a.md": "- tea\n"})
    scope.put("/a.md", "- tea\n- jazz\n")
    await here.sync()
    by_rename(here / "a.md", "- tea\n")
    assert changes(await here.sync()) == ["push /a.md"]


@pytest.mark.parametrize(
    ("texts", "edit", "base"),
    [
        (["tea", "tea/jazz"], "tea/chess", 0),
        (["tea", "tea/jazz"], "jazz/chess", 1),
        (["tea", "tea/jazz"], "tea/Jazz and blues", 1),
        (["tea", "tea/jazz/go"], "tea/go", 1),
        (["tea", "tea/she likes jazz"], "tea/she likes chess", 0),
        (["tea", "tea/call Bob on Monday"], "tea/call Bob on Friday", 1),
        (["port 80", "port 81"], "port 80/retry 81 times", 0),
        (["tea/jazz", "tea"], "tea/jazz/chess", 0),
        (["tea/jazz", "tea"], "tea/chess", 1),
        (["", "---/day: 1/---/# Day/a"], "---/day: 1/---/# Day/b", 0),
        (["tea", "tea/jazz", "tea/jazz/go"], "tea/jazz/chess", 1),
        (["tea", "tea/jazz/go", "tea/go"], "tea/chess", 0),
        (["tea", "go", "go/tea"], "tea/chess", 0),
    ],
)
def test_what_the_text_shows(texts, edit, base):
    *texts, edit = (text.replace("/", "\n").encode() for text in (*texts, edit))
    assert last_seen(texts, edit) == base


async def test_a_file_that_was_pulled_is_not_begun_anew_over_it(here, scope):
    await here.sync()
    scope.put("/day.md", "# Day\n- a\n")
    await here.sync()
    in_place(here / "day.md", "# Day\n- b\n")
    assert problems(await here.sync("push", code=1)) == {"/day.md": "both_changed"}
    await here.sync()
    assert scope.get("/day.md") == b"# Day\n- a\n- b\n"


async def test_a_file_that_does_not_merge_gets_a_copy(here, other):
    await here.start_with({"a.json": '["tea"]'})
    await other.sync()
    other.write({"a.json": '["tea", "jazz"]'})
    await other.sync()
    await here.sync()
    by_rename(here / "a.json", '["tea", "chess"]')
    assert (await here.sync(code=1)).conflicts
    assert sorted(here.files().values()) == [b'["tea", "chess"]', b'["tea", "jazz"]']
