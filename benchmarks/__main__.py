"""Measure the mount, and print a Markdown table. docs/performance.md gives the method."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import costs, reads, table, writes
from benchmarks.run import Run

PAGE = Path(__file__).parent.parent / "docs/performance.md"
SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        reads.cold,
        reads.warm,
        reads.idle,
        reads.shapes,
        writes.saves,
        writes.appenders,
        costs.history,
        costs.large_folder,
        costs.database,
        costs.footprint,
    )
}


def report(run, names):
    yield table.heading(run.columns)
    for name in names:
        yield from (table.line(row, run.columns) for row in SCENARIOS[name](run))
    yield f"\n{run.conditions()}"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)}; by default all")
    parser.add_argument("--against", metavar="COMMIT", help="measure that commit too")
    parser.add_argument("--no-rclone", action="store_true", help="leave rclone out")
    parser.add_argument("--record", action="store_true", help=f"put the table in {PAGE.name}")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario {', '.join(unknown)}; there are {', '.join(SCENARIOS)}")
    for number in (signal.SIGALRM, signal.SIGTERM):  # so that the mounts are removed
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        run = Run(Path(folder), options.against, with_rclone=not options.no_rclone)
        if missing := run.missing_programs():
            sys.exit(f"install {' and '.join(missing)} first")
        lines = []
        for line in report(run, options.scenarios or SCENARIOS):
            print(line, flush=True)
            lines.append(line)
    if options.record:
        PAGE.write_text(table.placed_in(PAGE.read_text(), "\n".join(lines)))


if __name__ == "__main__":
    main()
