"""The ways in which the real service may differ from the local one, each as a switch.

with in_process_service(traits={Trait.WHOLE_SECONDS}) as service:
    ...

How the client copes:

- VAGUE_404: a file is missing only once a listing has succeeded since it was asked for.
- Numbers serve for order. A step of one proves that no version is missing; nothing needs that.
- WHOLE_SECONDS: a tie is ordered as listed, or by number. An mtime gains up to 1 ms, so that it
  differs when content does.
- BARE_LISTINGS: it asks for a file before writing, and goes on only if its id and hash are as
  listed. The mtime is when it first saw the content.
- BARE_DELETIONS: the path is that of the version before.
- SLOW, REFUSALS: it waits and tries again. After a 408 it first finds out if the write landed.
- LATE_HISTORY: commands wait up to 8 s for a version. LATE_TASKS: `remember --wait` keeps polling.
- ODD_PAGES: it follows every token to the end.

A listing doesn't prove the `legacy` dialect, so the client asks for one file to tell. It is unknown
whether `legacy` refuses a field that it doesn't know, so the client never sends one. Nor is it
known what reading a path that doesn't end in `.md` gives: both 404 and a refusal count as missing.

NARROW_CREDENTIAL has tests of its own, and `python -m tests.storm --services current+narrow`. To
run the tests of lost replies and of history under every other single trait, which takes minutes:

    EVERY_TRAIT=1 scripts/test tests/client/lost_reply/test_outcomes.py tests/history
"""

import itertools
import json
import os
import re
import zlib
from enum import StrEnum, auto

import pytest
import trio

from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.local.service import WRITES, Service
from agent_memory_fuse.model.items import Dialect
from tests.support import faults

LAG = 1.5  # seconds until a version or a task shows
DELAYS = (0, 9, 0, 0, 30, 0, 0)  # seconds that replies take, in turn
REFUSE_EVERY = 5
REFUSALS = [
    (403, "OTSCapacityUnitExhausted"),
    (408, "OTSRequestTimeout"),  # to reads only: tests of open writes send their own
    (409, "CONFLICT"),
    (409, "LOCK_CONFLICT"),
]
VENDORS_ACTIONS = ("ListItems", "GetItem", "AddItem", "UpdateItem", "DeleteItem")
OPTIONAL_IN_LISTINGS = ("createdAt", "updatedAt", "latestSeq", "latestVersionId")


class Trait(StrEnum):
    VAGUE_404 = auto()  # a missing file gets the code of a missing store
    SHARED_COUNTER = auto()  # one counter numbers all versions
    CLOCK_NUMBERS = auto()  # a version's number is its time; wins over SHARED_COUNTER
    NO_NUMBERS = auto()  # `current` leaves out latestSeq
    WHOLE_SECONDS = auto()
    BARE_LISTINGS = auto()  # entries lack what is optional
    BARE_DELETIONS = auto()  # a deleted version has no path or hash
    SLOW = auto()  # and a write keeps others out while it lasts
    REFUSALS = auto()
    LATE_HISTORY = auto()
    LATE_TASKS = auto()
    ODD_PAGES = auto()  # empty, short, and backwards where no order is promised
    NARROW_CREDENTIAL = auto()  # it may do only what the vendor's tool does


# History works under each of these, and under all together.
EACH = [trait for trait in Trait if trait is not Trait.NARROW_CREDENTIAL]
ALL = frozenset(EACH)
ALL_IN_REAL_TIME = ALL - {Trait.SLOW}


def trait_fixture(*, each_in_turn):
    """A fixture that runs a test with no trait, with single ones, and with all together.

    With `each_in_turn`, a test gets one trait, picked by its name, unless EVERY_TRAIT is set.
    """
    singles = ["one"] if each_in_turn and not os.environ.get("EVERY_TRAIT") else EACH

    @pytest.fixture(params=["plain", *map(str, singles), "all"])
    def traits(request):
        if request.param in ("plain", "all"):
            return ALL if request.param == "all" else frozenset()
        picked = EACH[zlib.crc32(request.node.name.encode()) % len(EACH)]
        trait = picked if request.param == "one" else Trait(request.param)
        print(f"the service has the trait {trait}")
        return frozenset({trait})

    return traits


