"""The long storm. Exits with 1 after a finding; docs/reliability.md explains the report."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from agent_memory_fuse.model.items import Dialect
from tests.storm.report import table
from tests.storm.storm import Outcome, Plan, Storm
from tests.support.service import loopback_service
from tests.support.traits import ALL_IN_REAL_TIME

PROGRESS_EVERY = 30  # seconds
CASES_SHOWN = 10


class Progress:
    def __init__(self, operations):
        self._operations = operations
        self._began = self._shown = time.monotonic()

    def __call__(self, done, record):
        now = time.monotonic()
        if now - self._shown < PROGRESS_EVERY and done < self._operations:
            return
        self._shown, rate = now, done / (now - self._began)
        minutes = max(0, self._operations - done) / rate / 60
        print(
            f"{done:,} operations, {rate:.0f} a second, {minutes:.0f} min to go;",
            f"RSS {record.rss[-1][1] / 1024:.1f} MiB, {len(record.crashes)} crashes",
            file=sys.stderr,
        )


def run(options, folder):
    print(f"logs and the journal are in {folder}, and stay there after a finding", flush=True)
    plan = Plan(
        options.operations, options.minutes, options.seed, outage_every=options.outage_every
    )
    traits = ALL_IN_REAL_TIME if options.traits else ()
    with (
        loopback_service(options.dialect, traits=traits) as service,
        open(os.devnull, "w") as nowhere,
        redirect_stdout(nowhere),  # closing a mount prints its whole log
    ):
        return Storm(service, folder, plan, Progress(plan.operations)).run()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.storm", description=__doc__)
    parser.add_argument("--operations", type=int, default=Plan.operations)
    parser.add_argument("--outage-every", type=int, default=Plan.outage_every, metavar="OPERATIONS")
    parser.add_argument("--minutes", type=float, default=Plan.minutes, help="end by then")
    parser.add_argument("--seed", type=int, default=Plan.seed)
    parser.add_argument("--dialect", choices=list(map(str, Dialect)), default=Dialect.CURRENT)
    parser.add_argument("--traits", action="store_true", help="all but slowness, together")
    parser.add_argument("--check", type=Path, metavar="FOLDER", help="check an earlier run again")
    options = parser.parse_args()
    if min(options.operations, options.outage_every) < 1:
        parser.error("a number of operations must be at least 1")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the mounts are removed
    folder = options.check or Path(tempfile.mkdtemp(prefix="storm-"))
    outcome = Outcome(folder) if options.check else run(options, folder)
    for name, cases in outcome.findings.items():
        for case in cases[:CASES_SHOWN]:
            print(f"{name}: {str(case).replace('é', '')[:2000]}")
    print(f"\n{table(outcome)}")
    if any(outcome.findings.values()):
        return 1
    if not options.check:
        shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
