"""A shell ignores errors from close, so once writing is known to fail, open must say so."""

import errno

import pytest
import trio

from agent_memory_fuse.memory.write.sender import DENIAL_HOLDS
from tests.fs.kernel import APPEND, CREATE, OVERWRITE, UPDATE
from tests.fs.world import fails_with
from tests.support import faults

WRITES = ("AddItem", "UpdateItem", "DeleteItem")
DENIED = faults.refuse(403, "OTSAuthFailed")
CAUSES = {
    errno.EACCES: DENIED,
    errno.EROFS: faults.refuse(409, "FILE_MEMORY_ARCHIVED"),
}


@pytest.fixture
async def k(world):
    world.files.put("/a.md", "old")
    return await world.mount()


@pytest.mark.parametrize("number", CAUSES, ids=errno.errorcode.get)
@pytest.mark.parametrize(
    ("path", "ways"), [("/a.md", (OVERWRITE, APPEND, UPDATE)), ("/b.md", (OVERWRITE, CREATE))]
)
async def test_after_a_denial_opens_fail_until_a_write_is_let_through(world, k, number, path, ways):
    world.service.inject(CAUSES[number], *WRITES, times=None)
    for text in b"lost", b"lost too":
        with fails_with(number):
            await k.save(path, text)
        await trio.sleep(3600)  # however late the next one comes
        for flags in ways:
            assert await k.cat("/a.md") == b"old"
            with fails_with(number):
                await k.open(path, flags)
        await trio.sleep(DENIAL_HOLDS)
    assert world.recovered() == [(path, b"lost"), (path, b"lost too")]
    assert world.service.count(*WRITES) == 2
    assert k.memory.write_failure.errno == number

    world.service.heal()
    await k.save(path, b"new")
    await k.append(path, b"er")
    assert (world.files.get(path), k.memory.write_failure) == (b"newer", None)


async def test_opens_that_keep_coming_do_not_prolong_a_denial(world, k):
    world.service.inject(DENIED, "UpdateItem")
    with fails_with(errno.EACCES):
        await k.save("/a.md", b"lost")
    for _ in range(2):
        with fails_with(errno.EACCES):
            await k.open("/a.md", APPEND)
        await trio.sleep(DENIAL_HOLDS * 0.6)
    await k.save("/a.md", b"new")


@pytest.mark.parametrize(
    ("action", "denied", "allowed"),
    [("UpdateItem", "/a.md", "/b.md"), ("AddItem", "/b.md", "/a.md")],
)
async def test_one_denied_action_blocks_no_other(world, k, action, denied, allowed):
    world.service.inject(DENIED, action, times=None)
    with fails_with(errno.EACCES):
        await k.save(denied, b"lost")
    await k.save(allowed, b"new")
    assert world.files.get(allowed) == b"new"
    assert action in k.memory.write_failure.message
    with fails_with(errno.EACCES):
        await k.open(denied, OVERWRITE)


async def test_a_save_by_way_of_a_temporary_file_creates_nothing(world, k):
    world.service.inject(DENIED, "AddItem", times=None)
    with fails_with(errno.EACCES):
        await k.save("/b.md", b"lost")
    await k.save("/a.md.tmp", b"new")
    await k.rename("/a.md.tmp", "/a.md")
    assert world.files.all() == {"/a.md": b"new"}


async def test_an_outage_fails_opens_for_just_as_long_as_it_lasts(world, k):
    handle = await k.open("/a.md", APPEND)
    await k.write(handle, b"lost")
    with world.service.down():
        with fails_with(errno.EAGAIN):
            await k.close(handle)
        for path, flags in ("/a.md", APPEND), ("/b.md", CREATE):
            with fails_with(errno.EAGAIN):
                await k.open(path, flags)
    await k.save("/a.md", b"new")


async def test_a_credential_that_may_only_not_create_is_not_silent(world, k):
    world.service.inject(DENIED, "AddItem", times=None)
    with fails_with(errno.EACCES):
        await k.save("/b.md", b"lost")
    with fails_with(errno.EACCES):
        await k.open("/c.md", OVERWRITE)


async def test_a_credential_that_may_only_not_delete_can_still_save(world, k):
    world.service.inject(DENIED, "DeleteItem", times=None)
    with fails_with(errno.EACCES):
        await k.unlink("/a.md")
    await k.save("/a.md", b"new")
    assert world.files.contents(None) == [b"old", b"new"]


@pytest.mark.parametrize("refusal", [(413, "TOO_LARGE"), (400, "INVALID_PARAMETER")])
async def test_a_failure_that_is_about_one_file_holds_up_no_other(world, k, refusal):
    world.service.inject(faults.refuse(*refusal), "UpdateItem", times=None)
    with pytest.raises(OSError):
        await k.save("/a.md", b"refused")
    world.service.log.clear()
    await k.save("/b.md", b"new")
    assert world.service.count(*WRITES) == 1


async def test_a_deleted_store_fails_every_open(world, k):
    world.service.inject(faults.refuse(404, "OTSObjectNotExist"), times=None)
    with fails_with(errno.ENOENT):
        await k.append("/a.md", b"lost")
    for _ in range(2):
        with fails_with(errno.ENOENT):
            await k.open("/a.md", APPEND)


async def test_a_rename_that_would_be_held_back_fails_too(world):
    world.files.put("/a.md", "old")
    k = await world.mount()
    world.service.inject(DENIED, "UpdateItem", times=None)
    with fails_with(errno.EACCES):
        await k.append("/a.md", b"+")
    with fails_with(errno.EACCES):
        await k.rename("/a.md", "/a.md.bak")
