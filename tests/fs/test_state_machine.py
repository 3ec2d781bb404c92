"""Random calls, a second writer and passing time, checked against the reference after each step."""

import errno
import math
import os
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest
import trio
import trio.testing
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Dialect
from tests.fs.kernel import APPEND, OVERWRITE, READ, UPDATE
from tests.fs.reference import MAX_FILE_SIZE, Reference
from tests.fs.world import LONGER_THAN_ANY_TTL, World
from tests.support.service import in_process_service

NAMES = ["/a.md", "/b.md", "/c.json", "/d/a.md", "/d/s/b.md", "/e/a.md"]
FILES = st.sampled_from(NAMES)
MOSTLY_THE_LAST_FILE = st.sampled_from([None] * 12 + NAMES)  # so that calls collide
FOLDERS = st.sampled_from(["/d", "/e", "/d/s"])
FLAGS = st.sampled_from([READ, UPDATE, OVERWRITE, APPEND])
TEXT = st.sampled_from([b"x", b"yy\n", b"v\nv", b"z" * 9, b"w" * 25])
SMALL = st.integers(0, 12)
TEMPORARY = "/side~"
NO_CACHING = dict.fromkeys(["content_ttl", "negative_ttl", "metadata_ttl", "directory_ttl"], 0)


class Loop:
    """trio in a thread, for Hypothesis to call into. Time passes only during a call."""

    def __init__(self, dialect):
        self._clock = trio.testing.MockClock()
        started = Future()
        self._thread = threading.Thread(
            target=lambda: trio.run(self._main, dialect, started, clock=self._clock), daemon=True
        )
        self._thread.start()
        self.world, self._token, self._stop = started.result(timeout=30)

    def run(self, function, *args, **kwargs):
        async def with_time():
            self._clock.autojump_threshold = 0
            try:
                return await function(*args, **kwargs)
            finally:
                self._clock.autojump_threshold = math.inf

        return trio.from_thread.run(with_time, trio_token=self._token)

    def close(self):
        self._token.run_sync_soon(self._stop)
        self._thread.join(30)

    async def _main(self, dialect, started):
        with in_process_service(dialect) as service, tempfile.TemporaryDirectory() as state:
            async with trio.open_nursery() as nursery:
                world = World(service, nursery, Path(state))
                token = trio.lowlevel.current_trio_token()
                started.set_result((world, token, nursery.cancel_scope.cancel))
                await trio.sleep_forever()


def outcome(function, *args):
    try:
        return "ok", function(*args)
    except OSError as error:
        return errno.errorcode[error.errno], None


