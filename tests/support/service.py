"""The real local service for tests, with a request log, faults and another writer.

with loopback_service(Dialect.LEGACY) as service:    # or in_process_service(), for a MockClock
    service.files.put("/a.md", "text")
    service.inject(faults.drop(applied=True), "UpdateItem")
    ...
    assert service.count("UpdateItem") == 2
"""

import json
import math
import os
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import httpx
import trio
import trustme

from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.connect import connect
from agent_memory_fuse.local.auth import INSTANCE, Guard
from agent_memory_fuse.local.embedded import InProcessTransport
from agent_memory_fuse.local.gateway import Gateway, succeed
from agent_memory_fuse.local.refusals import ApiError
from agent_memory_fuse.local.server import load_certificate, serve_http
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.model.credentials import parse_credential
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope
from tests.support import faults
from tests.support.other_writer import OtherWriter
from tests.support.traits import Manners, ServiceWithTraits

STORE = "agent_files"
API_KEY = "apikey:test-api-key"
ACCESS_KEY = "aksk:test-key-id:test-key-secret"
STS = "sts:test-sts-id:test-sts-secret:test:sts/token=="


class Exchange:
    """One request. `status` is None while it has no reply, and for good if it was dropped."""

    def __init__(self, harness, request):
        self._harness = harness
        self._request = request
        self._response = None
        self.action = request.action
        self.headers = request.headers
        self.status = None

    def __repr__(self):
        return f"<{self.action} {self.body.get('path', '')} {self.status}>"

    @cached_property
    def body(self):
        return json.loads(self._request.body)

    @property
    def paths(self):
        """The paths and prefixes that it names, and the present path of an item named by id."""
        named = {self.body.get(field) for field in ("path", "newPath", "pathPrefix")}
        return (named | {self._harness.files.path_of(self.body.get("itemId"))}) - {None}

    @property
    def applied(self):
        return self._response is not None and self._response.status == 200

    def apply(self):
        """Let the service carry it out, if it hasn't yet, and return its reply."""
        self._response = self._response or self._harness.gateway.answer(self._request)
        return self._response

    def signed(self, body):
        """A valid 200 with any body."""
        try:
            return succeed(body, self._harness.guard.admit(self._request))
        except ApiError:  # The credential has just been withdrawn, and a 401 would deny the effect.
            raise faults.Dropped from None


@dataclass(eq=False)
class _Rule:
    fault: object
    actions: tuple
    path: str | None
    skip: int
    times: float

    def __call__(self, exchange):
        if not self.times or (self.actions and exchange.action not in self.actions):
            return None
        if self.path is not None and self.path not in exchange.paths:
            return None
        if self.skip:
            self.skip -= 1
            return None
        self.times -= 1
        return self.fault


class Harness:
    """`service.limits` and `service.clock` may be set at any time, as may `delay`, in seconds."""

    instance = INSTANCE
    store = STORE
    endpoint = "https://local.invalid"
    transport = None
    ca_file = None
    timer = staticmethod(time.monotonic)

    def __init__(self, database, dialect, credential, region=None, limits=None, delay=0, traits=()):
        self.dialect = Dialect(dialect)
        self.traits = frozenset(traits)
        self.service = ServiceWithTraits(database, self.dialect, limits, self.traits, self.timer)
        self._manners = Manners(self.traits)
        self.service.ensure_store(STORE)
        self.region = region
        self.guard = Guard([], region)
        self.gateway = Gateway(self.service, self.guard)
        self.accept(credential)
        self.files = self.files_in()
        self.delay = delay
        self.log = []
        self._choosers = []

    def accept(self, *credentials):
        """From now on take only these, written as on the command line."""
        self.credential = credentials[0] if credentials else self.credential
        self.guard.accepted = [parse_credential(text.encode()) for text in credentials]

    def files_in(self, scope=None, store=STORE):
        return OtherWriter(self.service, store, scope or Scope())

    def call(self, action, **fields):
        """Perform an action directly, with no log or fault. Raises ApiError."""
        return json.loads(self.service.perform(action, json.dumps(fields).encode()))

    def create_store(self, name, input_type="file", output_types=("file",)):
        kind = {"inputType": input_type, "outputTypes": output_types}
        self.call("CreateMemoryStore", memoryStoreName=name, **kind)

    def requests(self, *actions):
        return [entry for entry in list(self.log) if not actions or entry.action in actions]

    def count(self, *actions):
        return len(self.requests(*actions))

    def inject(self, fault, *actions, path=None, skip=0, times=1):
        """Let `skip` matching requests pass, then spoil `times` of them (None: all)."""
        self.choose(_Rule(fault, actions, path, skip, math.inf if times is None else times))

    def choose(self, chooser):
        """`chooser(exchange)` returns a fault or None. The earliest to name a fault wins."""
        self._choosers.append(chooser)

    def heal(self):
        self._choosers = []

    async def handle(self, request):
        return await self._manners.around(Exchange(self, request), self._serve_exchange)

    async def _serve_exchange(self, exchange):
        self.log.append(exchange)
        chosen = (chooser(exchange) for chooser in self._choosers)
        fault = next(filter(None, chosen), faults.behave)
        if self.delay:
            await trio.sleep(self.delay)
        response = await fault(exchange)
        exchange.status = response.status
        return response

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @asynccontextmanager
    async def connect(self, **overrides):
        """Our client's connection. Over HTTPS, set SSL_CERT_FILE to `ca_file` first."""
        settings = {
            "endpoint": self.endpoint,
            "instance": INSTANCE,
            "store": STORE,
            "scope": Scope(),
            "session": "test-session",
            "keyring": Keyring(parse_credential(self.credential.encode())),
            "region": self.region,
            "transport": self.transport,
        }
        async with connect(**settings | overrides) as connection:
            yield connection


