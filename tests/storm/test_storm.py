"""Short storms, and faults planted under real mounts for the checker to find."""

import json
from dataclasses import replace

import pytest

from agent_memory_fuse.model.items import Dialect, sha256
from tests.storm import checker
from tests.storm.journal import EDITS, PASSING_FAULTS, WHOLE_TEXTS, tokens_in
from tests.storm.report import figures, table
from tests.storm.storm import Outcome, Plan, Storm
from tests.support import faults
from tests.support.service import loopback_service
from tests.support.traits import ALL_IN_REAL_TIME, Trait

NEVER = 10**9
SMALL = Plan(mounts=3, agents=3, outage_every=NEVER, long_stalls=False)
SHORT = replace(SMALL, stop_every=350, rotate_every=2)
CALM = replace(SMALL, mounts=1, fault_share=0)
WITH_OUTAGE = replace(SHORT, outage_every=1500, outage_seconds=2)
WITH_TRAITS = replace(SHORT, stop_every=120)
NAMES_AN_ITEM = ("type", "memoryStoreName", "scope", "itemId")


def storm(service, folder, plan, is_over):
    Storm(service, folder, plan).run(is_over)
    return Outcome(folder)


def kinds(outcome):
    return {name for name, cases in outcome.findings.items() if cases}


@pytest.mark.parametrize(
    ("dialect", "traits", "plan"),
    [
        (Dialect.CURRENT, (), WITH_OUTAGE),
        (Dialect.LEGACY, (), SHORT),
        *((dialect, ALL_IN_REAL_TIME, WITH_TRAITS) for dialect in Dialect),
    ],
    ids=["current", "legacy", "current-traits", "legacy-traits"],
)
def test_a_short_storm_has_no_finding(tmp_path, dialect, traits, plan):
    with loopback_service(dialect, traits=traits) as service:
        outcome = storm(service, tmp_path, plan, lambda done: done >= (200 if traits else 900))

    # The legacy dialect keeps no trace of a deleted file, so a lost reply there can't be settled.
    unavoidable = {checker.RECREATED} if dialect is Dialect.LEGACY else set()
    assert kinds(outcome) <= unavoidable, outcome.findings
    assert outcome.ended_with(PASSING_FAULTS) < 0.01 * len(outcome.journal)
    assert outcome.record.requests[""] < 0.95 * sum(outcome.record.requests.values())
    count, report = len(outcome.journal), table(dict.fromkeys("ab", figures(outcome)))
    assert f"| Operations | {2 * count:,} | {count:,} | {count:,} |" in report
    if not traits:
        assert {event.kind for event in outcome.events} >= {"SIGKILL", "SIGTERM"}
        done = {entry.kind for entry in outcome.journal if not entry.error}
        assert any(e.mount == "m1" and e.kind in EDITS and not e.error for e in outcome.journal)
        assert done > {*WHOLE_TEXTS, *EDITS, "append", "log", "replace", "stat-read", "unlink"}


def test_nor_has_one_whose_credential_may_not_read_history(tmp_path):
    with loopback_service(traits={Trait.NARROW_CREDENTIAL}) as service:
        outcome = storm(service, tmp_path, SHORT, lambda done: done >= 500)
    assert kinds(outcome) <= {checker.RECREATED}, outcome.findings


def test_the_checker_catches_what_a_faulty_service_does_to_real_writes(service, tmp_path):
    """The first listing fails too, which the storm must survive."""
    planted = {}

    def storing(finding, change):
        """Store `change(lines)` over what the mount wrote, and then put that back."""

        async def fault(exchange):
            response = exchange.apply()
            [path], text = exchange.paths, exchange.body["content"]
            planted[finding] = "".join(change(text.splitlines(keepends=True)))
            for content in (planted[finding], text):
                service.files.put(path, content, "m0")
            return response

        return fault

    async def acknowledge_only(exchange):
        body = exchange.body
        item = service.call("GetItem", **{field: body[field] for field in NAMES_AN_ITEM})
        service.files.delete(item["path"])  # or the mount's next append would store it after all
        *_, planted["token"] = tokens_in(body["content"])
        content = body["content"].encode()
        forged = item | {"contentSha256": sha256(content), "contentSizeBytes": len(content)}
        return exchange.signed(json.dumps(forged).encode())

    waiting = [
        ("/m0-", 1, acknowledge_only),
        ("/shared/", 1, storing(checker.BLENDED, lambda lines: lines[0][:4])),
        ("/notes/", 3, storing(checker.LOST, lambda lines: lines[2:])),
        ("/notes/", 3, storing(checker.TWICE, lambda lines: [*lines, lines[0]])),
    ]

    def plant(exchange):
        text = exchange.body.get("content", "")
        is_copy = text.encode() in service.files.all().values()  # for a rename onto a file
        lines = text.count("\n") if exchange.action == "UpdateItem" and not is_copy else 0
        for index, (folder, fewest_lines, fault) in enumerate(waiting):
            if lines >= fewest_lines and any(path.startswith(folder) for path in exchange.paths):
                del waiting[index]
                return fault
        return None

    service.inject(faults.truncate(), "ListItems", times=3)
    service.choose(plant)
    outcome = storm(service, tmp_path, CALM, lambda done: not waiting or done > 5000)

    assert (waiting, outcome.record.failed_starts) == ([], 1)
    token = planted.pop("token")
    assert any(token in case for case in outcome.findings[checker.LOST])
    for finding, content in planted.items():
        assert any(content in case for case in outcome.findings[finding])
