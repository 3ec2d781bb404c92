import random

import pytest

from agent_memory_fuse.search import words
from agent_memory_fuse.search.index import TextIndex


def index_of(files):
    index = TextIndex()
    for path, text in files.items():
        index.put(path, text, text.encode())
    return index


def find(index, query, limit=10):
    expression = words.expression(query)
    return index.find(expression, "/", limit) if expression else []


FILES = {
    "/ada.md": "Ada drinks green tea.",
    "/filler.md": "What does it do? What does it want?",
    "/zh.md": "她每天早上喝绿茶",
    "/zh-apart.md": "茶色的绿叶在山上",
    "/ja.md": "彼女はｺｰﾋｰと猫が好きです",
    "/ko.md": "그녀는 커피를 좋아한다",
    "/hi.md": "उसे चाय पसंद है",
    "/fr.md": "\ufeffLe CAFÉ, Straße",
    "/code.md": "用Python写 api_key NEAR",
    "/projects/atlas.md": "Ship in May.",
}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("what does Ada drink?", ["/ada.md"]),
        ("drinking", ["/ada.md"]),
        ("what does", ["/filler.md"]),
        ("绿茶", ["/zh.md", "/zh-apart.md"]),
        ("猫", ["/ja.md"]),
        ("コーヒー", ["/ja.md"]),
        ("커피", ["/ko.md"]),
        ("चाय", ["/hi.md"]),
        ("cafe", ["/fr.md"]),
        ("strasse", ["/fr.md"]),
        ("python", ["/code.md"]),
        ("api_key", ["/code.md"]),
        ("atlas", ["/projects/atlas.md"]),
        ('NEAR("x" words:* ^', ["/code.md"]),
        ("tea NOT ada", ["/ada.md"]),
        ("?! ", []),
    ],
)
def test_a_question_finds_its_files(query, expected):
    assert [hit.path for hit in find(index_of(FILES), query)] == expected


def test_no_query_is_syntax():
    index, chance = index_of(FILES), random.Random(1)
    pieces = [*"\"'*^:(){}+-,\0\u0301\u30fb\u3099 茶", "AND", "OR", "NOT", "NEAR", "words"]
    for _ in range(300):
        query = "".join(chance.choices(pieces, k=6)) + " atlas"
        assert "/projects/atlas.md" in [hit.path for hit in find(index, query)], query


def test_words_that_stand_together_rank_first():
    filler = "nothing here\n" * 8
    others = {f"/{number}.md": filler for number in range(5)}
    files = {"/a.md": f"green\n{filler}tea\n", "/b.md": f"{filler}green\ntea\n", **others}
    [hit] = find(index_of(files), "green tea", limit=1)
    assert (hit.path, hit.line, hit.text) == ("/b.md", 9, "green\ntea")


@pytest.mark.parametrize("filler", ["word ", "字", " ", "\n", "line\r\n"])
def test_a_passage_is_short_and_holds_the_match(filler):
    text = f"start {filler * 20_000} needle {filler * 9_000} end"
    [hit] = find(index_of({"/a.md": text}), "needle")
    assert "needle" in hit.text
    assert len(hit.text) <= 2000
    assert hit.text.split("\n")[0] in text.split("\n")[hit.line - 1]


def test_changes_leave_what_a_new_index_would_hold():
    index, files, chance = TextIndex(), {}, random.Random(1)
    for _ in range(200):
        path = f"/{chance.randrange(12)}.md"
        files[path] = "\n".join(chance.choices(["tea", "jazz", "茶", "go", "a", "b"], k=6))
        index.put(path, "", files[path].encode())
        if chance.random() < 0.3:
            index.remove(path)
            del files[path]
    assert find(index, "tea 茶") == find(index_of(files), "tea 茶") != []
