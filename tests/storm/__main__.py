"""The long storm. Exits with 1 after a finding; docs/reliability.md explains the report.

It goes on after a crash. Timing varies, so two runs with one seed differ.
"""

import argparse
import math
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from multiprocessing.connection import wait
from pathlib import Path

from agent_memory_fuse.model.items import Dialect
from tests.storm.report import figures, table
from tests.storm.storm import Outcome, Plan, Storm
from tests.support.service import loopback_service
from tests.support.traits import ALL_IN_REAL_TIME, Trait

PROGRESS_EVERY = 30  # seconds
CASES_SHOWN = 10
SERVICES = {
    f"{dialect}{suffix}": (dialect, traits)
    for dialect in Dialect
    for suffix, traits in (
        ("", ()),
        ("+traits", ALL_IN_REAL_TIME),
        ("+narrow", {Trait.NARROW_CREDENTIAL}),
        ("+traits+narrow", ALL_IN_REAL_TIME | {Trait.NARROW_CREDENTIAL}),
    )
}


def run_one(service_name, folder, plan, is_over):
    dialect, traits = SERVICES[service_name]
    os.setpgrp()  # Ctrl-C reaches it through its parent, and so only once
    folder.mkdir()
    with (
        loopback_service(dialect, traits=traits) as service,
        open(os.devnull, "w") as nowhere,
        redirect_stdout(nowhere),  # closing a mount prints its whole log
    ):
        Storm(service, folder, plan).run(is_over)


def run_all(options, folder):
    """A storm spends much of its time waiting, so several share the operations."""
    print(f"logs and the journals are in {folder}, and stay there after a finding", flush=True)
    forking, began = multiprocessing.get_context("fork"), time.monotonic()
    counts, running = forking.Array("q", len(options.services), lock=False), {}
    ends_at = began + options.minutes * 60
    with ExitStack() as stack:
        for index, name in enumerate(options.services):

            def is_over(done, index=index):
                counts[index] = done
                return sum(counts) >= options.operations or time.monotonic() > ends_at

            plan = Plan(
                seed=options.seed + index,
                rereads=options.rereads,
                outage_every=options.outage_every,
            )
            arguments = name, folder / f"{name}-seed{plan.seed}", plan, is_over
            process = forking.Process(target=run_one, args=arguments)
            process.start()
            stack.callback(process.join)
            stack.callback(process.terminate)
            running[process.sentinel] = process
        while running:
            for sentinel in wait(running, PROGRESS_EVERY):
                running.pop(sentinel).join()
            rate = sum(counts) / (time.monotonic() - began)
            print(f"{sum(counts):,} operations, {rate:.0f} a second: {counts[:]}", file=sys.stderr)


def check(folder):
    """Prints the first cases of each finding. Returns the figures, and whether there was one."""
    outcome = Outcome(folder)
    for name, cases in outcome.findings.items():
        for case in cases[:CASES_SHOWN]:
            print(f"{folder.name}: {name}: {str(case).replace('é', '')[:2000]}")
    return figures(outcome), any(outcome.findings.values())


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.storm", description=__doc__)
    parser.add_argument(
        "--services",
        nargs="+",
        choices=SERVICES,
        default=[str(Dialect.CURRENT)],
        help="one storm for each, all at once; +traits is every trait but slowness",
    )
    parser.add_argument("--operations", type=int, default=100_000, help="of all storms together")
    parser.add_argument("--outage-every", type=int, default=Plan.outage_every, metavar="OPERATIONS")
    parser.add_argument(
        "--rereads",
        type=int,
        default=Plan.rereads,
        help="more reads or stats for every four private operations, which makes a cheaper mix",
    )
    parser.add_argument("--minutes", type=float, default=math.inf, help="end by then")
    parser.add_argument("--seed", type=int, default=Plan.seed, help="of the first storm")
    parser.add_argument("--keep", action="store_true", help="the folder, even with no finding")
    parser.add_argument("--check", type=Path, metavar="FOLDER", help="check an earlier run again")
    options = parser.parse_args()
    if min(options.operations, options.outage_every) < 1:
        parser.error("a number of operations must be at least 1")
    if options.check and not any(options.check.glob("*/journal")):
        parser.error(f"{options.check} holds no storm")
    return options


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the mounts are removed
    folder = options.check or Path(tempfile.mkdtemp(prefix="storm-"))
    if not options.check:
        run_all(options, folder)
    columns, has_failed = {}, False
    for storm in sorted(filter(Path.is_dir, folder.iterdir())):
        if (storm / "record").exists():
            columns[storm.name.replace("-seed", ", seed ")], has_finding = check(storm)
            has_failed |= has_finding
        else:
            print(f"{storm.name} was cut off, and can't be checked")
            has_failed = True
    print(f"\n{table(columns)}")
    if not (has_failed or options.check or options.keep):
        shutil.rmtree(folder)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
