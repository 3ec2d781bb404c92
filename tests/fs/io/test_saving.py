import errno
import hashlib
import json
import os
from contextlib import nullcontext

import pytest
import trio

from agent_memory_fuse.local.call import Limits
from tests.fs.kernel import APPEND, CREATE, OVERWRITE, READ, UPDATE
from tests.fs.world import fails_with
from tests.support import faults

WRITES = ("AddItem", "UpdateItem", "DeleteItem")


async def test_a_shells_flush_before_it_writes_stores_nothing(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    await k.flush(handle)
    await k.write(handle, b"new")
    await k.close(handle)
    assert world.files.contents("/a.md") == [b"old", b"new"]


async def test_bare_truncation_and_creation_are_stored_at_release(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    for path in ("/a.md", "/new.md"):
        await k.close(await k.open(path, OVERWRITE))
    assert world.files.all() == {"/a.md": b"", "/new.md": b""}


async def test_exclusive_creation_is_stored_at_the_first_flush(world):
    k = await world.mount()
    await k.flush(await k.open("/a.md", CREATE))
    assert world.files.all() == {"/a.md": b""}


async def test_unchanged_content_sends_nothing(world):
    world.files.put("/a.md", "same")
    k = await world.mount()
    await k.save("/a.md", b"same")
    assert world.service.count(*WRITES) == 0


async def test_handles_share_bytes_and_a_readers_close_commits_nothing(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    reader, writer = await k.open("/a.md", READ), await k.open("/a.md", UPDATE)
    await k.write(writer, b"new", 5)
    assert k.read(reader) == b"old\0\0new"
    await k.close(reader)
    assert world.files.get("/a.md") == b"old"
    await k.fsync(await k.open("/a.md", READ))
    assert world.files.get("/a.md") == b"old\0\0new"


async def test_a_change_between_open_and_commit_is_refused_and_recovered(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    await k.write(handle, b"ours")
    world.files.put("/a.md", "theirs")
    with fails_with(errno.ESTALE):
        await k.close(handle)
    assert await k.cat("/a.md") == b"theirs"
    assert world.recovered() == [("/a.md", b"ours")]


@pytest.mark.parametrize(
    ("flags", "error", "stored"),
    [
        (CREATE, errno.EEXIST, b"theirs"),
        (OVERWRITE, errno.ESTALE, b"theirs"),
        (APPEND, 0, b"theirsours"),
    ],
)
async def test_a_new_files_name_taken_meanwhile(world, flags, error, stored):
    k = await world.mount()
    handle = await k.open("/a.md", flags)
    await k.write(handle, b"ours")
    world.files.put("/a.md", "theirs")
    with fails_with(error) if error else nullcontext():
        await k.close(handle)
    assert await k.cat("/a.md") == world.files.get("/a.md") == stored


async def test_a_refused_write_kills_the_save_and_stores_no_prefix(world):
    world.files.put("/a.md", "old")
    k = await world.mount(max_file_size=10)
    handle = await k.open("/a.md", OVERWRITE)
    await k.write(handle, b"12345678")
    with fails_with(errno.EFBIG):
        await k.write(handle, b"90123", 8)
    assert await k.cat("/a.md") == b"old"
    for call in (k.write(handle, b"x"), k.fsync(handle), k.close(handle)):
        with fails_with(errno.EFBIG):
            await call
    assert world.files.contents("/a.md") == [b"old"]
    assert world.recovered() == [("/a.md", b"12345678")]


async def test_a_refused_new_file_leaves_the_tree(world):
    k = await world.mount()
    with fails_with(errno.EILSEQ):
        await k.write(await k.open("/a.md", APPEND), b"\xff")
    assert await k.ls() == []


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("bad", [[b"\xff"], [b"start", b"\xff"], [b"caf\xe9"]], ids=repr)
@pytest.mark.parametrize("bad_is_first", [True, False])
async def test_bytes_that_are_not_text_fail_only_their_own_appender(
    world, is_new, bad, bad_is_first
):
    world.files.put_all({} if is_new else {"/a.md": ""})
    k = await world.mount()
    handles = [await k.open("/a.md", APPEND) for _ in range(2)]
    spoiler, logger = handles if bad_is_first else handles[::-1]
    with fails_with(errno.EILSEQ):
        for chunk in bad:
            await k.write(spoiler, chunk)
            await k.write(logger, b"+")
        await k.flush(spoiler)
    await k.write(logger, b"text")
    await k.close(logger)
    assert world.files.get("/a.md").lstrip(b"+") == b"text"
    assert world.recovered() == [("/a.md", c) for c in (b"start", b"caf") if bad[0].startswith(c)]


@pytest.mark.parametrize("step", [1, 2, 3, 5])
async def test_characters_may_be_split_across_writes(world, step):
    text = "\ufeffé中😀😀\r\n中é".encode()
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    for offset in range(0, len(text), step):
        await k.write(handle, text[offset : offset + step], offset)
    await k.close(handle)
    assert world.files.get("/a.md") == text


async def test_writes_may_come_out_of_order(world):
    text = "中文".encode()
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    await k.write(handle, text[4:], 4)
    await k.write(handle, text[:4], 0)
    await k.close(handle)
    assert world.files.get("/a.md") == text


@pytest.mark.parametrize(
    ("good", "bad"),
    [(b"", b"\x80"), (b"abcdef", b"\x80"), (b"abcd\xe4", b"x"), ("😀😀".encode(), b"\x80")],
)
async def test_text_that_cannot_become_valid_is_refused_by_write(world, good, bad):
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    await k.write(handle, good)
    with fails_with(errno.EILSEQ):
        await k.write(handle, bad, len(good))


async def test_a_character_left_incomplete_is_refused_by_close(world):
    k = await world.mount()
    with fails_with(errno.EILSEQ):
        await k.save("/a.md", b"cut \xe4\xb8")
    assert (await k.ls(), world.recovered()) == ([], [("/a.md", b"cut \xe4\xb8")])


async def test_the_quota_is_recounted_before_a_file_is_refused(world):
    world.files.put_all({"/d/a.md": "", "/d/b.md": ""})
    k = await world.mount(max_files=2)
    with fails_with(errno.ENOSPC):
        await k.open("/c.md", OVERWRITE)
    await k.save("/d/a.md.tmp", b"side files don't count")
    await k.rename("/d/a.md.tmp", "/d/a.md")
    world.files.delete("/d/b.md")
    await trio.sleep(1)
    await k.save("/c.md", b"fits")
    assert world.files.get("/c.md") == b"fits"


async def test_a_scope_beyond_the_quota_is_left_to_the_service(world):
    world.files.put_all({"/a.md": "", "/b.md": ""})
    k = await world.mount(max_files=1)
    await k.save("/c.md", b"x")
    assert len(world.files.all()) == 3


async def test_after_the_service_finds_the_quota_reached_the_next_create_fails_early(world):
    world.service.service.limits = Limits(max_files=2)
    k = await world.mount(max_files=2)
    world.files.put_all({"/d/a.md": "", "/d/b.md": ""})
    await trio.sleep(2)
    with fails_with(errno.ENOSPC):
        await k.save("/c.md", b"x")
    with fails_with(errno.ENOSPC):
        await k.open("/c.md", OVERWRITE)


async def test_appends_from_many_mounts_and_handles_land_once_each(world):
    mounts = [await world.mount() for _ in range(3)]
    lines = []

    async def append(k, name):
        for number in range(10):
            lines.append(line := f"{name} {number}\n".encode())
            await k.append("/log.md", line)

    async with trio.open_nursery() as nursery:
        for name, k in enumerate(mounts * 2):
            nursery.start_soon(append, k, name)
    assert sorted(world.files.get("/log.md").splitlines(keepends=True)) == sorted(lines)


async def test_a_long_lived_appender_follows_other_writers(world):
    world.files.put("/log.md", "12345678")
    k = await world.mount(max_file_size=10)
    reader, handle = await k.open("/log.md", READ), await k.open("/log.md", APPEND)
    world.files.put("/log.md", "")
    for chunk in (b"a", b"bcdef"):
        await k.write(handle, chunk)
        await k.flush(handle)
    assert await k.cat("/log.md") == b"abcdef"
    assert k.read(reader) == b"12345678abcdef"


@pytest.mark.parametrize("applied", [True, False])
async def test_a_second_try_after_an_open_outcome_appends_once(world, applied):
    world.files.put("/log.md", "0")
    k = await world.mount()
    handle = await k.open("/log.md", APPEND)
    await k.write(handle, b"1")
    world.service.inject(faults.server_error(applied=applied))
    world.service.inject(faults.server_error(applied=False), times=None)
    with fails_with(errno.EAGAIN):
        await k.fsync(handle)
    assert [copy.may_be_stored for copy in world.recovery.copies()] == [True]
    world.service.heal()
    world.files.put("/log.md", world.files.get("/log.md") + b"x")
    await k.write(handle, b"2")
    await k.close(handle)
    assert world.files.get("/log.md") == (b"01x2" if applied else b"0x12")
    assert (world.recovered(), k.fs.status().failed_saves) == ([], 0)


async def test_release_never_tries_a_failed_save_again(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    handle = await k.open("/a.md", OVERWRITE)
    await k.write(handle, b"new")
    with world.service.down(), fails_with(errno.EAGAIN):
        await k.flush(handle)
    await k.fs.release(handle)
    assert await k.cat("/a.md") == world.files.get("/a.md") == b"old"


@pytest.mark.parametrize("flags", [OVERWRITE, APPEND])
@pytest.mark.parametrize("path", ["/a.md", "/new.md"])
async def test_after_a_failure_open_asks_so_that_a_shell_sees_the_error(world, path, flags):
    world.files.put("/a.md", "old")
    k = await world.mount(content_ttl=600, negative_ttl=600, metadata_ttl=600)
    await k.cat("/a.md")
    world.service.accept("aksk:another:credential")
    with fails_with(errno.EACCES):
        await k.save("/other.md", b"x")
    with fails_with(errno.EACCES):
        await k.open(path, flags)


async def test_a_stalled_write_ends_in_time_and_holds_up_no_other_file(world):
    world.files.put_all({"/slow.md": "", "/b.md": ""})
    k = await world.mount(mutation_timeout=4)
    world.service.inject(faults.stall(applied=False), "UpdateItem", path="/slow.md", times=None)

    async def stalled():
        with fails_with(errno.EAGAIN), trio.fail_after(4.2):
            await k.append("/slow.md", b"x")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stalled)
        await trio.sleep(0.5)
        with trio.fail_after(1):
            await k.save("/b.md", b"y")
            assert await k.cat("/slow.md") == b"x"
    assert world.recovered() == [("/slow.md", b"x")]


async def test_a_conflict_that_no_change_explains_is_not_retried_forever(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    world.service.inject(faults.refuse(409, "SOMETHING_NEW"), "UpdateItem", times=None)
    with fails_with(errno.ESTALE), trio.fail_after(1):
        await k.append("/a.md", b"x")


async def test_an_unlinked_file_stays_usable_and_is_never_stored_again(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    handle = await k.open("/a.md", UPDATE)
    await k.unlink("/a.md")
    await k.write(handle, b"\xff", 3)
    assert k.read(handle) == b"old\xff"
    await k.close(handle)
    assert (world.files.all(), world.recovered()) == ({}, [])


async def test_a_failure_is_logged_as_an_event_without_content(world, caplog):
    k = await world.mount()
    world.service.inject(faults.refuse(409, "QUOTA_EXCEEDED"), "AddItem")
    with fails_with(errno.ENOSPC):
        await k.save("/a.md", b"private words")
    [line] = [m for m in caplog.messages if m.startswith("mutation_error json: ")]
    event = json.loads(line.removeprefix("mutation_error json: "))
    assert event.pop("message")
    assert event == {
        "event": "mutation_error",
        "operation": "flush",
        "class": "rejected",
        "reason": "quota_exceeded",
        "errno": errno.ENOSPC,
        "path_sha256": hashlib.sha256(b"/a.md").hexdigest(),
        "http_status": 409,
        "service_code": "QUOTA_EXCEEDED",
        "request_id": "injected-request",
    }
    assert "private words" not in caplog.text


async def test_a_read_only_mount_refuses_every_change(world):
    world.files.put("/d/a.md", "")
    k = await world.mount(read_only=True)
    for call in (
        k.open("/d/a.md", os.O_WRONLY),
        k.open("/b.md", OVERWRITE),
        k.truncate("/d/a.md", 0),
        k.unlink("/d/a.md"),
        k.rename("/d/a.md", "/b.md"),
        k.mkdir("/e"),
        k.rmdir("/d"),
    ):
        with fails_with(errno.EROFS):
            await call
