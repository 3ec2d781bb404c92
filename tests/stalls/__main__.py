"""Agents that pause between calls share files. Exits with 1 if a line is lost or damaged.

Timing varies, so two runs with one seed differ. Other flags go to the mounts.
"""

import argparse
import os
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from agent_memory_fuse.model.items import Dialect
from tests.stalls.rounds import play
from tests.support.mounts import Mounts
from tests.support.service import loopback_service

ROUNDS_AT_ONCE = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stalls", description=__doc__)
    parser.add_argument("--rounds", type=int, default=500, help="each makes one file")
    parser.add_argument("--mounts", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    options, flags = parser.parse_known_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the mounts are removed
    report, failed, refusals = sys.stdout, 0, 0
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))  # logs
        service = stack.enter_context(loopback_service(Dialect.CURRENT))
        starter = stack.enter_context(
            Mounts(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        )
        mounts = [starter.start(service, *flags) for _ in range(options.mounts)]
        pool = stack.enter_context(ThreadPoolExecutor(ROUNDS_AT_ONCE))
        seeds = range(options.seed, options.seed + options.rounds)
        for played in pool.map(lambda seed: play(service, mounts, seed), seeds):
            refusals += played.refusals
            if played.faults:
                failed += 1
                print(*played.calls, *played.faults, sep="\n", end="\n\n", file=report)
    print(f"{failed} of {options.rounds} rounds failed, with {refusals} refusals in all")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
