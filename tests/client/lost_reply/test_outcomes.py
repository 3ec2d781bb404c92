"""A write whose reply is lost applies exactly once, or says truthfully that nobody knows."""

import itertools
from functools import partial

import pytest
import trio

from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect, Operation, sha256
from tests.client.scripted import fails
from tests.contract.listing import list_all
from tests.support import faults
from tests.support.traits import Trait, trait_fixture

traits = trait_fixture(each_in_turn=True)

WRITES = ("AddItem", "UpdateItem", "DeleteItem")
LOST, NEVER_APPLIED = faults.drop(applied=True), faults.drop(applied=False)
CALLS = {
    "create": lambda store, base: store.create("/new.md", b"new"),
    "update": lambda store, base: store.update(base, b"new"),
    "rename": lambda store, base: store.rename(base, "/new.md"),
    "delete": lambda store, base: store.delete(base),
}
RESULTS = {
    "create": {"/a.md": b"old", "/new.md": b"new"},
    "update": {"/a.md": b"new"},
    "rename": {"/new.md": b"old"},
    "delete": {},
}
FAULTS = {
    "dropped after": LOST,
    "dropped before": NEVER_APPLIED,
    "500 after": faults.server_error(applied=True),
    "500 before": faults.server_error(applied=False),
    "502 page after": faults.bad_gateway(applied=True),
    "silent after": faults.stall(applied=True),
    "silent before": faults.stall(applied=False),
    "truncated": faults.truncate(),
    "bad signature": faults.bad_signature(),
    "408 after": faults.refuse(408, "OTSRequestTimeout", applied=True),
    "408 before": faults.refuse(408, "OTSRequestTimeout"),
    "throttled": faults.throttle(),
    "locked": faults.refuse(409, "LOCK_CONFLICT"),
}
every_write = pytest.mark.parametrize("write", CALLS)
content_writes = pytest.mark.parametrize("write", ["create", "update"])


@pytest.fixture
async def base(service, store, autojump_clock):
    """As a listing gives it, which may be with less than a guard needs."""
    service.files.put("/a.md", "old")
    [listed] = await list_all(store, "/")
    return listed


def ours(service):
    return [version for version in service.files.history() if version.session == "ours"]


def target(write):
    return "/new.md" if write in ("create", "rename") else "/a.md"


def conflict(write):
    return Reason.ALREADY_EXISTS if write == "create" else Reason.STALE_VERSION


def same_as(write, service):
    """Another writer does exactly what we are about to."""
    files = service.files
    return {
        "create": lambda: files.put("/new.md", "new"),
        "update": lambda: files.put("/a.md", "new"),
        "rename": lambda: files.rename("/a.md", "/new.md"),
        "delete": lambda: files.delete("/a.md"),
    }[write]


def counts_by_one(service):
    has_none = Trait.NO_NUMBERS in service.traits and service.dialect is Dialect.CURRENT
    return not (has_none or Trait.CLOCK_NUMBERS in service.traits)


def edit_history(service, change, times=None):
    rewrite = faults.rewrite(lambda reply: reply | {"versions": change(reply["versions"])})
    service.inject(rewrite, "ListItemVersions", times=times)