class ServiceWithTraits(Service):
    """The traits that change what is said. `timer` gives the seconds in which LAG is counted."""

    def __init__(self, database, dialect, limits, traits, timer):
        super().__init__(database, dialect, limits, erases_any_scope=False)
        self.traits = traits
        self._timer = timer
        self._read_until = {}  # by scope
        self._numbers = {}  # by item and its own count
        self._counts = {}  # the reverse
        self._shows_at = {}  # by version or task

    def perform(self, name, body):
        if not self.traits or not ("Item" in name or name in ("AddMemories", "GetMemoryTask")):
            return super().perform(name, body)
        self.note_new_versions()
        request = json.loads(body)
        if "versionSeq" in request:
            key = request["itemId"], request["versionSeq"]
            request["versionSeq"] = self._counts.get(key, 2**31)
        try:
            if name == "GetMemoryTask" and self._is_hidden(request["requestId"], Trait.LATE_TASKS):
                raise ApiError(Code.NO_SUCH_OBJECT, "there is no such task")
            is_odd = name.startswith("List") and Trait.ODD_PAGES in self.traits
            reply = self._odd_page(name, request) if is_odd else self._plain(name, request)
        except ApiError as error:
            if error.code is Code.NOT_FOUND and Trait.VAGUE_404 in self.traits:
                raise ApiError(Code.NO_SUCH_OBJECT, "it does not exist") from None
            raise
        self.note_new_versions()
        return json.dumps(self._reworded(name, reply), separators=(",", ":")).encode()

    def number(self, version):
        """What this service calls the `seq` of a VersionRow."""
        self.note_new_versions()
        return self._numbers[version.item_id, version.seq]

    def note_new_versions(self):
        """Number them and start their LAG. Another writer's are noticed only here."""
        query = "SELECT created_at, id, item_id, seq FROM versions"
        query += " WHERE scope = ? AND created_at > ? ORDER BY created_at"
        with self.database.transaction(write=False) as sql:
            for [scope] in sql.execute("SELECT id FROM scopes").fetchall():
                rows = sql.execute(query, (scope, self._read_until.get(scope, 0))).fetchall()
                for time, version_id, item_id, count in rows:
                    number = (
                        len(self._numbers) + 1 if Trait.SHARED_COUNTER in self.traits else count
                    )
                    number = time if Trait.CLOCK_NUMBERS in self.traits else number
                    self._numbers[item_id, count], self._counts[item_id, number] = number, count
                    self._shows_at[version_id] = self._timer() + LAG
                    self._read_until[scope] = time

    def _plain(self, name, request):
        return json.loads(super().perform(name, json.dumps(request).encode()))

    def _odd_page(self, name, request):
        """In turn: no entry, one entry, and a whole page."""
        turn, _, token = request.pop("nextToken", "0:").partition(":")
        request |= {"nextToken": token} if token else {}
        reply = self._plain(name, request | ({} if turn == "2" else {"limit": 1}))
        field = "items" if name == "ListItems" else "versions"
        if turn == "0":
            return reply | {field: [], "nextToken": f"1:{token}"}
        if field == "items" or self.dialect is Dialect.LEGACY:
            reply[field].reverse()
        if "nextToken" in reply:
            reply["nextToken"] = f"{(int(turn) + 1) % 3}:{reply['nextToken']}"
        return reply

    def _is_hidden(self, key, trait):
        return trait in self.traits and self._timer() < self._shows_at.get(key, 0)

    def _reworded(self, name, reply):
        if name == "AddMemories":
            self._shows_at[reply["requestId"]] = self._timer() + LAG
        elif name == "ListItems":
            left_out = OPTIONAL_IN_LISTINGS if Trait.BARE_LISTINGS in self.traits else ()
            reply["items"] = [self._described(entry, left_out) for entry in reply["items"]]
        elif name == "ListItemVersions":
            reply["versions"] = [
                self._described(version)
                for version in reply["versions"]
                if not self._is_hidden(version["versionId"], Trait.LATE_HISTORY)
            ]
        return self._described(reply)

    def _described(self, thing, left_out=()):
        """An item or a version."""
        for field in thing.keys() & {"latestSeq", "versionSeq"}:
            thing[field] = self._numbers[thing["itemId"], thing[field]]
        if Trait.WHOLE_SECONDS in self.traits:
            for field in thing.keys() & {"createdAt", "updatedAt", "redactedAt"}:
                thing[field] = re.sub(r"\.\d+", "", thing[field])
        if Trait.NO_NUMBERS in self.traits and self.dialect is Dialect.CURRENT:
            left_out = (*left_out, "latestSeq")
        if Trait.BARE_DELETIONS in self.traits and thing.get("operation") == "deleted":
            left_out = (*left_out, "path", "contentSha256", "contentSizeBytes")
        return {field: value for field, value in thing.items() if field not in left_out}


class Manners:
    """The traits that delay or refuse a request. A refused one reaches no log and no fault."""

    def __init__(self, traits):
        self._traits = traits
        self._delays = itertools.cycle(DELAYS)
        self._requests = itertools.count()
        self._refusals = itertools.cycle(REFUSALS)
        self._is_writing = False

    async def around(self, exchange, serve):
        """The reply: a refusal, or what `serve(exchange)` returns."""
        if Trait.NARROW_CREDENTIAL in self._traits and exchange.action not in VENDORS_ACTIONS:
            return await faults.refuse(403, "OTSAuthFailed")(exchange)
        is_write = exchange.action in WRITES
        refusable = "Item" in exchange.action or not is_write
        if (
            Trait.REFUSALS in self._traits
            and refusable
            and next(self._requests) % REFUSE_EVERY == 0
        ):
            status, code = next(self._refusals)
            if not (is_write and status == 408):
                return await faults.refuse(status, code)(exchange)
        if Trait.SLOW not in self._traits:
            return await serve(exchange)
        if is_write and self._is_writing:
            return await faults.refuse(409, "LOCK_CONFLICT")(exchange)
        half = next(self._delays) / 2
        self._is_writing |= is_write
        try:
            await trio.sleep(half)
        finally:
            self._is_writing &= not is_write
        response = await serve(exchange)
        await trio.sleep(half)
        return response
