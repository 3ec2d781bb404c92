"""`model.store.Store`, and the facts about the service on which its promises rest."""

import pytest

from agent_memory_fuse.model.errors import Reason
from agent_memory_fuse.model.items import Dialect, Operation, sha256
from tests.client.scripted import fails
from tests.contract.listing import files_in, history, identities, list_all, pages_of


@pytest.mark.parametrize(
    "content",
    [b"", '\ufeff"é"\r\n\t😀\\'.encode(), b"x" * 102_400],
    ids=["empty", "odd", "largest"],
)
async def test_content_comes_back_byte_for_byte(store, open_scope, content):
    made = await store.create("/a.md", content)
    assert (made.sha256, made.size, made.content) == (sha256(content), len(content), None)
    assert await store.get("/a.md", with_content=False) == made
    async with open_scope() as newcomer:
        assert newcomer.store.dialect is None
        assert (await newcomer.store.get("/a.md", with_content=True)).content == content
        assert newcomer.store.dialect is store.dialect


@pytest.mark.parametrize("path", ["/a.md", "/a.json", "/" + "a" * 1100 + ".md"], ids=len)
async def test_a_missing_file_is_none(store, path):
    assert await store.get(path, with_content=True) is None


async def test_a_missing_store_is_not_a_missing_file(open_scope):
    async with open_scope(store="no_such_store_7f3a") as connection:
        with fails(Reason.STORE_NOT_FOUND):
            await connection.store.get("/a.md", with_content=False)


async def test_paths_are_normalised_and_case_sensitive(store):
    assert (await store.create("/e\u0301.md", b"")).path == "/é.md"
    assert await store.get("/e\u0301.md", with_content=False)
    assert await store.get("/É.md", with_content=False) is None


async def test_a_file_keeps_its_id_and_its_number_grows(store):
    first = await store.create("/a.md", b"one")
    second = await store.update(first, b"two")
    third = await store.rename(second, "/b/c.md")
    assert first.id == second.id == third.id
    numbers = [item.seq for item in (first, second, third) if item.seq is not None]
    assert numbers == sorted(set(numbers))
    assert len(numbers) == 3 or store.dialect is Dialect.CURRENT
    assert await files_in(store, "/") == identities([third])
    await store.delete(third)
    assert await list_all(store, "/") == []


async def test_nothing_overwrites_a_name_that_is_taken(store):
    files = [await store.create("/a.md", b"a"), await store.create("/b.md", b"b")]
    with fails(Reason.ALREADY_EXISTS):
        await store.create("/a.md", b"new")
    with fails(Reason.ALREADY_EXISTS):
        await store.rename(files[0], "/b.md")
    assert await files_in(store, "/") == identities(files)


@pytest.mark.parametrize("change", ["update", "rename", "delete"])
async def test_every_write_is_guarded(store, change):
    made = await store.create("/a.md", b"old")
    [listed] = await list_all(store, "/")
    arguments = {"update": [b"theirs"], "rename": ["/theirs.md"], "delete": []}[change]
    await getattr(store, change)(listed, *arguments)
    before = await list_all(store, "/")
    for base in (made, listed):
        for write in (store.update(base, b"n"), store.rename(base, "/n.md"), store.delete(base)):
            with fails(Reason.STALE_VERSION):
                await write
    assert await list_all(store, "/") == before


async def test_a_listing_is_whole_and_stays_in_its_folder(store):
    inside = [f"/a/{n:02}.md" for n in range(22)] + ["/a/b/deep.md"]
    for path in [*inside, "/a.md", "/ab/c.md"]:
        await store.create(path, path.encode())
    assert [item.path for item in await list_all(store, "/a", limit=5)] == inside

    pages = await pages_of(store.list_page, "/a", shallow=True, with_content=True)
    contents = {item.path: item.content for page in pages for item in page.items}
    folders = [folder for page in pages for folder in page.folders]
    if store.dialect is Dialect.CURRENT:
        assert all(page.shallow for page in pages)
        assert (contents, folders) == ({path: path.encode() for path in inside[:-1]}, ["/a/b"])
    else:
        assert not any(page.shallow for page in pages)
        assert (contents, folders) == (dict.fromkeys(inside), [])


async def test_a_folder_that_cannot_be_a_prefix_is_listed_all_the_same(store):
    folder = "/team/👩\u200d💻"
    inside = await store.create(f"{folder}/deep/a.md", b"")
    await store.create("/team/b.md", b"")
    assert await files_in(store, folder, shallow=True) == identities([inside])
    assert await list_all(store, "/" + "a" * 1100) == []


async def test_history_names_each_step_and_its_author_and_outlives_the_file(store, open_scope):
    first = await store.create("/a.md", b"one")
    async with open_scope(session="theirs") as other:
        second = await other.store.update(first, b"two")
    await store.delete(await store.rename(second, "/b.md"))

    *versions, deletion = await history(store, 4, item_id=first.id)
    assert [(v.operation, v.author, v.path, v.sha256) for v in versions] == [
        (Operation.CREATED, "ours", "/a.md", sha256(b"one")),
        (Operation.MODIFIED, "theirs", "/a.md", sha256(b"two")),
        (Operation.MODIFIED, "ours", "/b.md", sha256(b"two")),
    ]
    assert deletion.operation is Operation.DELETED
    async with open_scope() as newcomer:  # With no file left, it cannot tell the dialect.
        assert await newcomer.store.version_content(versions[0]) == b"one"
        if store.dialect is Dialect.LEGACY:
            return
        for asker in (store, newcomer.store):
            assert await history(asker, 1, session="theirs") == [versions[1]]
            moment = versions[1].created_at
            found = await history(asker, 1, since=moment)
            assert versions[1] in found
            assert all(version.created_at >= moment for version in found)


async def test_redaction_erases_a_version_and_leaves_the_file(store):
    made = await store.create("/a.md", b"secret")
    [version] = await history(store, 1, item_id=made.id)
    await store.redact(version)
    await store.redact(version)
    [after] = await history(store, 1, item_id=made.id)
    assert (after.redacted, after.path, after.sha256, after.size) == (True, None, None, None)
    assert await store.version_content(version) is None
    assert (await store.get("/a.md", with_content=True)).content == b"secret"
