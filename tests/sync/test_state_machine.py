"""Two folders and a mount share a scope, through failing requests and kills.

SYNC_SEEDS=START:STOP runs other seeds than the usual few.
"""

import itertools
import math
import os
import random
import time
from collections import Counter
from types import SimpleNamespace

import pytest
import trio

from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.sync.scan import folder as folder_module
from tests.fs.world import ROUND_TRIP, World
from tests.support import faults
from tests.support.service import in_process_service
from tests.support.traits import ALL_IN_REAL_TIME
from tests.sync import kills, mishaps
from tests.sync.ledger import Ledger, lines
from tests.sync.places import Synced, changes

SEEDS = range(*map(int, os.environ.get("SYNC_SEEDS", "0:4").split(":")))
ROUNDS, STEPS = 3, 14
FOLDERS = ("", "x/", "y/")
NAMES = [folder + name for folder in FOLDERS for name in ("a.md", "b.md", "c.txt", "d.json")]
NO_CACHES = {f"{kind}_ttl": 0 for kind in ("content", "negative", "metadata", "directory")}
FAULTS = [
    faults.throttle(),
    *(
        fault(applied=applied)
        for fault in (faults.drop, faults.server_error)
        for applied in (False, True)
    ),
]


class InFolder:
    def __init__(self, synced):
        self.synced = synced
        self._given_up = set()  # names whose last text it had read, as with those it replaces

    async def files(self):
        return {n: c for n, c in self.synced.files().items() if n not in mishaps.PRIVATE}

    async def write(self, name, content):
        self.synced.write({name: content})
        if name in self._given_up:
            self.synced.write({name: content})  # only a second write shows as following a read

    async def rename(self, name, new_name):
        replaces = (self.synced / new_name).exists() or new_name in self._given_up
        self._given_up.add(name)
        self.synced.rename(name, new_name)
        if replaces:  # which its writer has read
            self.synced.write({new_name: (self.synced / new_name).read_bytes()})

    async def delete(self, name):
        (self.synced / name).unlink()
        self._given_up.add(name)


class InMount:
    def __init__(self, kernel):
        self.kernel = kernel

    async def files(self):
        self.kernel.drop_caches()
        return {path[1:]: content for path, content in (await self.kernel.grep()).items()}

    async def write(self, name, content):
        await self._make_folder(name)
        await self.kernel.save("/" + name, content)

    async def rename(self, name, new_name):
        await self._make_folder(new_name)
        await self.kernel.rename("/" + name, "/" + new_name)

    async def delete(self, name):
        await self.kernel.unlink("/" + name)

    async def _make_folder(self, name):
        if (folder := os.path.dirname(name)) and folder not in await self.kernel.ls():
            await self.kernel.mkdir("/" + folder)


