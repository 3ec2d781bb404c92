"""`watch` tells each change once and in order, whatever the service's traits."""

import json
import random
import signal
import subprocess
from contextlib import contextmanager

import msgspec
import pytest
import trio

from agent_memory_fuse.cli.commands.history.watch import follow
from agent_memory_fuse.history import queries
from agent_memory_fuse.history.archive import LONGEST_LAG, Archive
from agent_memory_fuse.history.watch import by_scope
from agent_memory_fuse.history.watch.bookmarks import FilesBookmark, News
from agent_memory_fuse.history.watch.by_file import LEGACY_BLIND_SPOT, NO_HISTORY_BLIND_SPOT
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.mounts import PATIENCE, PROGRAM, environment, wait_until

LAG_LIMIT = LONGEST_LAG.total_seconds()
in_current = pytest.mark.parametrize("dialect", [Dialect.CURRENT])
in_legacy = pytest.mark.parametrize("dialect", [Dialect.LEGACY])
plain = pytest.mark.parametrize("traits", [frozenset()])


class Watcher:
    """Its bookmark passes through JSON, as it does on the way to a mount."""

    def __init__(self, store):
        self._store = store
        self.changes = []

    async def start(self):
        self.notes = self._take(await by_scope.start(Archive(self._store))).notes
        return self

    async def look(self):
        news = self._take(await by_scope.since(Archive(self._store), self.bookmark))
        self.changes += news.changes
        return "; ".join(f"{change.operation} {change.path[1:-3]}" for change in news.changes)

    def _take(self, news):
        news = msgspec.json.decode(msgspec.json.encode(news), type=News)
        self.bookmark = news.bookmark
        return news


def hide(world, hidden):
    """History lacks the versions whose ids are in `hidden`, for as long as they are."""
    world.distort(lambda versions: [v for v in versions if v["versionId"] not in hidden])


async def test_it_tells_what_history_will_and_nothing_from_before(world):
    await world.play("put a 0; put old 0; rm old; put b 0")
    before = len(world.files.history())
    watcher = await Watcher(world.store).start()
    assert await watcher.look() == ""
    world.avoid_ties()
    await world.play("put a 1; !put c 1; mv a d; put d 2; rm b; put c 2")
    assert await watcher.look() == (
        "modified a; created c; renamed d; modified d; deleted b; modified c"
    )
    assert await watcher.look() == ""
    assert watcher.changes == (await queries.log(world.archive, "/")).versions[::-1][before:]
    assert watcher.notes == [LEGACY_BLIND_SPOT] * (world.service.dialect is Dialect.LEGACY)


async def test_looks_at_any_moment_tell_each_change_once(world):
    watcher, dice = await Watcher(world.store).start(), random.Random(2)
    is_legacy = world.service.dialect is Dialect.LEGACY
    for number in range(40):
        name, other = dice.sample("abc", 2)
        steps = [f"put {name} {number}"]
        if name in world.state():
            steps += [f"rm {name}"] + [f"mv {name} {other}"] * (other not in world.state())
        await world.play(dice.choice(steps), wait=False)
        if is_legacy or dice.random() < 0.4:
            await watcher.look()
    await world.let_history_show()
    await watcher.look()
    assert [change.version for change in watcher.changes] == [v.id for v in world.files.history()]


async def test_it_catches_up_after_an_outage(world):
    await world.play("put a 0")
    watcher = await Watcher(world.store).start()
    await world.play(";".join(f"put a {number}" for number in range(1, 131)))
    world.service.inject(faults.server_error(applied=False), "ListItemVersions", skip=1, times=None)
    with pytest.raises(StoreError):
        await watcher.look()
    world.service.heal()
    await trio.sleep(10 * LAG_LIMIT)
    await watcher.look()
    assert [c.version for c in watcher.changes] == [v.id for v in world.files.history()[1:]]


async def test_a_change_that_shows_late_is_told_when_it_does(world):
    await world.play("put a 0; put gone 0")
    watcher = await Watcher(world.store).start()
    await world.play("put a 1; rm gone; put b 1")
    hide(world, hidden := {version.id for version in world.files.history()[2:4]})
    assert await watcher.look() == "created b"
    hidden.clear()
    assert sorted((await watcher.look()).split("; ")) == ["deleted gone", "modified a"]
    assert await watcher.look() == ""


@plain
async def test_a_change_that_shows_a_moment_after_the_next_is_still_told_first(world):
    watcher = await Watcher(world.store).start()
    await world.play("put a 1; put b 1")
    late, shows_at = world.files.history()[0].id, trio.current_time() + 1.5
    world.distort(
        lambda listed: [
            v for v in listed if v["versionId"] != late or trio.current_time() > shows_at
        ]
    )
    assert await watcher.look() == "created a; created b"


@in_current
async def test_a_late_change_below_many_others_is_found(world):
    await world.play("put a 0")
    watcher = await Watcher(world.store).start()
    await world.play("put late 1")
    hide(world, hidden := {world.files.history()[-1].id})
    world.files.put_all({f"/{number}.md": "x" for number in range(250)})
    await world.let_history_show()
    await watcher.look()
    hidden.clear()
    await trio.sleep(LAG_LIMIT)
    assert await watcher.look() == "created late"
    assert len(watcher.changes) == 251


