"""Print figures as a Markdown table. docs/performance.md gives the method."""

import argparse
import signal
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

from benchmarks import costs, reads, sync_rows, table, writes
from benchmarks.run import GREP, Run

PAGE = Path(__file__).parent.parent / "docs/performance.md"
SCENARIOS = {
    "cold-grep": partial(reads.cold, "`grep -r`", GREP),
    "cold-rg": partial(reads.cold, "`rg`", reads.RG),
    "cold-one-folder": reads.cold_in_one_folder,
    "cold-legacy": reads.cold_in_legacy,
    "warm-grep": partial(reads.warm, "`grep -r`", GREP),
    "warm-rg": partial(reads.warm, "`rg`", reads.RG),
    "warm-find": partial(reads.warm, "`find -ls`", reads.FIND),
    "warm-merge": reads.warm_with_merge,
    "idle": reads.idle,
    "save-append": writes.append,
    "save-new": partial(writes.save, "New file", "echo text > $1/new-$2.md"),
    "save-overwrite": partial(writes.save, "Overwrite", "echo text > $1/0000$2.md"),
    "save-sed": partial(writes.save, "`sed -i`", "sed -i s/needle/thread/ $1/0000$2.md"),
    "appenders": writes.appenders,
    "move": writes.move,
    "push-parallel": partial(sync_rows.first_push, is_locked=False),
    "push-locked": partial(sync_rows.first_push, is_locked=True),
    "watch": sync_rows.idle_watch,
    "history-diff": costs.diff,
    "history-file": costs.history_of_file,
    "history-scope": costs.history_of_scope,
    "redact": costs.redact,
    "large-folder": costs.large_folder,
    "large-busy": costs.large_folder_when_busy,
    "database": costs.database,
    "footprint": costs.footprint,
    "footprint-large-files": costs.footprint_of_large_files,
}
_LONGEST_SCENARIO = 600


def report(run, names, failed):
    yield table.heading(run.columns)
    for name in names:
        signal.alarm(_LONGEST_SCENARIO)  # subprocess's own timeout polls, which blurs short times
        try:
            yield from [table.line(row, run.columns) for row in SCENARIOS[name](run)]
        except Exception:
            traceback.print_exc()
            failed.append(name)
            yield f"| `{name}` | failed |{' |' * len(run.columns)}"
        finally:
            signal.alarm(0)
    yield f"\n{run.conditions()}"


def time_out(number, frame):
    raise RuntimeError(f"it took over {_LONGEST_SCENARIO} s")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "scenarios",
        nargs="*",
        help=f"names or their beginnings, of {', '.join(SCENARIOS)}; by default all",
    )
    parser.add_argument("--against", metavar="COMMIT", help="measure that commit too")
    parser.add_argument("--no-rclone", action="store_true", help="leave rclone out")
    parser.add_argument("--record", action="store_true", help=f"put the table in {PAGE.name}")
    options = parser.parse_args()
    for wanted in options.scenarios:
        if not any(name.startswith(wanted) for name in SCENARIOS):
            parser.error(f"no scenario {wanted}; there are {', '.join(SCENARIOS)}")
    names = [name for name in SCENARIOS if name.startswith(tuple(options.scenarios) or "")]
    signal.signal(signal.SIGALRM, time_out)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the mounts are removed
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        run = Run(Path(folder), options.against, with_rclone=not options.no_rclone)
        if missing := run.missing_programs():
            sys.exit(f"install {' and '.join(missing)} first")
        lines, failed = [], []
        for line in report(run, names, failed):
            print(line, flush=True)
            lines.append(line)
    if options.record:
        PAGE.write_text(table.placed_in(PAGE.read_text(), "\n".join(lines)))
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
