"""`recover apply` on the copies that real failures leave, with kills along the way."""

import errno
import itertools
import os
import queue
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import msgspec
import pytest

from agent_memory_fuse.app.ops.context import OpenScope
from agent_memory_fuse.app.ops.recovery import SendCopy
from agent_memory_fuse.app.ops.recovery_apply import CopyApplier
from agent_memory_fuse.model.errors import StoreError
from tests.fs.world import fails_with
from tests.support import faults
from tests.support.copies import keep, keep_in_format_1

WRITES = ("AddItem", "UpdateItem")
APPEND = os.O_WRONLY | os.O_APPEND


class Killed(BaseException):
    pass


async def apply_all(world, k, *, merge=False, kill=lambda request, answered: False):
    """The command runs in a thread, in turns with this one, so that time stays virtual."""
    copies = k.memory.failures._recovery
    store, target = k.memory.remote.store, SimpleNamespace(session=copies.session, read_only=False)
    connection = SimpleNamespace(store=store)
    scope = OpenScope(
        target=target, connection=connection, store=store, memory=k.memory, copies=copies
    )
    calls, result = queue.SimpleQueue(), Future()

    def send(request):
        calls.put((request, reply := Future()))
        return reply.result()

    def command():
        try:
            with world.recovery.applying(lambda: None):
                reapplier = CopyApplier(world.recovery, send)
                result.set_result(reapplier.apply_all(lambda copy, outcome: None, merge=merge))
        except BaseException as error:
            result.set_exception(error)
        calls.put(None)

    threading.Thread(target=command, daemon=True).start()
    for request, reply in iter(calls.get, None):
        try:
            if kill(request, False):
                raise Killed
            answer = await request.answer(scope, None)
            if kill(request, True):
                raise Killed
            reply.set_result(answer)
        except (StoreError, Killed) as error:
            reply.set_exception(error)
    return result.result()


def go_down(world, *, applied):
    """The next write gets no reply, and nothing can be learned of it."""

    def throttle():
        world.service.heal()
        world.service.inject(faults.throttle(), times=None)

    world.service.inject(faults.before(throttle, faults.drop(applied=applied)), *WRITES)


async def fail_to_append(world, k, text, how):
    if how == "refused":
        world.service.inject(faults.refuse(400, "BAD_REQUEST"), *WRITES, times=None)
    else:
        go_down(world, applied=how == "landed")
    with fails_with(errno.EINVAL if how == "refused" else errno.EAGAIN):
        await k.append("/log.md", text)
    world.service.heal()


@pytest.mark.parametrize(
    ("start", "how", "mount_dies"),
    [
        (b"0", "refused", False),
        (b"0", "lost", True),
        (None, "lost", False),
        (None, "refused", True),
    ],
)
# Before and after the plan and the write of the first copy, and the writes of the equal ones.
@pytest.mark.parametrize("step", [3, 4, 5, 12, 13, 16, 17])
async def test_killed_and_run_again_it_doubles_nothing(world, start, how, mount_dies, step):
    if start:
        world.files.put("/log.md", start)
    k = await world.mount(mutation_timeout=1)
    for text in b"A", b"B", b"A", b"A":
        await fail_to_append(world, k, text, how)
    assert [text for _, text in world.recovered()] == [b"A", b"B", b"A", b"A"]
    steps = itertools.count()
    with pytest.raises(Killed):
        await apply_all(world, k, kill=lambda *_: next(steps) == step)
    tally = await apply_all(world, await world.mount() if mount_dies else k)
    assert (tally.errors, world.recovered()) == ([], [])
    assert world.files.get("/log.md") == (start or b"") + b"ABAA"


@pytest.mark.parametrize("step", range(7))
async def test_killed_between_changes_to_the_folder_it_doubles_nothing(world, monkeypatch, step):
    def sync_or_die():
        if next(steps) == step:
            raise Killed

    world.files.put("/log.md", b"0")
    k = await world.mount(mutation_timeout=1)
    for text in b"A", b"B", b"A":
        await fail_to_append(world, k, text, "lost")
    steps = itertools.count()
    monkeypatch.setattr(world.recovery, "_sync", sync_or_die)
    with pytest.raises(Killed):
        await apply_all(world, k)
    await apply_all(world, await world.mount())
    assert (world.files.get("/log.md"), world.recovered()) == (b"0ABA", [])


