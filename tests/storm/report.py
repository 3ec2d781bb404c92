"""The figures of storms, as a Markdown table."""

from collections import Counter
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from tests.storm.journal import CHANGES, CUT, EDITS, PASSING_FAULTS, RACES


class Figure(NamedTuple):
    value: float
    form: str = "{:,}"
    combine: Callable | None = sum  # over several storms


def table(columns):
    """`columns` has each storm's figures, by its name."""
    has_total = len(columns) > 1
    head = ["", *["All"] * has_total, *columns]
    rows = [head, ["---"] * len(head)]
    for name, (_, form, combine) in next(iter(columns.values()), {}).items():
        values = [column[name].value for column in columns.values()]
        total = form.format(combine(values)) if combine else ""
        rows.append([name, *[total] * has_total, *map(form.format, values)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def figures(outcome):
    findings = {f"**{name}**": len(cases) for name, cases in outcome.findings.items()}
    counts = _workload(outcome) | findings | _failures(outcome)
    return {name: Figure(count) for name, count in counts.items()} | _costs(outcome)


def _workload(outcome):
    record, journal = outcome.record, outcome.journal
    done = Counter(entry.kind for entry in journal if not entry.error)
    events = Counter(event.kind for event in outcome.events)
    requests = sum(record.requests.values())
    return {
        "Operations": len(journal),
        "Acknowledged changes": sum(done[kind] for kind in CHANGES),
        "Writes that overlapped another in their mount": outcome.checker.overlapping_writes,
        "Edits of notes": sum(done[kind] for kind in EDITS),
        "Merged saves": record.merges,
        "Folder moves": done["move"],
        "Renames onto a file": done["replace"],
        "Stats followed by a read": done["stat-read"],
        "Writes to logs held open": done["log"],
        "Requests outside outages": requests,
        "Requests spoiled": requests - record.requests.get("", 0),
        "SIGKILLs": events["SIGKILL"],
        "SIGTERMs": events["SIGTERM"],
        "Outages": events["outage"],
        "Credential rotations": record.rotations,
        "Mounts in their own PID namespace": record.namespaces,
    }


def _failures(outcome):
    def ended_with(errors):
        return sum(entry.error in errors for entry in outcome.journal)

    return {
        "Failed for a passing fault": outcome.ended_with(PASSING_FAULTS),
        "Failed in an outage": outcome.ended_with(PASSING_FAULTS, in_outage=True),
        "Lost a race: ESTALE, EEXIST or ENOENT on a shared name": ended_with(RACES),
        "Edits among those": sum(e.kind in EDITS and e.error in RACES for e in outcome.journal),
        "Cut by a signal: ENOTCONN, ECONNABORTED or EROFS": ended_with({*CUT, "EROFS"}),
        "Starts that failed for a passing fault": outcome.record.failed_starts,
    }


def _costs(outcome):
    record, journal, delays = outcome.record, outcome.journal, outcome.checker.log_delays or [0]
    rss = [size / 1024 for done, size in record.rss if done >= len(journal) / 2] or [0]
    slowest = max((entry.ended - entry.began for entry in journal), default=0)
    return {
        "Slowest operation": Figure(slowest, "{:.1f} s", max),
        "Median wait of an open log's line": Figure(median(delays), "{:.1f} s", None),
        "Longest wait of an open log's line": Figure(max(delays), "{:.1f} s", max),
        "Most files at once": Figure(outcome.checker.most_files, combine=max),
        "RSS half-way": Figure(rss[0], "{:.1f} MiB", max),
        "RSS at the end": Figure(rss[-1], "{:.1f} MiB", max),
        "Duration": Figure(record.seconds, "{:,.0f} s", max),
        "CPU time of service, mounts and agents": Figure(record.cpu_seconds, "{:,.0f} s"),
    }
