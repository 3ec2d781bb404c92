"""A command's new file is refused where a create in the mount would be."""

import os

import pytest

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.revert.apply import perform
from agent_memory_fuse.history.revert.undo import plan_undo
from agent_memory_fuse.model.errors import Refusal


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/dir.md", "is a folder"),
        ("/file.md/deep/a.md", "/file.md is a file"),
        ("/empty", "is a folder"),
        ("/.side", "yet to store"),
        ("/.side/a.md", "/.side is a file"),
        ("/a.amf.md", "reserved"),
        ("/a.amf.md/b.md", "reserved"),
        ("/dir.md/.git/a.md", ".git"),
        ("/.amf", "generates"),
        ("/.amf/errors.md", "generates"),
        ("/" + "x" * 1024 + ".md", "over the limit"),
    ],
    ids=lambda value: value[:20],
)
async def test_a_command_cannot_create_what_a_program_could_not(world, path, cause):
    k = await world.mount()
    theirs = {"/dir.md/deep/a.md": b"1", "/file.md": b"2"}
    world.files.put_all(theirs)  # which the index doesn't know
    await k.mkdir("/empty")
    await k.open("/.side", os.O_CREAT | os.O_WRONLY)
    with pytest.raises(Refusal, match=cause):
        await k.put_by_command(path, b"mine")
    assert world.files.all() == theirs


async def test_a_folder_that_exists_takes_new_files_whatever_its_name(world):
    k = await world.mount()
    world.files.put("/.git/a.md", b"theirs")
    await k.put_by_command("/.git/new/b.md", b"mine")
    assert await k.cat("/.git/new/b.md") == b"mine"


async def undo_deletions(world, k, doomed, meanwhile=lambda: None):
    store = k.memory.remote.store
    await store.list_page("/")
    for path in doomed:
        world.files.delete(path, "agent")
    meanwhile()
    for action in (await plan_undo(Archive(store), "agent")).actions:
        [made], _ = await perform([action], store, k.memory, copies=None)
        if isinstance(made, Exception):
            raise made


async def test_undo_brings_back_whatever_the_scope_held(world):
    held = {"/.git/a.md": b"1", "/x.amf.md/a.md": b"2", "/b.md": b"3", "/b.md/c.md": b"4"}
    world.files.put_all(held)
    await undo_deletions(world, await world.mount(), held)
    assert world.files.all() == held


async def test_undo_does_not_hide_a_file_behind_a_later_folder(world):
    world.files.put("/a.md", b"old")
    k = await world.mount()
    await undo_deletions(world, k, ["/a.md"], lambda: world.files.put("/a.md/b.md", b"new"))
    assert world.files.all() == {"/a.md/b.md": b"new"}