@pytest.mark.parametrize(
    "fates", [("landed", "lost"), ("lost", "landed"), ("lost", "stored"), ("landed", "stored")]
)
async def test_a_version_stands_for_one_of_the_appends_that_could_have_made_it(world, fates):
    world.files.put("/log.md", b"0")
    k = await world.mount(mutation_timeout=1)
    for how in fates:
        if how == "stored":
            await k.append("/log.md", b"A")
        else:
            await fail_to_append(world, k, b"A", how)
    await apply_all(world, await world.mount())
    assert (world.files.get("/log.md"), world.recovered()) == (b"0AA", [])


async def test_a_programs_equal_append_is_not_taken_for_a_killed_commands(world):
    world.files.put("/log.md", b"0")
    k = await world.mount()
    await fail_to_append(world, k, b"A", "refused")
    with pytest.raises(Killed):
        await apply_all(world, k, kill=lambda request, _: isinstance(request, SendCopy))
    await k.append("/log.md", b"A")
    await apply_all(world, k)
    assert world.files.get("/log.md") == b"0AA"


@pytest.mark.parametrize("settled", [False, True])
async def test_an_append_that_grew_after_its_start_landed_adds_only_the_rest(world, settled):
    world.files.put("/log.md", b"0")
    k = await world.mount(mutation_timeout=1)
    handle = await k.open("/log.md", APPEND)
    await k.write(handle, b"A")
    go_down(world, applied=True)
    with fails_with(errno.EAGAIN):
        await k.fsync(handle)
    await k.write(handle, b"A")
    if settled:
        world.service.heal()
        world.service.inject(faults.refuse(403, "OTSAuthFailed"), *WRITES, times=None)
    with pytest.raises(OSError):
        await k.close(handle)
    world.service.heal()
    await apply_all(world, await world.mount())
    assert (world.files.get("/log.md"), world.recovered()) == (b"0AA", [])


async def test_an_append_that_its_program_may_yet_store_is_left(world):
    world.files.put("/log.md", b"0")
    k = await world.mount()
    handle = await k.open("/log.md", APPEND)
    await k.write(handle, b"A")
    world.service.inject(faults.refuse(403, "OTSAuthFailed"), *WRITES, times=None)
    with fails_with(errno.EACCES):
        await k.fsync(handle)
    world.service.heal()
    for mount in k, await world.mount():
        assert "still open" in str((await apply_all(world, mount)).errors)
    await k.close(handle)
    assert (world.files.get("/log.md"), world.recovered()) == (b"0A", [])


async def test_an_attempt_that_history_hides_is_not_guessed_at(world):
    world.files.put("/log.md", b"0")
    k = await world.mount(mutation_timeout=1)
    await fail_to_append(world, k, b"A", "landed")
    world.files.put("/log.md", b"0AB")
    world.files.redact(world.files.history("/log.md")[1])
    assert "doesn't show" in str((await apply_all(world, await world.mount())).errors)
    assert (world.files.get("/log.md"), len(world.recovered())) == (b"0AB", 1)


async def test_an_append_follows_a_writer_that_gets_ahead_of_it(world):
    world.files.put("/log.md", b"0")
    k = await world.mount()
    keep(world.recovery, "/log.md", b"A", append=True)
    world.service.inject(faults.before(lambda: world.files.put("/log.md", b"0B")), *WRITES)
    await apply_all(world, k)
    assert world.files.get("/log.md") == b"0BA"


async def test_it_goes_on_past_a_refusal_and_stops_at_an_outage(world):
    world.files.put("/changed.md", b"theirs")
    k = await world.mount(mutation_timeout=1)
    for name in "changed.md", "changed.md/a.md", "a.amf.md", "fine.md", "down.md", "last.md":
        keep(world.recovery, f"/{name}", b"mine")
    keep(world.recovery, "/superseded.md", b"mine", superseded=True)
    keep(world.recovery, "/elsewhere.md", b"mine", service="another")
    world.service.inject(faults.throttle(), "AddItem", path="/down.md", times=None)
    tally = await apply_all(world, k)
    assert (tally.total, tally.done, len(tally.errors)) == (6, 1, 4)
    assert (tally.superseded, tally.elsewhere, len(world.recovered())) == (1, 1, 7)
    assert world.files.all() == {"/changed.md": b"theirs", "/fine.md": b"mine"}