def assert_made_once(service, made):
    [version] = ours(service)
    if version.operation != Operation.DELETED:
        version_id = version.id if service.dialect is Dialect.CURRENT else None
        assert (made.id, made.version_id) == (version.item_id, version_id)
        # In `current`, only a live item has a number.
        assert made.seq == service.service.number(version) or (version_id and made.seq is None)
        assert (made.path, made.sha256, made.size) == (version.path, version.sha256, version.size)
        unit = 10**6 if Trait.WHOLE_SECONDS in service.traits else 1
        assert (made.updated_ns, made.content) == (version.created_at // unit * unit * 1000, None)


@every_write
@pytest.mark.parametrize("fault", FAULTS)
async def test_one_fault_is_not_seen(service, store, base, write, fault, autojump_clock):
    service.inject(FAULTS[fault], *WRITES)
    assert_made_once(service, await CALLS[write](store, base))
    assert service.files.all() == RESULTS[write]


@pytest.mark.parametrize("write", ["create", "update", "rename"])
@pytest.mark.parametrize("then", ["edit", "edit often", "rename", "delete", "replace"])
async def test_ours_is_found_after_another_has_built_on_it(
    service, store, base, write, then, autojump_clock
):
    files, path = service.files, target(write)
    steps = {
        "edit": lambda: files.put(path, "theirs"),
        "edit often": lambda: [files.put(path, str(n)) for n in range(120)],
        "rename": lambda: files.rename(path, "/moved.md"),
        "delete": lambda: files.delete(path),
        "replace": lambda: (files.delete(path), files.put(path, "theirs")),
    }
    service.inject(faults.after(steps[then], LOST), *WRITES)
    if (service.dialect, write) == (Dialect.LEGACY, "create") and then in ("delete", "replace"):
        # The known limit: this dialect shows no trace of an item whose id we never learnt.
        if then == "delete":
            await CALLS[write](store, base)
        else:
            with fails(Reason.ALREADY_EXISTS):
                await CALLS[write](store, base)
        assert files.get(path) == (b"new" if then == "delete" else b"theirs")
        return
    assert_made_once(service, await CALLS[write](store, base))
    assert service.count(*WRITES) == 1


@pytest.mark.parametrize("write", ["update", "rename", "delete"])
async def test_ours_is_not_repeated_when_the_old_content_is_back(
    service, store, base, write, autojump_clock
):
    service.inject(faults.after(lambda: service.files.put("/a.md", "old"), LOST), *WRITES)
    assert_made_once(service, await CALLS[write](store, base))
    assert service.files.get("/a.md") == b"old"


@pytest.mark.parametrize("detour", ["edit", "delete"])
@pytest.mark.parametrize("fault", [LOST, NEVER_APPLIED])
async def test_content_that_went_and_came_back_before_ours(
    service, store, base, detour, fault, autojump_clock
):
    """A hash takes the file for unchanged, and a version id does not."""
    base = await store.get("/a.md", with_content=False)
    if detour == "edit":
        service.files.put("/a.md", "other")
    else:
        service.files.delete("/a.md")
    service.files.put("/a.md", "old")
    service.inject(fault, *WRITES)
    if service.dialect is Dialect.LEGACY:
        assert_made_once(service, await store.update(base, b"new"))
    else:
        with fails(Reason.STALE_VERSION):
            await store.update(base, b"new")
        assert ours(service) == []


@every_write
async def test_the_same_change_by_another_writer_is_not_ours(
    service, store, base, write, autojump_clock
):
    service.inject(faults.before(same_as(write, service), NEVER_APPLIED), *WRITES)
    with fails(conflict(write)):
        await CALLS[write](store, base)
    assert ours(service) == []


async def test_an_earlier_creation_of_ours_is_not_taken_for_this_one(
    service, store, autojump_clock
):
    first = await store.create("/a.md", b"same")
    service.inject(NEVER_APPLIED, *WRITES)
    with fails(Reason.ALREADY_EXISTS):
        await store.create("/a.md", b"same")
    await store.delete(first)
    service.inject(NEVER_APPLIED, *WRITES)
    assert (await store.create("/a.md", b"same")).id != first.id
    assert service.files.get("/a.md") == b"same"


async def test_nor_is_one_of_long_ago_that_has_moved(service, store, autojump_clock):
    clock = service.service.clock
    service.service.clock = lambda: clock() - 3600
    service.files.put("/new.md", "new", session="ours")
    service.files.rename("/new.md", "/done.md")
    service.service.clock = clock
    service.inject(NEVER_APPLIED, *WRITES)
    await store.create("/new.md", b"new")
    assert service.files.get("/new.md") == service.files.get("/done.md") == b"new"


async def test_the_first_creation_in_a_scope_is_found_though_no_dialect_is_known(
    service, store, autojump_clock
):
    service.inject(faults.after(lambda: service.files.rename("/a.md", "/b.md"), LOST), *WRITES)
    assert_made_once(service, await store.create("/a.md", b"new"))


@every_write
async def test_a_copy_that_lands_late_is_recognised(service, store, base, write, autojump_clock):
    def land_the_first_copy():
        service.requests(*WRITES)[0].apply()

    service.inject(NEVER_APPLIED, *WRITES)
    service.inject(faults.before(land_the_first_copy), *WRITES)
    assert_made_once(service, await CALLS[write](store, base))


@every_write
async def test_history_that_lags_is_waited_for(service, store, base, write, autojump_clock):
    service.inject(LOST, *WRITES)
    edit_history(service, lambda versions: [], times=4)
    assert_made_once(service, await CALLS[write](store, base))


@pytest.mark.parametrize("then", ["rename", "delete"])
async def test_a_creation_is_not_repeated_while_history_is_late(
    service, store, base, then, autojump_clock
):
    """A moved file is found however late its history is, and a deleted one if that isn't long."""
    if then == "rename":
        change = partial(service.files.rename, "/new.md", "/moved.md")
        edit_history(service, lambda versions: [], times=12)
    elif service.dialect is Dialect.CURRENT:
        change = partial(service.files.delete, "/new.md")
        edit_history(service, lambda versions: [], times=1)
    else:
        return
    service.inject(faults.after(change, LOST), *WRITES)
    assert_made_once(service, await store.create("/new.md", b"new"))


@pytest.mark.parametrize("service", [Dialect.CURRENT], indirect=True)
@pytest.mark.parametrize("traits", [{Trait.BARE_LISTINGS}])
@pytest.mark.parametrize("lands", [True, False])
async def test_settling_a_creation_does_not_ask_about_each_file_that_is_new_to_us(
    service, store, base, lands, autojump_clock
):
    for text in ("made", "changed"):
        service.files.put_all({f"/theirs/{number}.md": text for number in range(250)})
    move = partial(service.files.rename, "/new.md", "/z.md")
    service.inject(faults.after(move, LOST) if lands else NEVER_APPLIED, *WRITES)
    assert_made_once(service, await store.create("/new.md", b"new"))
    assert len(service.requests("ListItemVersions")) < 50


async def test_a_write_that_was_overtaken_is_refused_however_the_numbers_jump(
    service, store, base, autojump_clock
):
    overtake = partial(service.files.put_all, {"/b.md": "other", "/a.md": "old and theirs"})
    service.inject(faults.before(overtake, faults.server_error(applied=False)), *WRITES)
    with fails(Reason.STALE_VERSION):
        await store.update(base, b"old, ours")


def without_ours(versions):
    return [version for version in versions if "ours" not in str(version)]


def without_authors(versions):
    return [{k: v for k, v in r.items() if k not in ("sessionId", "createdBy")} for r in versions]


@content_writes
@pytest.mark.parametrize("flaw", ["purged", "has a gap", "has no authors", "redacted", "refused"])
async def test_without_proof_the_outcome_stays_open(
    service, store, base, write, flaw, autojump_clock
):
    def build_on_it():
        # Where numbers say nothing, only an append shows what it was built on.
        service.files.put(target(write), "new and theirs" if service.traits else "theirs")
        if flaw == "redacted":
            service.files.redact(*ours(service))

    service.inject(faults.after(build_on_it, LOST), *WRITES)
    if flaw == "refused":
        service.inject(faults.refuse(400, "INVALID_PARAMETER"), "ListItemVersions", times=None)
    edits = {"purged": lambda _: [], "has a gap": without_ours, "has no authors": without_authors}
    edit_history(service, edits.get(flaw, list))
    bound = 600 if Trait.SLOW in service.traits else 25
    with trio.fail_after(bound), pytest.raises(StoreError, match="may have been") as caught:
        await CALLS[write](store, base)
    assert caught.value.outcome_open
    assert caught.value.reason is Reason.NETWORK or (service.traits and caught.value.retryable)
    assert service.count(*WRITES) == 1


@pytest.mark.parametrize("write", ["rename", "delete"])
async def test_identity_settles_a_rename_or_delete_without_history(
    service, store, base, write, autojump_clock
):
    service.inject(LOST, *WRITES)
    edit_history(service, lambda _: [])
    assert_made_once(service, await CALLS[write](store, base))


@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("flaw", ["base purged", "times tie"])
async def test_history_need_not_be_perfect(service, store, flaw, landed, autojump_clock):
    first = await store.create("/a.md", b"old")
    base = await store.update(await store.update(first, b"new"), b"old")
    known = {version.id for version in service.files.history()}
    edits = {
        "base purged": lambda versions: [v for v in versions if v["versionId"] not in known],
        "times tie": lambda versions: [
            version | {"createdAt": "2100-01-01T00:00:00Z"}
            for version in sorted(versions, key=lambda version: version["versionId"])
        ],
    }
    edit_history(service, edits[flaw])
    if landed:
        service.inject(faults.after(lambda: service.files.put("/a.md", "theirs"), LOST), *WRITES)
        made = await store.update(base, b"new")
        version = ours(service)[3]
        assert version.id == made.version_id or service.service.number(version) == made.seq
    else:
        service.inject(faults.before(same_as("update", service), NEVER_APPLIED), *WRITES)
        with pytest.raises(StoreError) as caught:
            await store.update(base, b"new")
        # With no numbers to count by, ours may have been purged along with the base.
        is_open = flaw == "base purged" and not counts_by_one(service)
        assert (caught.value.outcome_open, caught.value.is_conflict) == (is_open, not is_open)


@content_writes
@pytest.mark.parametrize("applied", [True, False])
async def test_a_write_left_open_is_settled_when_tried_again(
    service, store, base, write, applied, autojump_clock
):
    call, subject = (store.create, "/new.md") if write == "create" else (store.update, base)
    outage = partial(service.inject, faults.server_error(applied=False), times=None)
    service.inject(faults.before(outage, faults.server_error(applied=applied)), *WRITES)
    with pytest.raises(StoreError) as caught:
        await call(subject, b"new")
    assert (caught.value.retryable, caught.value.outcome_open) == (True, True)
    service.heal()
    assert_made_once(service, await call(subject, b"new", again=True))


@pytest.mark.parametrize(
    ("status", "code", "reason"),
    [(400, "VALIDATION_ERROR", Reason.VALIDATION_FAILED), (413, None, Reason.CONTENT_TOO_LARGE)],
)
async def test_a_refusal_that_every_copy_would_get_settles_the_write(
    service, store, status, code, reason, autojump_clock
):
    service.inject(NEVER_APPLIED, *WRITES)
    service.inject(faults.refuse(status, code), *WRITES)
    with fails(reason):
        await store.create("/a.md", b"new")


@every_write
@pytest.mark.parametrize("code", ["LOCK_CONFLICT", "CONFLICT"])
async def test_a_lock_conflict_that_hides_a_failed_guard_is_not_retried(
    service, store, base, write, code, autojump_clock
):
    change = partial(service.files.put_all, {"/a.md": "theirs", "/new.md": "theirs"})
    service.inject(faults.before(change, faults.refuse(409, code)), *WRITES, times=None)
    with fails(conflict(write)):
        await CALLS[write](store, base)
    assert service.count(*WRITES) == 1


async def test_a_rename_to_a_taken_name_is_refused_after_a_lost_reply_too(
    service, store, base, autojump_clock
):
    service.files.put("/new.md", "old")
    service.inject(LOST, *WRITES)
    with fails(Reason.ALREADY_EXISTS):
        await store.rename(base, "/new.md")
    assert (await store.get("/a.md", with_content=False)).sha256 == sha256(b"old")


@every_write
async def test_unusable_replies_to_different_requests_do_not_add_up(
    write, service, store, base, autojump_clock
):
    for actions in (WRITES, ["GetItem"], ["ListItemVersions"]):
        service.inject(faults.truncate(), *actions, times=2)
    await CALLS[write](store, base)
    assert service.files.all() == RESULTS[write]
    assert len(ours(service)) == 1


async def test_nor_do_they_when_one_write_takes_long_to_settle(
    service, store, base, autojump_clock
):
    service.inject(NEVER_APPLIED, *WRITES, times=4)
    spoil = itertools.cycle([faults.truncate(), None])
    service.choose(lambda exchange: next(spoil) if exchange.action == "GetItem" else None)
    await store.update(base, b"new")
    assert service.files.all() == RESULTS["update"]


async def test_slow_failures_do_not_use_up_a_writes_retries(service, store, base, autojump_clock):
    async def fail_slowly(exchange):
        await trio.sleep(20)
        return await faults.server_error(applied=False)(exchange)

    service.inject(fail_slowly, *WRITES, times=3)
    assert_made_once(service, await store.update(base, b"new"))
