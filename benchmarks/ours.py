"""A scope behind `serve`, and mounts of it."""

import io
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

import trio

from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.connect import connect
from agent_memory_fuse.local.service import Service
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.model.credentials import parse_credential
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope
from benchmarks.table import OURS
from tests.support.mounts import PROGRAM, Mounts, environment, wait_until
from tests.support.other_writer import OtherWriter
from tests.support.service import ACCESS_KEY, STORE

ROUND_TRIP = 0.02


@dataclass
class Version:
    """The program as it is in this tree, or with `env` another source."""

    env: dict[str, Path] = field(default_factory=dict)

    @staticmethod
    def of_commit(commit, folder):
        """It runs on the packages that are installed here."""
        git = ["git", "-C", Path(__file__).parent.parent, "archive", commit, "src"]
        archive = subprocess.run(git, stdout=subprocess.PIPE, check=False)
        if archive.returncode:
            sys.exit(f"can't read the commit {commit}")
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        return Version({"PYTHONPATH": folder / "src"})


class Served:
    def __init__(self, endpoint, mounts):
        self.endpoint = endpoint
        self._mounts = mounts

    def mount(self, version, *flags):
        target = ["--endpoint", self.endpoint, "--instance", "local", "--store", STORE]
        return self._mounts.start(
            None, *target, "--credential", ACCESS_KEY, *flags, env=version.env
        )

    def fetch_one_by_one(self, paths):
        """The seconds that a bare request takes for each file, with no filesystem involved."""

        async def fetch():
            keyring = Keyring(parse_credential(ACCESS_KEY.encode()))
            target = {"endpoint": self.endpoint, "instance": "local", "store": STORE}
            async with connect(**target, scope=Scope(), session="bench", keyring=keyring) as via:
                await via.store.list_page("/", limit=1)  # learns the dialect
                seconds = []
                for path in paths:
                    start = time.perf_counter()
                    await via.store.get(path, with_content=True)
                    seconds.append(time.perf_counter() - start)
                return seconds

        return trio.run(fetch)


@contextmanager
def served(folder, contents, *, changes=(), dialect=Dialect.CURRENT):
    with closing(Database(folder / "memory.db")) as database:
        service = Service(database, dialect)
        service.ensure_store(STORE)
        for batch in (contents, *changes):
            OtherWriter(service, STORE, Scope()).put_all(batch)
    command = [PROGRAM, "serve", "--database", folder / "memory.db", "--port", "0"]
    command += ["--credential", ACCESS_KEY, "--protocol", dialect, "--delay", f"{ROUND_TRIP}s"]
    log = folder / "serve.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stderr=output, env=environment(folder)) as server,
    ):
        try:
            endpoint = wait_until(lambda: re.search(r"http://\S+", log.read_text()))[0]
            with mounts_in(folder) as mounts:
                yield Served(endpoint, mounts)
        finally:
            server.terminate()


@contextmanager
def mounts_in(folder):
    mounts = Mounts(folder)
    try:
        yield mounts
    finally:
        with redirect_stdout(io.StringIO()):  # their logs
            mounts.close()


def requests(mount, action=None):
    counts = mount.status()["requests"]
    return counts.get(action, 0) if action else sum(counts.values())


def in_round_trips(milliseconds):
    return f"{milliseconds[OURS] / 1000 / ROUND_TRIP:.1f} round trips"


def peak_rss_mib(mount):
    status = Path(f"/proc/{mount.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
