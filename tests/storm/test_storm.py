"""A short storm, and proof that its checker sees what it is there to see."""

import json

import pytest

from agent_memory_fuse.model.items import Dialect, sha256
from tests.storm import checker
from tests.storm.agents import Entry, digest
from tests.storm.storm import Plan, Storm
from tests.support import faults
from tests.support.mounts import both_dialects
from tests.support.service import loopback_service
from tests.support.traits import ALL_IN_REAL_TIME

CALM = Plan(150, mounts=1, fault_share=0, kill_every=10**9)
NAMES_AN_ITEM = ("type", "memoryStoreName", "scope", "itemId")


def kinds(offences):
    return {name for name, cases in offences.items() if cases}


@both_dialects
@pytest.mark.parametrize(
    ("traits", "size"), [((), 1000), (ALL_IN_REAL_TIME, 200)], ids=["", "traits"]
)
def test_a_short_storm_loses_and_repeats_nothing(tmp_path, dialect, traits, size):
    plan = Plan(size, mounts=3, kill_every=size * 2 // 5, rotate_every=size // 5, long_stalls=False)
    with loopback_service(dialect, traits=traits) as service:
        outcome = Storm(service, tmp_path, plan).run()

    # The legacy dialect keeps no trace of a deleted file, so a lost reply there can't be settled.
    unavoidable = {checker.RECREATED} if dialect is Dialect.LEGACY else set()
    assert kinds(outcome.offences) <= unavoidable, outcome.offences
    assert outcome.failed_share < 0.01
    assert outcome.kills >= 1
    assert outcome.rotations >= 1
    assert outcome.requests[None] < 0.95 * outcome.requests.total()
    assert {entry.kind for entry in outcome.journal if not entry.error} > checker.CHANGES


def test_the_checker_catches_a_service_that_loses_one_write_and_repeats_another(service, tmp_path):
    planted = {}

    async def acknowledge_only(exchange):
        body = exchange.body
        item = service.call("GetItem", **{field: body[field] for field in NAMES_AN_ITEM})
        service.files.delete(item["path"])  # or the mount's next append would store it after all
        content = body["content"].encode()
        forged = item | {"contentSha256": sha256(content), "contentSizeBytes": len(content)}
        return exchange.signed(json.dumps(forged).encode())

    async def apply_twice(exchange):
        response = exchange.apply()
        [path] = exchange.paths
        service.files.put(path, exchange.body["content"] + planted[checker.TWICE])
        return response

    waiting = [(checker.LOST, acknowledge_only), (checker.TWICE, apply_twice)]

    def plant(exchange):
        private = any(path.startswith("/m0-") for path in exchange.paths)
        if waiting and private and exchange.action == "UpdateItem" and "content" in exchange.body:
            offence, fault = waiting.pop(0)
            planted[offence] = exchange.body["content"].splitlines(keepends=True)[-1]
            return fault
        return None

    service.choose(plant)
    outcome = Storm(service, tmp_path, CALM).run()

    for offence in (checker.LOST, checker.TWICE):
        [write] = (entry for entry in outcome.journal if entry.detail == planted[offence])
        assert write in outcome.offences[offence]


def test_a_start_that_faults_defeat_is_counted_and_repeated(service, tmp_path):
    service.inject(faults.truncate(), "ListItems", times=3)
    outcome = Storm(service, tmp_path, CALM).run()
    assert (outcome.failed_starts, kinds(outcome.offences)) == (1, set())


def did(kind, detail="", error=None, seconds=1):
    return Entry("m0", kind, "a.md", detail, 10, 10 + seconds, error)


@pytest.mark.parametrize(
    ("entries", "contents", "offence"),
    [
        ([did("append", "b\n"), did("read", digest("a\nb\n"))], ["a\nb\n"], None),
        ([did("save", "b\n", "ENOTCONN"), did("save", "c\n", "EAGAIN")], ["b\n"], None),
        ([did("unlink")], [None], None),
        ([did("append", "b\n")], [], checker.LOST),
        ([did("append", "b\n")], ["b\n"], checker.LOST),
        ([did("rename", "b.md")], [], checker.LOST),
        ([did("unlink")], [], checker.LOST),
        ([], ["a\n"], checker.TWICE),
        ([did("save", "b\n")], ["b\n", "a\n"], checker.TWICE),
        ([], [None], checker.TWICE),
        ([did("stat", seconds=31)], [], checker.LATE),
        ([did("read", digest("a"))], [], checker.TORN),
        ([did("save", "b\n", "ESTALE")], ["b\n"], checker.REFUSED),
        ([did("overwrite", "b\n")], ["", "b\n"], checker.STRAY),
        ([did("read", error="EACCES")], [], checker.WRONG),
    ],
)
def test_the_checker_judges_what_follows_a_creation(entries, contents, offence):
    history = [
        checker.Version("item", "a.md", content, "m0", time)
        for time, content in enumerate(["a\n", *contents])
    ]
    assert kinds(checker.check([did("create", "a\n"), *entries], history)) == {offence} - {None}


@pytest.mark.parametrize(
    ("copies", "unanswered", "offence"),
    [(1, ["a\n"], checker.RECREATED), (1, ["b\n"], checker.TWICE), (2, ["a\n"], checker.TWICE)],
)
def test_the_checker_excuses_a_repeated_creation_only_after_a_lost_reply_and_a_delete(
    copies, unanswered, offence
):
    history = [
        checker.Version("first", "a.md", "a\n", "m0", 0),
        checker.Version("first", "a.md", None, "m0", 10),
        *[checker.Version("second", "a.md", "a\n", "m0", 12)] * copies,
    ]
    journal = [did("create", "a\n"), did("unlink")]
    assert kinds(checker.check(journal, history, unanswered)) == {offence}
