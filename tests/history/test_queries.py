"""Logs, versions and snapshots, read from the local service."""

import pytest

from agent_memory_fuse.history import queries
from agent_memory_fuse.history.archive import NO_HISTORY, Archive
from agent_memory_fuse.history.snapshot import open_snapshot
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError
from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.mounts import both_dialects
from tests.support.traits import Trait

pytestmark = both_dialects


@pytest.fixture
def world(world, dialect, traits):
    """Nothing orders the versions of different files if each counts its own and times tie."""
    if dialect is Dialect.LEGACY and traits == {Trait.WHOLE_SECONDS}:
        world.avoid_ties()
    return world


async def log(world, path, **filters):
    entries = (await queries.log(world.archive, path, **filters)).versions
    return "; ".join(f"{entry.operation} {entry.path[1:-3]}" for entry in entries)


async def show(world, path, which):
    return (await queries.show(world.archive, path, which)).content.decode()


async def test_a_files_history_follows_renames_and_spans_deletions(world):
    await world.play("put x 1; mv x a; rm a; put a 2; mv a old; put old 3; put a 4; put b 5")
    assert await log(world, "/a.md") == (
        "created a; renamed old; created a; deleted a; renamed a; created x"
    )
    assert await log(world, "/old.md") == "modified old; renamed old; created a"
    assert await log(world, "/x.md") == "deleted a; renamed a; created x"
    with pytest.raises(ConfigError, match="has no history"):
        await log(world, "/never.md")


async def test_a_folders_activity_is_filtered(world):
    await world.play("put f/a 1; put fellow 2; !put f/a 3")
    since = world.now()
    await world.play("mv f/a out; put f/g/b 4; !rm f/g/b; put f/c 5; put out 6")
    world.distort(lambda vs: [v | {"path": None} if v["operation"] == "deleted" else v for v in vs])
    newest = "created f/c; deleted f/g/b; created f/g/b; renamed out"
    assert await log(world, "/f") == f"{newest}; modified f/a; created f/a"
    assert await log(world, "/f", since=since) == await log(world, "/f", limit=4) == newest
    assert await log(world, "/f", session="other") == "deleted f/g/b; modified f/a"
    assert await log(world, "/", session="agent", limit=2) == "modified out; created f/c"
    assert await log(world, "/f/g") == "deleted f/g/b; created f/g/b"


async def test_long_history_is_read_whole_but_only_when_needed(world, dialect):
    for number in range(230):
        world.files.put("/busy.md", str(number))
    await world.play("put a 1; put a 2")
    assert len((await queries.log(world.archive, "/")).versions) == 232
    world.service.log.clear()
    assert (await queries.compare(world.archive, "/a.md", None)).old.content == b"1"
    if world.service.traits & {Trait.ODD_PAGES, Trait.SLOW}:  # They take more requests.
        return
    assert world.service.count("ListItemVersions") == 1
    if dialect is Dialect.CURRENT:
        assert await log(world, "/", limit=2) == "modified a; created a"
        assert world.service.count("ListItemVersions") == 2


async def test_a_time_means_what_had_the_path_and_else_the_file_under_its_old_name(world):
    early = world.now()
    await world.play("put a A; put b B; put c C")
    then = world.now()
    await world.play("mv a t; mv b a; mv t b; mv c d; put d D")
    assert [await show(world, f"/{name}.md", then) for name in "abcd"] == ["A", "B", "C", "C"]
    with pytest.raises(ConfigError, match="did not exist at"):
        await show(world, "/a.md", early)


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        ("put a 1", None, b"1"),
        ("put a 1; put a 2; put a 3", b"2", b"3"),
        ("put a 1; put a 2; rm a", b"2", None),
        ("put a 1; rm a; put a 2; rm a; put a 3", b"2", b"3"),
        ("put a 1; mv a b; put b 2", b"1", None),
    ],
)
async def test_the_previous_version(world, script, old, new):
    await world.play(script)
    comparison = await queries.compare(world.archive, "/a.md", None)
    assert [side and side.content for side in (comparison.old, comparison.new)] == [old, new]


