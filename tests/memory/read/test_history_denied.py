"""A mount whose credential may not read history."""

import pytest

from tests.support import faults
from tests.support.traits import Trait


@pytest.fixture
def traits():
    return {Trait.NARROW_CREDENTIAL}


async def test_a_read_after_a_stat_gets_the_newest_text_if_the_old_is_out_of_reach(world):
    world.files.put("/a.md", b"the old text")
    k = await world.mount()
    await k.ls()
    world.files.put("/a.md", b"new")
    await k.stat("/a.md")
    assert await k.cat("/a.md") == b"new"


@pytest.mark.parametrize("applied", [True, False])
async def test_appends_whose_replies_are_lost_are_stored_once(world, applied):
    k = await world.mount()
    for line in b"one\n", b"two\n":
        world.service.inject(faults.server_error(applied=applied), "AddItem", "UpdateItem")
        await k.append("/log.md", line)
    assert (world.files.contents(None), world.recovered()) == ([b"one\n", b"one\ntwo\n"], [])