async def test_a_merge_that_was_killed_is_not_made_again(world):
    for text in b"- a\n", b"- a\n- theirs\n":
        world.files.put("/a.md", text)
    k = await world.mount()
    keep(world.recovery, "/a.md", b"- mine\n- a\n", base=b"- a\n")
    with pytest.raises(Killed):
        await apply_all(world, k, merge=True, kill=lambda r, sent: sent and type(r) is SendCopy)
    assert world.files.get("/a.md") == b"- mine\n- a\n- theirs\n"
    world.files.put("/a.md", b"- a\n- theirs\n")
    await apply_all(world, await world.mount(), merge=True)
    assert (world.files.get("/a.md"), world.recovered()) == (b"- a\n- theirs\n", [])


async def test_a_base_that_the_copy_lacks_comes_from_history(world):
    for text in b"- a\n", b"- a\n- theirs\n":
        world.files.put("/a.md", text)
    mine = {"base": b"- a\n", "store": "store", "scope": "scope"}
    keep_in_format_1(world.recovery, "/a.md", b"- mine\n- a\n", **mine)
    await apply_all(world, await world.mount(), merge=True)
    assert world.files.get("/a.md") == b"- mine\n- a\n- theirs\n"


@pytest.mark.parametrize("knows_its_item", [True, False])
@pytest.mark.parametrize("is_renamed", [True, False])
async def test_a_copy_is_not_merged_into_a_namesake(world, knows_its_item, is_renamed):
    k = await world.mount()
    await k.save("/a.md", b"# Notes\n")
    world.service.inject(faults.throttle(), *WRITES, times=None)
    with fails_with(errno.EAGAIN):
        await k.save("/a.md", b"- mine\n# Notes\n")
    world.service.heal()
    [copy] = world.recovery.copies()
    assert copy.item_id
    if not knows_its_item:
        world.recovery.amend(
            copy.id, lambda copy: msgspec.structs.replace(copy, item_id=msgspec.UNSET)
        )
    if is_renamed:
        await k.rename("/a.md", "/b.md")
    world.files.put("/a.md", b"# Notes\n- new\n")
    errors = (await apply_all(world, k, merge=True)).errors
    assert ("another file" in str(errors)) == is_renamed
    assert world.files.get("/a.md") == (b"" if is_renamed else b"- mine\n") + b"# Notes\n- new\n"


@pytest.mark.parametrize(
    ("path", "mine", "facts", "cause"),
    [
        ("/a.md", b"port 8081\n", {}, "conflict"),
        ("/a.json", b"port 8080\nmine\n", {}, "only .md and .txt"),
        ("/a.md", b"port 8080\nmi", {"incomplete": True}, "cut off"),
        ("/a.md", b"port 8080\nmine\n", {"base_sha256": "0" * 64}, "another"),
    ],
)
async def test_what_cannot_be_merged_stays(world, path, mine, facts, cause):
    k = await world.mount()
    await k.save(path, b"port 8080\n")
    await k.save(path, b"port 9080\n")
    keep(world.recovery, path, mine, base=b"port 8080\n", **facts)
    assert cause in str((await apply_all(world, k, merge=True)).errors)
    assert (await k.cat(path), world.recovered()) == (b"port 9080\n", [(path, mine)])


@pytest.mark.parametrize(
    "since_format_1",
    [
        '"format":1',
        '"format":2,"service":"service","has_base":false,"superseded":false,"replaces":[],'
        '"attempts":[]',
    ],
    ids=["format 1", "format 2"],
)
async def test_a_record_applies_just_as_its_format_wrote_it(world, since_format_1):
    world.files.put("/log.md", b"0")
    world.recovery.path.mkdir(parents=True, exist_ok=True)
    (world.recovery.path / "0123456789ab.data").write_text("A")
    (world.recovery.path / "0123456789ab.json").write_text(
        "{" + since_format_1 + ',"id":"0123456789ab","store":"store","scope":"scope",'
        '"path":"/log.md","time":"2026-01-02T03:04:05.678901Z","cause":"why","size":1,'
        '"sha256":"559aead08264d5795d3909718cdd05abd49572e84fe55590eef31a88a08fdffd",'
        '"base_sha256":null,"append":true,"may_be_stored":false,"incomplete":false}'
    )
    await apply_all(world, await world.mount())
    assert (world.files.get("/log.md"), list(world.recovery.path.iterdir())) == (b"0A", [])