async def test_redacted_deleted_and_purged_versions_are_refused_but_an_empty_one_shows(world):
    world.files.put("/a.md", "")
    await world.play("put a secret")
    then = world.now()
    await world.play("rm a")
    empty, secret, deletion = world.files.history()
    world.files.redact(secret)
    assert await log(world, "/a.md") == "deleted a; modified a; created a"
    assert await show(world, "/a.md", empty.id) == ""
    for which, cause in [(secret.id, "redacted"), (then, "redacted"), (deletion.id, "a deletion")]:
        with pytest.raises(ConfigError, match=cause):
            await show(world, "/a.md", which)
    world.service.inject(faults.refuse(404, "NOT_FOUND"), "GetItemVersion")
    with pytest.raises(ConfigError, match="no longer has the content"):
        await show(world, "/a.md", empty.id)


async def test_a_failed_listing_is_not_an_empty_history(world):
    await world.play("put a 1; put b 2")
    world.service.inject(faults.refuse(400, "VALIDATION_ERROR"), "ListItemVersions", times=None)
    await world.look()
    with pytest.raises(StoreError):
        await log(world, "/")


async def test_an_empty_scope_whose_dialect_is_unknown(world):
    assert await log(world, "/") == await log(world, "/", limit=1) == ""


async def test_generated_files_with_no_history_show_their_present_version(world):
    world.service.create_store("chat", "messages")
    world.service.files_in(store="chat").put("/a.md", "made")
    world.service.inject(faults.refuse(400, "INVALID_PARAMETER"), "ListItemVersions", times=None)
    async with world.service.connect(store="chat") as connection:
        for path in ("/", "/a.md"):
            answer = await queries.log(Archive(connection.store), path, limit=5)
            assert [(entry.path, entry.author) for entry in answer.versions] == [("/a.md", None)]
            assert NO_HISTORY in answer.notes
        if (await connection.store.get("/a.md", with_content=False)).seq == 1:  # known to be new
            comparison = await queries.compare(Archive(connection.store), "/a.md", None)
            assert (comparison.old, NO_HISTORY in comparison.notes) == (None, True)
        snapshot = await open_snapshot(connection.store, world.now())
        assert (await snapshot.get("/a.md", with_content=True)).content == b"made"


async def test_the_suffix_is_hidden_unless_both_names_exist(world):
    for number, path in enumerate(["/a.json.amf.md", "/b.json.amf.md", "/b.json"], start=1):
        world.files.put(path, str(number))
    entries = (await queries.log(world.archive, "/")).versions
    assert [entry.path for entry in entries] == ["/b.json", "/b.json.amf.md", "/a.json"]
    assert [await show(world, entry.path, entry.version) for entry in entries] == ["3", "2", "1"]


async def test_a_redaction_names_where_the_bytes_remain(world):
    await world.play("put a key; put copy key; put a key+more")
    first, copy, _ = world.files.history()
    assert (await queries.exposure(world.archive, "/a.md", first.id)).warnings == [
        "the live file /a.md still holds these bytes",
        "the live file /copy.md still holds these bytes",
        f"version {copy.id} of /copy.md still holds these bytes",
    ]


async def test_a_snapshot_leaves_out_and_logs_what_is_lost(world, caplog):
    await world.play("put gone 1; put live 2; put later 3; put fine 4")
    then = world.now()
    await world.play("put gone 5; put later 6")
    gone, live, later, *_ = world.files.history()
    world.files.redact(gone)
    world.files.redact(live)
    snapshot = await open_snapshot(world.store, then)
    world.files.redact(later)
    await world.play("put fine 7")
    page = await snapshot.list_page("/", with_content=True)
    contents = {item.path: item.content for item in page.items}
    assert contents == {"/fine.md": b"4", "/later.md": None, "/live.md": b"2"}
    assert f"/gone.md is left out: version {gone.id} is redacted" in caplog.text
    with pytest.raises(StoreError, match="redacted or purged"):
        await snapshot.get("/later.md", with_content=True)
    with pytest.raises(StoreError) as refusal:
        await snapshot.delete(page.items[0])
    assert refusal.value.reason is Reason.READ_ONLY_STORE


async def test_a_snapshot_lists_in_pages(world):
    names = [f"/f/{number:02}.md" for number in range(25)]
    world.files.put_all(dict.fromkeys([*names, "/f/g/deep.md", "/f.md", "/f0.md"], "x"))
    snapshot = await open_snapshot(world.store, world.now())
    first = await snapshot.list_page("/f", shallow=True, with_content=True)
    rest = await snapshot.list_page("/f", shallow=True, with_content=True, token=first.next_token)
    assert [item.path for item in first.items + rest.items] == names
    assert (len(first.items), rest.folders, rest.next_token) == (20, ["/f/g"], None)
