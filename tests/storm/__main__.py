"""The long storm. Exits with 1 if a target is missed; docs/reliability.md explains the report."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from agent_memory_fuse.model.items import Dialect
from tests.storm import agents, checker
from tests.storm.storm import Plan, Storm
from tests.support.service import loopback_service
from tests.support.traits import ALL_IN_REAL_TIME

MAX_FAILED_SHARE = 0.01
MAX_RSS_RANGE = 2048  # KiB


def report(outcome):
    """Print the figures, and return whether all are on target."""
    journal, requests, rss = outcome.journal, outcome.requests, outcome.late_rss
    changes = sum(entry.kind in checker.CHANGES and not entry.error for entry in journal)
    failed = outcome.ended_with(checker.PASSING_FAULTS)
    figures = {
        "operations": f"{len(journal)} in {outcome.seconds:.0f} s",
        "acknowledged writes": changes,
        "requests": f"{requests.total()}, {1 - requests[None] / requests.total():.1%} spoiled",
        "kills": outcome.kills,
        "starts that failed for a passing fault": outcome.failed_starts,
        "credential rotations": outcome.rotations,
        **{name: len(cases) for name, cases in outcome.offences.items()},
        "failed for a passing fault": f"{failed} ({outcome.failed_share:.3%})",
        "lost a race": outcome.ended_with(agents.RACES),
        "cut by a kill": outcome.ended_with(agents.CUT),
        "slowest operation": f"{max(entry.ended - entry.began for entry in journal):.1f} s",
        "RSS over the second half": f"{min(rss)} to {max(rss)} KiB",
        "errors": dict(Counter(entry.error for entry in journal if entry.error)),
        "faults": {name: count for name, count in requests.most_common() if name},
    }
    for name, value in figures.items():
        print(f"{name:40}{value}")
    for name, cases in outcome.offences.items():
        for case in cases[:10]:
            print(f"{name}: {str(case).replace('é', '')}")
    return (
        not any(outcome.offences.values())
        and outcome.failed_share < MAX_FAILED_SHARE
        and max(rss) - min(rss) <= MAX_RSS_RANGE
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.storm", description=__doc__)
    parser.add_argument("--operations", type=int, default=Plan.operations)
    parser.add_argument("--seed", type=int, default=Plan.seed)
    parser.add_argument("--dialect", choices=list(map(str, Dialect)), default=Dialect.CURRENT)
    parser.add_argument("--traits", action="store_true", help="all but slowness, together")
    options = parser.parse_args()
    if options.operations < 1:
        parser.error("--operations must be at least 1")

    folder = Path(tempfile.mkdtemp(prefix="storm-"))
    print(f"logs and the journal are in {folder}, and stay there after a miss", flush=True)
    # Closing a mount prints its whole log.
    traits = ALL_IN_REAL_TIME if options.traits else ()
    with loopback_service(options.dialect, traits=traits) as service, redirect_stdout(None):
        outcome = Storm(service, folder, Plan(options.operations, options.seed)).run()
    if not report(outcome):
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
