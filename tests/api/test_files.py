import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import agent_memory_fuse as amf
from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.api import fails, keywords

both_dialects = pytest.mark.parametrize("dialect", list(Dialect))


@both_dialects
def test_every_call(store, service):
    memory = store.scope(session="run-42")
    memory.write("user.md", "Prefers short answers.\r\n")
    memory.edit("/user.md", "short", "brief")
    memory.append("notes/log.txt", "- tea\n")
    memory.append("./notes//log.txt", "- jazz\n")
    assert memory.read("user.md") == "Prefers brief answers.\r\n"
    assert memory.list() == [amf.Entry("/notes", True, 0), amf.Entry("/user.md", False, 24)]
    memory.move("notes/", "old/notes")
    listed = [entry.path for entry in memory.list("old", recursive=True)]
    assert listed == ["/old/notes", "/old/notes/log.txt"]
    assert [(v.operation, v.author) for v in memory.history("old/notes/log.txt", limit=2)] == [
        ("renamed", "run-42"),
        ("modified", "run-42"),
    ]
    assert [hit.path for hit in memory.search("jazz")] == ["/old/notes/log.txt"]
    memory.write("old/notes/log.txt", "what it has seen moves with the file")
    memory.delete("old", recursive=True)
    assert service.files.all() == {"/user.md": b"Prefers brief answers.\r\n"}


@pytest.mark.parametrize("path", ["/a.md", "/a.txt"])
def test_a_file_never_seen_is_replaced_only_on_request(memory, service, path):
    service.files.put(path, "theirs\n")
    for glimpse in (memory.list, lambda: memory.search("theirs"), lambda: memory.append(path, "+")):
        glimpse()
        with fails("EEXIST", "read it first"):
            memory.write(path, "mine")
    memory.edit(path, "+", "-")
    with fails("EEXIST"):
        memory.write(path, "mine")
    for _ in range(2):
        service.files.put(path, "theirs again\n")
        memory.write(path, "mine", overwrite=True)
        assert service.files.all() == {path: b"mine"}


def test_a_plain_name_never_hides_a_suffixed_one(memory, service):
    service.files.put("/a.txt.amf.md", "theirs")
    memory.write("b.md", "mine")
    with fails("EEXIST"):
        memory.write("a.txt", "mine")
    with fails("EEXIST"):
        memory.move("b.md", "a.txt")
    assert memory.read("a.txt") == "theirs"


@both_dialects
@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda memory: None,
        lambda memory: memory.list(),
        lambda memory: memory.search("two"),
        lambda memory: memory.edit("a.md", "one", "1"),
        lambda memory: memory.append("a.md", "three\n"),
    ],
)
def test_only_a_read_permits_replacing_what_another_wrote(store, memory, meanwhile):
    memory.write("a.md", "one\n")
    store.scope().append("a.md", "two\n")
    meanwhile(memory)
    for text in ("one\n", "mine\n"):
        with fails("ESTALE", "read it again"):
            memory.write("a.md", text)
    with fails("ESTALE"):
        memory.delete("a.md")
    assert "two" in memory.read("a.md")
    memory.write("a.md", "mine\n")
    memory.delete("a.md")


def test_handles_of_one_session_are_separate_writers(store):
    first, second = store.scope(session="run"), store.scope(session="run")
    first.write("a.md", "one")
    second.read("a.md")
    first.write("a.md", "two")
    with fails("ESTALE"):
        second.write("a.md", "three")


def test_a_deleted_file_comes_back_only_once_that_is_known(memory, service):
    memory.write("a.md", "one")
    service.files.delete("/a.md")
    with fails("ESTALE"):
        memory.write("a.md", "two")
    with fails("ENOENT"):
        memory.read("a.md")
    memory.write("a.md", "two")


def test_merged_writes_go_on_from_the_writers_own_text(service):
    with amf.connect(**keywords(service), merge=True, cache_size=0) as store:
        memory = store.scope()
        memory.write("a.md", "- tea\n")
        service.files.put("/a.md", "- jazz\n- tea\n")
        memory.write("a.md", "- tea\n- chess\n")
        memory.write("a.md", "- tea\n- chess\n- go\n")
        assert memory.read("a.md") == "- jazz\n- tea\n- chess\n- go\n"
        service.files.put("/a.md", "- jazz\n- green tea\n- chess\n- go\n")
        with fails("ESTALE", "conflict"):
            memory.write("a.md", "- jazz\n- black tea\n- chess\n- go\n")


def test_writing_back_what_was_read_notices_a_change_elsewhere(memory, service):
    service.files.put("/a.md", "one")
    text = memory.read("a.md")
    service.files.put("/a.md", "two")
    with fails("ESTALE"):
        memory.write("a.md", text)


@pytest.mark.parametrize("save", ["write", "append"])
def test_a_merge_finds_its_base_though_the_file_was_made_anew(service, save):
    with amf.connect(**keywords(service), merge=True, cache_size=0) as store:
        memory = store.scope()
        getattr(memory, save)("a.md", "- tea\n")
        service.files.delete("/a.md")
        service.files.put("/a.md", "- jazz\n- tea\n")
        memory.write("a.md", "- tea\n- chess\n")
        assert memory.read("a.md") == "- jazz\n- tea\n- chess\n"


def test_an_edit_is_judged_on_the_newest_text(memory, service):
    memory.write("a.md", "tea")
    service.files.put("/a.md", "tea tea")
    with fails("EINVAL", "2 matches"):
        memory.edit("a.md", "tea", "jazz")
    service.files.put("/a.md", "go")
    memory.edit("a.md", "go", "chess")
    service.files.put("/a.md", "tea")
    with fails("EINVAL", "0 matches"):
        memory.edit("a.md", "chess", "chess")
    service.files.delete("/a.md")
    with fails("ENOENT"):
        memory.edit("a.md", "tea", "jazz")