class InProcessHarness(Harness):
    """No socket and no thread, so it runs on a virtual clock."""

    _up = True
    timer = staticmethod(trio.current_time)

    @cached_property
    def transport(self):
        return InProcessTransport(self._carry)

    def start(self):
        self._up = True

    def stop(self):
        self._up = False

    async def _carry(self, request):
        if not self._up:
            raise httpx.ConnectError("the service is down")
        try:
            return await self.handle(request)
        except faults.Dropped:
            raise httpx.ReadError("the connection was dropped") from None


class LoopbackHarness(Harness):
    """Serves from a thread. `stop` cuts every connection, and `start` takes the same port again."""

    tls = None
    port = 0
    _thread = None

    @property
    def flags(self):
        """What connects the command line to this service. Over HTTPS it needs `env` too."""
        flags = ["--endpoint", self.endpoint, "--instance", INSTANCE, "--store", STORE]
        region = ["--region", self.region] if self.region else []
        return [*flags, *region, "--credential", self.credential]

    @property
    def env(self):
        return {"SSL_CERT_FILE": str(self.ca_file)} if self.ca_file else {}

    def start(self):
        started = Future()
        self._thread = threading.Thread(target=trio.run, args=(self._serve, started), daemon=True)
        self._thread.start()
        self.endpoint, self._cancel = started.result(timeout=30)
        self.port = httpx.URL(self.endpoint).port

    def stop(self):
        if thread := self._thread:
            self._thread = None
            self._cancel()
            thread.join(30)
            assert not thread.is_alive()

    async def _serve(self, started):
        size = self.service.limits.max_request_size
        listen = partial(serve_http, tls=self.tls, max_request_size=size)
        async with trio.open_nursery() as nursery:
            url = await nursery.start(listen, self.handle, "127.0.0.1", self.port)
            token = trio.lowlevel.current_trio_token()
            started.set_result((url, partial(token.run_sync_soon, nursery.cancel_scope.cancel)))


def issue_certificate(folder):
    """Write a new authority's certificate, and a chain with its key for 127.0.0.1."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    chain = authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem
    chain.write_to_path(folder / "server.pem")
    return folder / "ca.pem", folder / "server.pem"


@contextmanager
def _scratch_database():
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # where fsync is free
    with (
        tempfile.TemporaryDirectory(dir=in_memory) as folder,
        closing(Database(Path(folder, "memory.db"))) as database,
    ):
        yield Path(folder), database


@contextmanager
def in_process_service(dialect=Dialect.CURRENT, credential=ACCESS_KEY, **settings):
    """`settings` are `region`, `limits`, `delay` and `traits`."""
    with _scratch_database() as (_, database):
        yield InProcessHarness(database, dialect, credential, **settings)


@contextmanager
def loopback_service(dialect=Dialect.CURRENT, credential=ACCESS_KEY, *, tls=False, **settings):
    """An API key implies `tls`."""
    with _scratch_database() as (folder, database):
        harness = LoopbackHarness(database, dialect, credential, **settings)
        if tls or not harness.guard.accepted[0].key_id:
            harness.ca_file, chain = issue_certificate(folder)
            harness.tls = load_certificate(chain, None)
        harness.start()
        try:
            yield harness
        finally:
            harness.stop()
