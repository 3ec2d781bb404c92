"""A shell ignores errors from close, so once writing is known to fail, open must say so."""

import errno

import pytest

from tests.fs.kernel import APPEND, CREATE, OVERWRITE, UPDATE
from tests.fs.world import fails_with
from tests.support import faults

WRITES = ("AddItem", "UpdateItem", "DeleteItem")
DENIED = faults.refuse(403, "OTSAuthFailed")
CAUSES = {
    errno.EACCES: DENIED,
    errno.EROFS: faults.refuse(409, "FILE_MEMORY_ARCHIVED"),
    errno.EAGAIN: faults.throttle(),
}


@pytest.fixture
async def k(world):
    world.files.put("/a.md", "old")
    return await world.mount()


@pytest.mark.parametrize("number", CAUSES, ids=errno.errorcode.get)
@pytest.mark.parametrize("first", ["/a.md", "/new.md"])
async def test_opens_for_writing_fail_until_writing_works_again(world, k, number, first):
    world.service.inject(CAUSES[number], *WRITES, times=None)
    with fails_with(number):
        await k.save(first, b"lost")
    for path, flags in [*(("/a.md", f) for f in (OVERWRITE, APPEND, UPDATE)), ("/b.md", CREATE)]:
        assert await k.cat("/a.md") == b"old"
        with fails_with(number):
            await k.open(path, flags)
    assert world.recovered() == [(first, b"lost")]

    world.service.heal()
    await k.save("/a.md", b"new")
    assert world.files.contents(None) == [b"old", b"new"]
    world.service.log.clear()
    await k.append("/a.md", b"er")
    assert world.service.count(*WRITES) == 1


async def test_an_empty_scope_is_probed_with_only_what_both_dialects_share(world):
    k = await world.mount()
    world.service.inject(DENIED, *WRITES, times=2)
    with fails_with(errno.EACCES):
        await k.save("/a.md", b"lost")
    with fails_with(errno.EACCES):
        await k.open("/a.md", OVERWRITE)
    await k.save("/a.md", b"new")
    assert world.service.count("UpdateItem") == 0
    assert world.files.contents(None) == [b"new"]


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


async def test_a_deleted_store_does_not_pass_for_a_refused_probe(world, k):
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
