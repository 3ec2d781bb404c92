"""How a search follows the scope. tests/search has the ranking."""

import json

import pytest

import agent_memory_fuse as amf
from agent_memory_fuse.model.items import Dialect
from tests.support.api import keywords
from tests.support.mounts import PROGRAM, environment, run


def found(memory, *arguments):
    return sorted(hit.path for hit in memory.search(*arguments))


@pytest.mark.parametrize("dialect", list(Dialect))
def test_it_follows_other_writers_and_fetches_only_what_changed(service):
    service.files.put_all({f"/d/{number}.md": f"jazz {number}" for number in range(60)})
    service.files.put_all({"/a.md": "tea", "/b.md": "tea", "/c.md": "tea"})
    with amf.connect(**keywords(service), content_ttl=0, cache_size="1MiB") as store:
        memory = store.scope()
        assert found(memory, "tea") == ["/a.md", "/b.md", "/c.md"]
        service.files.put("/a.md", "coffee")
        service.files.delete("/b.md")
        service.files.rename("/c.md", "/d/c.md")
        before = service.count()
        assert found(memory, "tea") == ["/d/c.md"]
        assert service.count() - before == 2
        assert found(memory, "tea coffee", "d") == ["/d/c.md"]
        assert found(memory, "tea coffee", "a.md") == ["/a.md"]


def test_a_warm_search_is_free_and_misses_no_change_made_in_this_process(service):
    with amf.connect(**keywords(service), content_ttl="1h") as store:
        memory, other = store.scope(), store.scope()
        assert found(memory, "tea") == []
        memory.write("a.md", "tea")
        before = service.count()
        assert found(memory, "tea") == ["/a.md"]
        assert service.count() == before
        other.write("b.md", "tea")
        assert found(memory, "tea") == ["/a.md", "/b.md"]


@pytest.mark.parametrize("first", ["/", "a.md"])
def test_repeated_searches_still_see_the_next_change(memory, first):
    for change, expected in [
        (lambda: memory.write("a.md", "tea"), ["/a.md"]),
        (lambda: memory.write("b.md", "tea"), ["/a.md", "/b.md"]),
        (lambda: memory.edit("a.md", "tea", "jazz"), ["/b.md"]),
        (lambda: memory.delete("b.md"), []),
    ]:
        change()
        assert found(memory, "tea", first) == found(memory, "tea", first)
        assert found(memory, "tea") == found(memory, "tea") == expected


def test_the_command(service, tmp_path):
    service.files.put_all({"/n/ada.md": "\n\nAda drinks \x1b[2Jtea.\r\n", "/bob.md": "Bob drinks."})

    def search(*arguments, **how):
        return run([PROGRAM, "search", *service.flags, *arguments], environment(tmp_path), **how)

    [hit] = json.loads(search("what does Ada drink?", "--json", "--limit", "1").stdout)
    assert hit.pop("score") > 0
    assert hit == {"path": "/n/ada.md", "line": 3, "text": "Ada drinks \x1b[2Jtea."}
    assert search("drink", "n").stdout == "/n/ada.md:3\n    Ada drinks \\x1b[2Jtea.\n"
    assert "no file or folder /none" in search("drink", "none", code=4).stderr


def test_the_command_through_a_mount(tmp_path):
    search = "agent-memory-fuse search tea"
    script = f"cd {tmp_path}/m; mkdir n; echo tea >n/a.md; echo tea >b.md; {search} n; rm n/a.md"
    command = [
        PROGRAM,
        "run",
        "--local",
        tmp_path / "m",
        "--",
        "sh",
        "-ec",
        f"{script}; {search} .",
    ]
    assert run(command, environment(tmp_path)).stdout == "/n/a.md:1\n    tea\n/b.md:1\n    tea\n"
