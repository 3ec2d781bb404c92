"""A scope behind `serve`, and mounts of it."""

import io
import re
import subprocess
import time
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path

import trio

from agent_memory_fuse.client.connect import connect
from agent_memory_fuse.client.credentials import parse_credential
from agent_memory_fuse.client.keyring import Keyring
from agent_memory_fuse.local.database import Database
from agent_memory_fuse.local.service import Service
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope
from tests.support.mounts import PROGRAM, Mounts, environment, wait_until
from tests.support.other_writer import OtherWriter
from tests.support.service import ACCESS_KEY, STORE

ROUND_TRIP = 0.02


class Served:
    def __init__(self, endpoint, mounts):
        self.endpoint = endpoint
        self._mounts = mounts

    def mount(self):
        flags = ["--endpoint", self.endpoint, "--instance", "local", "--store", STORE]
        return self._mounts.start(None, *flags, "--credential", ACCESS_KEY)

    def fetch_one_by_one(self, paths):
        """The seconds that one bare request per file takes, with no filesystem involved."""

        async def fetch():
            keyring = Keyring(parse_credential(ACCESS_KEY.encode()))
            target = {"endpoint": self.endpoint, "instance": "local", "store": STORE}
            async with connect(**target, scope=Scope(), session="bench", keyring=keyring) as via:
                await via.store.list_page("/", limit=1)  # learns the dialect
                start = time.perf_counter()
                for path in paths:
                    await via.store.get(path, with_content=True)
                return time.perf_counter() - start

        return trio.run(fetch)


@contextmanager
def served(folder, contents, dialect=Dialect.CURRENT):
    folder.mkdir()
    with closing(Database(folder / "memory.db")) as database:
        service = Service(database, dialect)
        service.ensure_store(STORE)
        OtherWriter(service, STORE, Scope()).put_all(contents)
    command = [PROGRAM, "serve", "--database", folder / "memory.db", "--port", "0"]
    command += ["--credential", ACCESS_KEY, "--protocol", dialect, "--delay", f"{ROUND_TRIP}s"]
    log = folder / "serve.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stderr=output, env=environment(folder)) as server,
    ):
        mounts = Mounts(folder)
        try:
            yield Served(wait_until(lambda: re.search(r"http://\S+", log.read_text()))[0], mounts)
        finally:
            with redirect_stdout(io.StringIO()):  # their logs
                mounts.close()
            server.terminate()


def requests(mount):
    return sum(mount.status()["requests"].values())


def peak_rss_mib(mount):
    status = Path(f"/proc/{mount.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
