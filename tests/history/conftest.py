import itertools
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import trio

from agent_memory_fuse.history.applying import Outcome, carry_out, perform
from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.seen_ids import SeenIdsStore
from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.mounts import Mounts
from tests.support.service import in_process_service, loopback_service


class World:
    """A service in this process, whose clock moves a second at each reading, and our client."""

    def __init__(self, service, store):
        self.service = service
        self.files = service.files
        self.store = SeenIdsStore(store)
        service.service.clock = itertools.count(1_700_000_000).__next__

    @property
    def archive(self):
        return Archive(self.store)

    def now(self):
        return datetime.fromtimestamp(self.service.service.clock(), UTC) + timedelta(seconds=0.5)

    async def look(self):
        """List the files, as a mount does."""
        await self.store.list_page("/")

    async def play(self, script, session="agent"):
        """Steps such as `put a 1; mv a b; rm b`. One that starts with `!` is another session's."""
        for step in filter(str.strip, script.split(";")):
            verb, name, *rest = step.split()
            author = "other" if verb.startswith("!") else session
            match verb.lstrip("!"):
                case "put":
                    self.files.put(f"/{name}.md", rest[0], author)
                case "mv":
                    self.files.rename(f"/{name}.md", f"/{rest[0]}.md", author)
                case "rm":
                    self.files.delete(f"/{name}.md", author)
            if self.service.dialect is Dialect.LEGACY:
                await self.look()

    def state(self):
        return {path[1:-3]: content.decode() for path, content in self.files.all().items()}

    async def apply(self, plan):
        outcomes = [Outcome(action) for action in plan.actions]
        write = partial(perform, store=self.store, writer=self.store)
        await trio.to_thread.run_sync(carry_out, outcomes, partial(trio.from_thread.run, write))
        return [str(outcome.status) for outcome in outcomes]

    def distort(self, change):
        """Pass every page of versions through `change`."""
        rewrite = faults.rewrite(lambda reply: reply | {"versions": change(reply["versions"])})
        self.service.inject(rewrite, "ListItemVersions", times=None)


@pytest.fixture
async def world(dialect):
    with in_process_service(dialect) as service:
        async with service.connect() as connection:
            yield World(service, connection.store)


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
