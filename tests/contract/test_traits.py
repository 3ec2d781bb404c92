"""Finds out how a service behaves where the protocol leaves it free, and prints that.

A "no" for `slow`, `refusals`, `late_history` or `odd_pages` says only that it didn't happen in that
run. `late_tasks` isn't tried.
"""

import time

import trio

from agent_memory_fuse.client.http.transport import Transport
from agent_memory_fuse.model.items import Dialect, Operation
from tests.contract.conftest import WITH_TRAITS
from tests.contract.listing import history, pages_of
from tests.support.traits import Trait

PASSING = (b"OTSCapacityUnitExhausted", b"OTSRequestTimeout", b"CONFLICT", b"Throttled")


async def test_which_traits_the_service_has(store, service_name, monkeypatch, capsys):
    replies, post = [], Transport.post

    async def recording(self, action, *arguments):
        began = trio.current_time()
        reply = await post(self, action, *arguments)
        replies.append((action, reply.status, bytes(reply.body), trio.current_time() - began))
        return reply

    monkeypatch.setattr(Transport, "post", recording)
    first = await store.create("/a.md", b"one")
    other = await store.create("/b.md", b"other")
    second = await store.update(first, b"two")
    at_once = await pages_of(store.list_versions, item_id=first.id)
    pages = await pages_of(store.list_page, "/")
    await store.delete(second)
    assert await store.get("/a.md", with_content=False) is None
    *versions, deletion = await history(store, 3, item_id=first.id)
    assert deletion.operation is Operation.DELETED

    listed = [item for page in pages for item in page.items]
    has_ids = store.dialect is Dialect.LEGACY or all(item.version_id for item in listed)
    is_clock = (first.seq or 0) > time.time() / 2
    signs = {
        Trait.VAGUE_404: any(s == 404 and b"NOT_FOUND" not in body for _, s, body, _ in replies),
        Trait.SHARED_COUNTER: other.seq not in (None, 1) and not is_clock,
        Trait.CLOCK_NUMBERS: is_clock,
        Trait.NO_NUMBERS: first.seq is None,
        Trait.WHOLE_SECONDS: not any(version.created_at.microsecond for version in versions),
        Trait.BARE_LISTINGS: not (has_ids and all(item.updated_ns for item in listed)),
        Trait.BARE_DELETIONS: deletion.path is None,
        Trait.SLOW: max(seconds for *_, seconds in replies) > 6,
        Trait.REFUSALS: any(s != 200 and c in body for _, s, body, _ in replies for c in PASSING),
        Trait.LATE_HISTORY: sum(len(page.versions) for page in at_once) < 2,
        Trait.ODD_PAGES: len(pages) > 1,
    }
    found = {trait for trait, shown in signs.items() if shown}

    if service_name == "deployment":
        with capsys.disabled():
            print(f"\nThe service speaks {store.dialect}. Traits that showed in this run:")
            for trait, shown in signs.items():
                print(f"  {trait:16}{'yes' if shown else 'no'}")
        return
    print("traits found:", *sorted(found))
    traits = WITH_TRAITS.get(service_name, {}).get("traits", set())
    if len(traits) > 1:  # One trait may hide another.
        assert len(found) >= 7
    else:
        unseen = {Trait.LATE_TASKS, store.dialect is Dialect.LEGACY and Trait.NO_NUMBERS}
        assert found == traits - unseen