def test_an_edit_that_misses_by_its_line_ends_is_told_so(memory):
    memory.write("a.md", "tea\r\njazz\r\n")
    with fails("EINVAL", "0 matches.*CRLF"):
        memory.edit("a.md", "tea\njazz", "chess")


def test_an_edit_ends_if_the_service_refuses_the_version_that_it_shows(memory, service):
    memory.write("a.md", "tea")
    service.inject(faults.refuse(409, "PRECONDITION_FAILED"), "UpdateItem", times=None)
    with fails("ESTALE"):
        memory.edit("a.md", "tea", "jazz")


def test_a_change_of_a_file_just_saved_takes_one_request(memory, service):
    memory.write("a.md", "one")
    before = service.count()
    memory.edit("a.md", "one", "two")
    memory.append("a.md", "three")
    memory.write("a.md", "four")
    assert service.count() - before == 3


@both_dialects
def test_parallel_edits_and_appends_land_once_despite_faults(store, service):
    service.files.put("/a.md", "END\n")
    chance = random.Random(1)
    kinds = [faults.throttle(), faults.drop(applied=True), faults.server_error(applied=False)]
    service.choose(lambda _: chance.choice(kinds) if chance.random() < 0.1 else None)

    def work(writer):
        memory = store.scope()
        for step in range(4):
            memory.edit("a.md", "END", f"e{writer}.{step}\nEND")
            memory.append("a.md", f"a{writer}.{step}\n")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    expected = [f"{kind}{w}.{s}" for kind in "ea" for w in range(4) for s in range(4)]
    assert sorted(service.files.get("/a.md").decode().split()) == sorted(["END", *expected])


@pytest.mark.parametrize(
    ("error", "call", "arguments"),
    [
        ("ENOENT", "read", ["none.md"]),
        ("ENOENT", "list", ["none"]),
        ("ENOENT", "delete", ["none.md"]),
        ("ENOENT", "history", ["none.md"]),
        ("ENOENT", "search", ["tea", "none"]),
        ("ENOENT", "move", ["none.md", "c.md"]),
        ("EISDIR", "read", ["d"]),
        ("EISDIR", "read", [""]),
        ("EISDIR", "write", ["d", "x"]),
        ("EISDIR", "append", ["/", "x"]),
        ("EISDIR", "edit", ["d", "x", "y"]),
        ("EISDIR", "delete", ["d"]),
        ("EISDIR", "write", ["new/", "x"]),
        ("EISDIR", "append", ["new/", "x"]),
        ("ENOTDIR", "move", ["a.md", "new/"]),
        ("ENOTDIR", "list", ["a.md"]),
        ("ENOTDIR", "list", ["a.md/x"]),
        ("ENOTDIR", "read", ["a.md/x"]),
        ("ENOTDIR", "edit", ["d/b.md/x/y.md", "x", "y"]),
        ("ENOTDIR", "delete", ["a.md/x"]),
        ("ENOTDIR", "move", ["a.md/x", "y.md"]),
        ("ENOTDIR", "append", ["a.md/b.md", "x"]),
        ("ENOTDIR", "move", ["d", "a.md/d"]),
        ("EEXIST", "move", ["a.md", "d/b.md"]),
        ("EEXIST", "move", ["a.md", "d"]),
        ("EINVAL", "move", ["d", "d/e"]),
        ("EINVAL", "move", ["/", "e"]),
        ("EINVAL", "delete", ["/"]),
        ("EINVAL", "read", ["d/../a.md"]),
        ("EINVAL", "write", ["a\0.md", "x"]),
        ("EINVAL", "write", ["c.amf.md", "x"]),
        ("EINVAL", "search", ["x" * 1001]),
        ("EPERM", "move", ["d", ".git"]),
        ("EROFS", "write", [".amf/errors.md", "x"]),
        ("EILSEQ", "write", ["c.md", "\ud800"]),
        ("EFBIG", "append", ["a.md", "x" * 102_400]),
        ("EFBIG", "edit", ["a.md", "a", "x" * 102_401]),
        ("ENAMETOOLONG", "write", ["/x" * 600, "x"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_has_the_mounts_errno_and_changes_nothing(
    memory, service, error, call, arguments
):
    files = {"/a.md": b"a", "/d/b.md": b"b", "/d/c.md": b"c"}
    service.files.put_all(files)
    with fails(error):
        getattr(memory, call)(*arguments)
    assert service.files.all() == files


def test_a_folder_with_a_changed_file_is_left_whole(memory, service):
    for name in "abc":
        memory.write(f"d/{name}.md", name)
    service.files.put("/d/b.md", "theirs")
    with fails("ESTALE", "/d/b.md"):
        memory.delete("d", recursive=True)
    assert len(service.files.all()) == 3


def test_a_move_that_stops_says_how_far_it_got(memory, service):
    service.files.put_all({"/d/a.md": "a", "/d/b.md": "b"})
    service.inject(faults.refuse(403, "OTSAuthFailed"), "UpdateItem", skip=1, times=None)
    with fails("EACCES", "1 of 2 files"):
        memory.move("d", "e")
    assert service.files.all() == {"/d/a.md": b"a", "/e/b.md": b"b"}


def test_a_size_is_judged_on_the_newest_text(memory, service):
    for change in (memory.append, lambda path, text: memory.edit(path, "end", text)):
        memory.write("a.md", "end".rjust(100 * 1024), overwrite=True)
        with fails("EFBIG"):
            change("a.md", "more")
        service.files.put("/a.md", "end")
        change("a.md", "more")
        assert service.files.get("/a.md").endswith(b"more")
