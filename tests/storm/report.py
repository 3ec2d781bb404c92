"""A storm's figures, as a Markdown table."""

from collections import Counter
from statistics import median

from tests.storm.journal import CHANGES, CUT, EDITS, PASSING_FAULTS, RACES


def table(outcome):
    rows = _workload(outcome)
    rows |= {f"**{name}**": f"{len(cases):,}" for name, cases in outcome.findings.items()}
    rows |= _costs(outcome)
    return "\n".join(["| | |", "|---|---|", *(f"| {k} | {v} |" for k, v in rows.items())])


def _workload(outcome):
    record, journal = outcome.record, outcome.journal
    done = Counter(entry.kind for entry in journal if not entry.error)
    events = Counter(event.kind for event in outcome.events)
    requests = sum(record.requests.values())
    spoiled = 1 - record.requests.get("", 0) / max(1, requests)
    return {
        "Operations": f"{len(journal):,} in {record.seconds:,.0f} s",
        "Acknowledged changes": f"{sum(done[kind] for kind in CHANGES):,}",
        "Writes that overlapped another in their mount": f"{outcome.checker.overlapping_writes:,}",
        "Edits, merged saves": f"{sum(done[kind] for kind in EDITS):,}, {record.merges:,}",
        "Folder moves, renames onto a file": f"{done['move']:,}, {done['replace']:,}",
        "Stats followed by a read": f"{done['stat-read']:,}",
        "Writes to logs held open": f"{done['log']:,}",
        "Requests outside outages (share spoiled)": f"{requests:,} ({spoiled:.1%})",
        "SIGKILLs, SIGTERMs, outages": ", ".join(
            str(events[kind]) for kind in ("SIGKILL", "SIGTERM", "outage")
        ),
        "Credential rotations": f"{record.rotations:,}",
        "Mounts in their own PID namespace": record.namespaces,
    }


def _costs(outcome):
    def ended_with(errors):
        return f"{sum(entry.error in errors for entry in journal):,}"

    record, journal, delays = outcome.record, outcome.journal, outcome.checker.log_delays or [0]
    rss = [size / 1024 for done, size in record.rss if done >= len(journal) / 2] or [0]
    in_outage = outcome.ended_with(PASSING_FAULTS, in_outage=True)
    conflicts = sum(entry.kind in EDITS and entry.error in RACES for entry in journal)
    slowest = max((entry.ended - entry.began for entry in journal), default=0)
    return {
        "Failed for a passing fault": f"{outcome.ended_with(PASSING_FAULTS):,}",
        "Failed in an outage": f"{in_outage:,}",
        "Lost a race: ESTALE, EEXIST or ENOENT on a shared name": ended_with(RACES),
        "Edits among those": f"{conflicts:,}",
        "Cut by a signal: ENOTCONN, ECONNABORTED or EROFS": ended_with({*CUT, "EROFS"}),
        "Starts that failed for a passing fault": record.failed_starts,
        "Editors' reads past the TTL during a save": outcome.checker.old_reads_during_saves,
        "Slowest operation": f"{slowest:.1f} s",
        "Wait of an open log's line: median, longest": (
            f"{median(delays):.1f} s, {max(delays):.1f} s"
        ),
        "RSS over the second half": f"{min(rss):.1f} to {max(rss):.1f} MiB",
    }