class Machine:
    def __init__(self, seed, service, folders, kernel, monkeypatch):
        self.monkeypatch = monkeypatch
        self.random = random.Random(seed)
        self.service = service
        self.folders = folders
        self.writers = {"one": InFolder(folders[0]), "two": InFolder(folders[1])}
        self.writers["mount"] = InMount(kernel)
        self.ledger = Ledger({})
        self.counts = Counter()
        self._numbers = itertools.count()
        self._failure_rate = 0
        self._is_down = False
        # So that the ledger knows just what an operation in the mount has replaced.
        self._mount_is_idle = trio.Lock()
        service.choose(self._weather)

    async def step(self):
        """A few operations, and perhaps passes that run meanwhile."""
        self._failure_rate, self._is_down = self.random.choice([0, 0, 0.1, 0.3]), False
        async with trio.open_nursery() as nursery:
            for folder in self.folders:
                if self.random.random() < 0.5:
                    nursery.start_soon(self._risky_pass, folder)
            for _ in range(self.random.randint(1, 2)):
                await trio.sleep(self.random.uniform(0, 12 * ROUND_TRIP))
                async with self._mount_is_idle:
                    await self._operate(self.random.choice(list(self.writers)))

    async def suffer(self, mishap):
        name, content = f"note-{next(self._numbers)}.md", self.new_line()
        await self.write("mount", name, None, content)
        await self.converge_and_check()
        print(mishap.__name__)
        await mishap(self, self.random.choice(["one", "two"]), name, content)

    async def write(self, who, name, before, after):
        writer = self.writers[who]
        await writer.files()
        await (writer.delete(name) if after is None else writer.write(name, after))
        self._note(who, {name: before}, {name: after})

    def new_line(self):
        return b"- %d\n" % next(self._numbers)

    async def converge_and_check(self):
        for _ in range(6):
            reports = [await folder.sync(code=None, allow_deletes=True) for folder in self.folders]
            print("calm passes:", *map(changes, reports))
            if not any(report.changes or report.exit_code for report in reports):
                break
        else:
            pytest.fail(f"the sides don't come to rest: {reports}")
        files = await self.writers["mount"].files()
        assert [await self.writers[who].files() for who in ("one", "two")] == [files, files]
        assert not any(b"private" in content for content in files.values())
        self.ledger.check(files)
        self.ledger = Ledger(files)

    async def _risky_pass(self, folder):
        await trio.sleep(self.random.uniform(0, 6 * ROUND_TRIP))
        steps = self.random.choice([math.inf, self.random.randrange(60)])
        direction = self.random.choice(["both"] * 8 + ["push", "pull"])
        name = folder.path.parent.name
        print(f"{name}: pass begins ({direction})")
        with kills.killed_after(steps) as life:
            report = await folder.sync(direction, code=None, allow_deletes=True)
            print(f"{name}: pass ends", changes(report), report.problems, report.failure)
            self.counts.update(str(step.action) for step in report.changes)
        self.counts.update(passes=1, kills=int(life.was_killed))
        if life.was_killed:
            print(f"{name}: killed")

    def _weather(self, exchange):
        if not kills.is_mortal():
            return None
        fault = faults.behave
        if self._is_down:
            fault = faults.drop(applied=False)
        elif self.random.random() < self._failure_rate:
            fault = self.random.choice(FAULTS)
            self._is_down = self.random.random() < 0.1  # for the rest of this step
        self.counts["failed requests"] += fault is not faults.behave

        async def in_turn(exchange):
            async with self._mount_is_idle:
                try:
                    return await fault(exchange)
                finally:
                    if exchange.applied and not exchange.action.startswith(("List", "Get")):
                        print("   ", exchange.action, exchange.body)

        return kills.counting_steps(in_turn)

    async def _operate(self, who):
        writer, choose = self.writers[who], self.random.choice
        files = await writer.files()
        kinds = ["create"] * 2 + ["edit"] * 7 + ["rename"] * 2 + ["delete", "rename folder"]
        kinds += ["rename and edit"]
        kind = choose(kinds) if files else "create"
        name = choose(NAMES if kind == "create" else sorted(files))
        self.counts["operations"] += 1
        if kind in ("create", "edit"):
            content = self._edited(files.get(name))
            await writer.write(name, content)
            self._note(who, files, {name: content})
        elif kind == "delete":
            await writer.delete(name)
            self._note(who, files, {name: None})
        elif kind == "rename":
            await self._rename(who, files, name, choose(NAMES))
        elif kind == "rename and edit":
            await self._rename(who, files, name, new_name := choose(NAMES))
            await self.write(who, new_name, files[name], self._edited(files[name]))
        else:
            old, new = self.random.sample(FOLDERS[1:], 2)
            for name in sorted(name for name in files if name.startswith(old)):
                await self._rename(who, files, name, new + name.removeprefix(old))

    async def _rename(self, who, files, name, new_name):
        if name != new_name:
            await self.writers[who].rename(name, new_name)
            self._note(who, files, {name: None, new_name: files[name]})

    def _note(self, who, files, after):
        before = {name: files.get(name) for name in after}
        print(f"{who}: {before} -> {after}")
        self.ledger.note(who, before, after)

    def _edited(self, content):
        """With a new line, perhaps in place of another."""
        text = lines(content)
        if len(text) > 1 and self.random.random() < 0.3:
            del text[self.random.randrange(len(text))]
        text.insert(self.random.randint(0, len(text)), b"- %d" % next(self._numbers))
        return b"".join(line + b"\n" for line in text)


def let_dates_follow_virtual_time(service, monkeypatch):
    """Dates decide how far back a client reads history, and one more request shifts all the dice.

    By the real clock, a seed would be another run on a busy machine.
    """
    monkeypatch.setattr(folder_module, "time", SimpleNamespace(time=time.time))  # as the disk does
    start, gmtime = int(time.time()) - trio.current_time(), time.gmtime
    clock = trio.lowlevel.current_clock()
    service.service.clock = now = lambda: start + clock.current_time()
    monkeypatch.setattr(time, "time", now)
    monkeypatch.setattr(time, "gmtime", lambda seconds=None: gmtime(seconds or now()))


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_sides_end_equal_with_nothing_lost(seed, home, nursery, monkeypatch):
    kills.count_disk_steps(monkeypatch)
    dialect, traits = list(Dialect)[seed % 2], ALL_IN_REAL_TIME if seed % 4 > 1 else ()
    with in_process_service(dialect, delay=ROUND_TRIP, traits=traits) as service:
        let_dates_follow_virtual_time(service, monkeypatch)
        kernel = await World(service, nursery, home).mount(**NO_CACHES)
        folders = [Synced(service, home / name) for name in ("one", "two")]
        machine = Machine(seed, service, folders, kernel, monkeypatch)
        for turn in range(seed * ROUNDS, (seed + 1) * ROUNDS):
            await machine.suffer(mishaps.ALL[turn % len(mishaps.ALL)])
            for _ in range(STEPS):
                await machine.step()
            await machine.converge_and_check()
    print("in all:", dict(machine.counts))
