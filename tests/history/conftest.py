import itertools
import time
from datetime import UTC, datetime
from functools import partial

import pytest
import trio

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.revert.apply import Outcome, carry_out, perform
from agent_memory_fuse.memory.memory import open_memory
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.recovery.folder import RecoveryFolder, ScopeRecovery
from tests.contract.listing import list_all
from tests.support import faults
from tests.support.clocks import use_virtual_time
from tests.support.copies import ORIGIN
from tests.support.mounts import Mounts
from tests.support.service import in_process_service, loopback_service
from tests.support.traits import LAG, trait_fixture

traits = trait_fixture(each_in_turn=True)


class World:
    """A service in this process, whose clock moves on at each reading, and our client."""

    def __init__(self, service, store, state_dir):
        self._tick = 0.001
        self.service = service
        self.files = service.files
        self.store = store
        self.copies = ScopeRecovery(RecoveryFolder(state_dir), ORIGIN, "")
        self._start_second(int(time.time()))

    @property
    def archive(self):
        return Archive(self.store)

    def now(self):
        """The end of a second, since a service may not tell the versions within one apart."""
        self._start_second(second := int(self.service.service.clock()) + 2)
        return datetime.fromtimestamp(second - 0.5, UTC)

    def avoid_ties(self):
        self._tick = 1
        self.now()

    def _start_second(self, second):
        self.service.service.clock = itertools.count(second, self._tick).__next__

    async def look(self):
        """List the files, as a mount does."""
        await list_all(self.store, "/")

    async def let_history_show(self):
        self.service.service.note_new_versions()
        await trio.sleep(LAG)

    async def play(self, script, session="agent", *, wait=True):
        """Steps such as `put a 1; mv a b; rm b`. One that starts with `!` is another session's.

        In a text, `/` ends a line.
        """
        for step in filter(str.strip, script.split(";")):
            verb, name, *rest = step.split()
            author = "other" if verb.startswith("!") else session
            match verb.lstrip("!"):
                case "put":
                    self.files.put(f"/{name}.md", rest[0].replace("/", "\n"), author)
                case "mv":
                    self.files.rename(f"/{name}.md", f"/{rest[0]}.md", author)
                case "rm":
                    self.files.delete(f"/{name}.md", author)
            if self.service.dialect is Dialect.LEGACY:
                await self.look()
        if wait:
            await self.let_history_show()

    def state(self):
        return {
            path[1:-3]: content.decode().replace("\n", "/")
            for path, content in self.files.all().items()
        }

    async def apply(self, plan):
        outcomes = [Outcome(action) for action in plan.actions]
        # The clock would jump to any deadline while a thread writes a recovery copy.
        patient = Settings(mutation_timeout=float("inf"))
        async with open_memory(self.store, patient, self.copies) as memory:
            act = partial(perform, store=self.store, memory=memory, copies=self.copies)
            write = partial(trio.from_thread.run, act)
            await trio.to_thread.run_sync(carry_out, outcomes, write)
        return [str(outcome.status) for outcome in outcomes]

    def distort(self, change):
        """Pass every page of versions through `change`."""
        rewrite = faults.rewrite(lambda reply: reply | {"versions": change(reply["versions"])})
        self.service.inject(rewrite, "ListItemVersions", times=None)


@pytest.fixture(autouse=True)
def virtual_time(request):
    use_virtual_time(request)


@pytest.fixture
async def world(dialect, traits, tmp_path):
    with in_process_service(dialect, traits=traits) as service:
        async with service.connect() as connection:
            yield World(service, connection.store, tmp_path)


@pytest.fixture(scope="module", params=list(Dialect))
def shared(request, tmp_path_factory):
    """A service and a mount of it by the session `mine`. Each test keeps to its own folder."""
    with (
        loopback_service(request.param) as service,
        Mounts(tmp_path_factory.mktemp("history")) as mounts,
    ):
        # So long that whatever shows was put there by the command, and not by asking again.
        ttls = [f"--{kind}-ttl=1h" for kind in ("content", "negative", "metadata", "directory")]
        yield service, mounts.start(service, "--session", "mine", *ttls)