class Mount(RuleBasedStateMachine):
    def __init__(self, dialect):
        super().__init__()
        self.loop = Loop(dialect)
        self.world = self.loop.world
        self.markdown_only = dialect is Dialect.CURRENT
        self.reference = Reference()
        self.last_path = "/a.md"
        self.handles = []  # pairs of the core's and the reference's

    def teardown(self):
        try:
            while self.handles:
                self.close(0)
                self.service_holds_what_was_acknowledged()
        finally:
            self.loop.close()

    @initialize(tuning=st.sampled_from([{}, NO_CACHING, {"cache_size": 0}]))
    def mount(self, tuning):
        self.reference.stored = {"/a.md": b"first\n", "/d/a.md": b"second\n"}
        self.world.files.put_all(self.reference.stored)
        self.kernel = self.loop.run(self.world.mount, max_file_size=MAX_FILE_SIZE, **tuning)

    def both(self, call, *args, handle=None, reference_call=None):
        ours, theirs = ([handle[0]], [handle[1]]) if handle else ([], [])
        got = outcome(self.loop.run, getattr(self.kernel, call), *ours, *args)
        expected = outcome(getattr(self.reference, reference_call or call), *theirs, *args)
        assert got[0] == expected[0]
        return (got[1], expected[1]) if got[0] == "ok" else None

    def choose(self, path):
        self.last_path = path or self.last_path
        return self.last_path

    def pick(self, index, *, writable=False):
        handles = [pair for pair in self.handles if pair[1].writes or not writable]
        return handles[index % len(handles)]

    @rule(path=MOSTLY_THE_LAST_FILE, flags=FLAGS, chunk=st.none() | TEXT, raced_by=st.none() | TEXT)
    def open(self, path, flags, chunk, raced_by):
        if handle := self.both("open", self.choose(path), flags):
            self.handles.append(handle)
            if chunk and handle[1].writes:
                self.both("write", chunk, 0, handle=handle)
        if raced_by:
            self.other_writer(path, raced_by)

    @rule(path=MOSTLY_THE_LAST_FILE, flags=st.sampled_from([OVERWRITE, APPEND]), chunk=TEXT)
    def save(self, path, flags, chunk):
        if handle := self.both("open", self.choose(path), flags):
            self.both("write", chunk, 0, handle=handle)
            self.both("close", handle=handle)

    @precondition(lambda self: any(pair[1].writes for pair in self.handles))
    @rule(index=SMALL, chunk=TEXT, offset=SMALL)
    def write(self, index, chunk, offset):
        self.both("write", chunk, offset, handle=self.pick(index, writable=True))

    @precondition(lambda self: any(pair[1].writes for pair in self.handles))
    @rule(index=SMALL, size=SMALL)
    def truncate(self, index, size):
        self.both("ftruncate", size, handle=self.pick(index, writable=True))

    @precondition(lambda self: self.handles)
    @rule(index=SMALL)
    def fsync(self, index):
        self.both("fsync", handle=self.pick(index))

    @precondition(lambda self: self.handles)
    @rule(index=SMALL)
    def close(self, index):
        handle = self.pick(index)
        self.handles.remove(handle)
        self.both("close", handle=handle)

    @rule(path=MOSTLY_THE_LAST_FILE)
    def unlink(self, path):
        self.both("unlink", self.choose(path))

    @rule(source=MOSTLY_THE_LAST_FILE, to=FILES)
    def rename(self, source, to):
        if self.choose(source) != to and self.both("rename", self.last_path, to):
            self.choose(to)

    @precondition(lambda self: TEMPORARY not in self.reference.files())
    @rule(content=TEXT, to=st.none() | FILES)
    def save_through_temporary(self, content, to):
        self.both("save", TEMPORARY, content, reference_call="save_temporary")
        if to and self.both("rename", TEMPORARY, to):
            return
        self.wait()
        self.both("unlink", TEMPORARY)

    @precondition(lambda self: TEMPORARY not in self.reference.files())
    @rule(path=MOSTLY_THE_LAST_FILE, content=st.none() | TEXT, wait=st.booleans())
    def move_aside(self, path, content, wait):
        path = self.choose(path)
        if any(pair[1].file.path == path for pair in self.handles):
            return
        if self.both("rename", path, TEMPORARY):
            if content:
                self.save(path, OVERWRITE, content)
            if wait:
                self.wait()
            self.both("unlink", TEMPORARY)

    @rule(path=FOLDERS)
    def mkdir(self, path):
        self.both("mkdir", path)

    @rule(path=FOLDERS)
    def rmdir(self, path):
        self.both("rmdir", path)

    @rule(source=FOLDERS, to=FOLDERS)
    def rename_folder(self, source, to):
        if not paths.is_within(source, to) and not paths.is_within(to, source):
            self.both("rename", source, to, reference_call="rename_folder")

    @rule(path=MOSTLY_THE_LAST_FILE, content=st.none() | TEXT)
    def other_writer(self, path, content):
        path = self.choose(path)
        if content is not None:
            self.world.files.put(self.stored_path(path), content)
            self.reference.stored[path] = content
        elif self.reference.stored.pop(path, None) is not None:
            self.world.files.delete(self.stored_path(path))
        self.wait()

    @rule()
    def wait(self):
        self.loop.run(trio.sleep, LONGER_THAN_ANY_TTL)
        self.reference.wait()

    def stored_path(self, path):
        return paths.stored_forms(path)[-1 if self.markdown_only else 0]

    @invariant()
    def service_holds_what_was_acknowledged(self):
        expected = {self.stored_path(path): data for path, data in self.reference.stored.items()}
        assert self.world.files.all() == expected

    @invariant()
    def tree_is_as_expected(self):
        files, folders = self.loop.run(self.walk)
        assert files == {path: len(data) for path, data in self.reference.files().items()}
        assert folders == self.reference.folders()

    @invariant()
    def readers_see_their_own_version(self):
        for ours, theirs in self.handles:
            if theirs.reads:
                assert self.kernel.read(ours) == self.reference.read(theirs)

    @invariant()
    def refused_bytes_are_in_recovery(self):
        assert set(self.world.recovered()) >= self.reference.recovered

    @invariant()
    def nothing_stays_open(self):
        status = self.kernel.fs.status()
        assert status.open_files == len({pair[1].file for pair in self.handles})
        assert status.pending_files <= status.open_files

    async def walk(self):
        files, folders, waiting = {}, set(), ["/"]
        while waiting:
            for path, entry in (await self.kernel.entries(waiting.pop())).items():
                if entry.is_folder:
                    folders.add(path)
                    waiting.append(path)
                else:
                    files[path] = (await self.kernel.stat(path)).size
        return files, folders


@pytest.mark.timeout(1800)
def test_core_follows_the_reference(dialect, caplog):
    """STATE_MACHINE_EXAMPLES makes the run longer."""
    run_state_machine_as_test(
        lambda: Mount(dialect),
        settings=settings(
            max_examples=int(os.environ.get("STATE_MACHINE_EXAMPLES", "60")),
            stateful_step_count=40,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert "internal error" not in caplog.text
