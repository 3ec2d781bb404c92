"""Old versions as differences: their size, their bound, and erasing them."""

import random
import re
import subprocess

import pytest

from agent_memory_fuse.local.storage import contents

WORD = re.compile(rb"<\d+>")


def rows(api, query):
    with api.harness.service.database.transaction(write=False) as sql:
        return sql.execute(query).fetchall()


def on_disk(api):
    [(path,)] = rows(api, "SELECT file FROM pragma_database_list WHERE name = 'main'")
    # By another process, since closing the file here would drop SQLite's locks.
    return subprocess.check_output(["cat", path, f"{path}-wal"])


def longest_chain(api):
    bases = dict(rows(api, "SELECT sha256, base FROM contents"))

    def length(digest):
        return 1 + length(bases[digest]) if bases[digest] else 0

    return max(map(length, bases), default=0)


@pytest.mark.parametrize("place", [0, 0.5, 1], ids=["start", "middle", "end"])
def test_a_thousand_small_additions_take_little_room(current, place):
    lines, chance = [], random.Random(1)
    for _ in range(1000):
        lines.insert(int(len(lines) * place), chance.randbytes(50).hex())
        current.files.put("/log.md", "".join(lines))
    assert len(on_disk(current)) < 8 * 2**20
    assert rows(current, "SELECT sum(length(data)) FROM contents") < [(4 * 100_000,)]
    assert longest_chain(current) == contents.MAX_CHAIN
    oldest = current.files.history()[0]
    assert current.GetItemVersion(versionId=oldest.id, view="full")["content"] in lines


def test_saving_by_rename_is_as_cheap(current):
    current.files.put("/a.md", "x" * 1000)
    new = current.AddItem(path="/new.md", content="x" * 1000 + "y")
    current.UpdateItem(itemId=new["itemId"], path="/a.md", overwrite=True)
    assert rows(current, "SELECT sum(length(data)) FROM contents") == [(1001,)]
    assert current.files.contents("/a.md")[0] == b"x" * 1000


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_and_redactions_leave_the_rest_whole_and_erase_what_is_gone(
    current, seed, monkeypatch
):
    monkeypatch.setattr(contents, "MAX_CHAIN", 5)
    chance, files, live, written = random.Random(seed), current.files, {}, []

    def check():
        history = files.history()
        stored = [content for v, content in zip(history, written, strict=True) if v.sha256]
        assert [content for content in files.contents(None) if content is not None] == stored
        assert files.all() == live
        assert longest_chain(current) <= 5
        assert not rows(current, "SELECT 1 FROM items JOIN contents USING (sha256) WHERE base > ''")
        return set(WORD.findall(b"".join([*stored, *live.values()])))

    for number in range(300):
        path, luck = f"/{chance.randrange(8)}.md", chance.random()
        if luck < 0.05 and live.pop(path, None) is not None:
            files.delete(path)
            written.append(None)
            continue
        if luck < 0.2 and written:
            live[path] = chance.choice(written) or b""  # an undo, or a copy
        else:
            lines = live.get(path, b"").splitlines(keepends=True)
            at, line = chance.randint(0, len(lines)), f"<{number}>{'é' * chance.choice([2, 90])}\n"
            lines[at : at + chance.choice([0, 0, 1, 2])] = [line.encode()]
            live[path] = b"".join(lines)
        files.put(path, live[path])
        written.append(live[path])
    check()
    for count, version in enumerate(chance.sample(files.history(), len(written)), 1):
        current.RedactItemVersion(versionId=version.id)
        if count % 20 == 0:
            assert set(WORD.findall(on_disk(current))) <= check()


def test_a_damaged_difference_is_never_served(current):
    current.files.put("/a.md", "one two three")
    current.files.put("/a.md", "one 2 three")
    with current.harness.service.database.transaction(write=True) as sql:
        sql.execute("UPDATE contents SET head = head - 1 WHERE base IS NOT NULL")
    with current.refused(500, "OTSInternalServerError"):
        current.GetItemVersion(versionId=current.files.history()[0].id, view="full")