@in_current
@plain
@pytest.mark.parametrize("ending", ["", "rm a"], ids=["with a file", "with no file left"])
async def test_a_quiet_scope_costs_one_request_a_look(world, ending):
    burst = ";".join(f"put a {number}" for number in range(250)) + f";{ending}"
    await world.play(burst)
    watcher = await Watcher(world.store).start()
    await world.play(burst)
    await watcher.look()

    async def cost_after(seconds):
        await trio.sleep(seconds)
        world.service.log.clear()
        assert await watcher.look() == ""
        return world.service.count()

    assert [await cost_after(2) for _ in range(5)] == [1] * 5
    assert await cost_after(LAG_LIMIT) > 1
    assert [await cost_after(LAG_LIMIT) for _ in range(3)] == [1] * 3


@in_current
@plain
async def test_the_bookmark_holds_only_the_last_minutes(world):
    watcher = await Watcher(world.store).start()
    world.avoid_ties()
    for round_ in range(4):
        await world.play(";".join(f"put a {round_}.{number}" for number in range(100)))
        await trio.sleep(LAG_LIMIT)
        await watcher.look()
    assert len(watcher.changes) == 400
    assert len(watcher.bookmark.told) <= LAG_LIMIT + 1


@in_legacy
async def test_a_file_that_a_listing_leaves_out_is_not_taken_for_deleted(world):
    await world.play("put a 0")
    watcher = await Watcher(world.store).start()
    world.service.inject(faults.rewrite(lambda r: r | {"items": []}), "ListItems", times=None)
    assert await watcher.look() == ""
    world.service.heal()
    assert await watcher.look() == ""
    await world.play("put a 1")
    assert await watcher.look() == "modified a"


@in_legacy
async def test_what_history_never_shows_is_told_in_the_end(world):
    await world.play("put a 0; put gone 0")
    watcher = await Watcher(world.store).start()
    await world.play("put a 1; rm gone")
    hide(world, {version.id for version in world.files.history()[2:]})
    assert await watcher.look() == ""
    await trio.sleep(LAG_LIMIT)
    assert await watcher.look() == "deleted gone; modified a"
    assert await watcher.look() == ""


async def test_generated_files_with_no_history_are_watched_by_listing(world):
    world.service.create_store("chat", "messages")
    files = world.service.files_in(store="chat")
    files.put_all({"/a.md": "0", "/b.md": "0"})
    world.service.inject(faults.refuse(400, "INVALID_PARAMETER"), "ListItemVersions", times=None)
    async with world.service.connect(store="chat") as connection:
        watcher = await Watcher(connection.store).start()
        files.put("/a.md", "1")
        files.delete("/b.md")
        assert await watcher.look() == "deleted b; modified a"
        assert await watcher.look() == ""
    assert NO_HISTORY_BLIND_SPOT in watcher.notes or world.service.dialect is Dialect.LEGACY


def test_the_command_keeps_its_place_through_failures_that_may_pass(capsys):
    reasons = [None, Reason.NETWORK, Reason.NETWORK, Reason.AUTH_REJECTED, None]
    script, asked = iter([*reasons, Reason.STORE_NOT_FOUND]), []

    def send(request):
        asked.append(request.bookmark and list(request.bookmark.marks))
        if reason := next(script):
            raise StoreError(reason, reason.value)
        return News([], FilesBookmark({len(asked): None}), [])

    with pytest.raises(StoreError, match="store_not_found"):
        next(follow(send, "/", 0))
    reports = capsys.readouterr().err.splitlines()
    assert asked == [None, [1], [1], [1], [1], [5]]
    assert [report.split()[-1] for report in reports] == ["/", "network", "auth_rejected", "again"]


@contextmanager
def watching(folder, *arguments):
    """Yields the process, and a function that waits for so many lines from it."""
    out, err = folder / "watch.out", folder / "watch.err"
    with out.open("w") as stdout, err.open("w") as stderr:
        command = [PROGRAM, "watch", "--interval=50ms", *map(str, arguments)]
        process = subprocess.Popen(command, env=environment(folder), stdout=stdout, stderr=stderr)

    def lines(count):
        wait_until(lambda: out.read_text().count("\n") >= count)
        return out.read_text().splitlines()

    try:
        wait_until(lambda: "watching for" in err.read_text() or process.poll() is not None)
        assert process.poll() is None, err.read_text()
        yield process, lines
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("dialect", list(Dialect))
def test_through_a_mount_until_it_ends(mount, tmp_path):
    with watching(tmp_path, "--json", "--mountpoint", mount.path) as (process, lines):
        mount.sh("echo one > a.md; mv a.md b.md")
        told = list(map(json.loads, lines(2)))
        assert told == json.loads(mount.cli("history", mount.path, "--json").stdout)[::-1]
        mount.stop()
        assert process.wait(PATIENCE) == 2


def test_a_folder_with_connection_flags(service, tmp_path):
    with watching(tmp_path, "notes", *service.flags) as (process, lines):
        service.files.put("/elsewhere.md", "text")
        service.files.put("/notes/a\x1b.md", "text", "run-42")
        [line] = lines(1)
        assert line.split()[2:] == ["run-42", "created", "4", "/notes/a\\x1b.md"]
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
