"""`status` in Prometheus' text format."""

from collections.abc import Callable, Iterator, Mapping

from agent_memory_fuse.daemon.requests import MountStatus
from agent_memory_fuse.model.text import printable

# A name that ends in _total is a counter, and any other a gauge. A value of None is left out.
_NUMBERS: dict[str, tuple[str, Callable[[MountStatus], float | None]]] = {
    "read_only": ("1 if the mount refuses changes.", lambda m: m.filesystem.read_only),
    "files": ("Files in the scope.", lambda m: m.filesystem.files),
    "max_files": ("The scope's quota of files.", lambda m: m.filesystem.max_files),
    "open_files": ("Files that are open.", lambda m: m.filesystem.open_files),
    "pending_files": ("Files with changes not yet stored.", lambda m: m.filesystem.pending_files),
    "temporary_files": (
        "Temporary files, which exist only in the mount.",
        lambda m: m.filesystem.temporary_files,
    ),
    "unstorable_files": (
        "Temporary files that are due to be stored and can't be.",
        lambda m: len(m.filesystem.unstorable_files),
    ),
    "failed_saves": (
        "Saves that failed, and that no later try stored.",
        lambda m: m.filesystem.failed_saves,
    ),
    "unrecovered_saves": (
        "Failed saves that the recovery folder couldn't take.",
        lambda m: m.filesystem.unrecovered_saves,
    ),
    "recovery_copies": ("Recovery copies from this scope.", lambda m: m.recovery_copies),
    "inodes": ("Inodes that the mount holds.", lambda m: m.filesystem.inodes),
    "cache_bytes": ("Size of the cached content.", lambda m: m.filesystem.cache_bytes),
    "cache_limit_bytes": ("The limit on cached content.", lambda m: m.filesystem.cache_limit),
    "credential_expiry_timestamp_seconds": (
        "When the credential expires, in Unix time.",
        lambda m: m.credential_expires_at.timestamp() if m.credential_expires_at else None,
    ),
    "merges_total": ("Saves merged with someone else's change.", lambda m: m.filesystem.merges),
    "merge_conflicts_total": (
        "Saves that couldn't be merged.",
        lambda m: m.filesystem.merge_conflicts,
    ),
}
_TALLIES: dict[str, tuple[str, str, Callable[[MountStatus], Mapping[str, int]]]] = {
    "requests_total": ("Requests sent to the service.", "action", lambda m: m.requests),
    "request_errors_total": (
        "Requests that failed, those that a retry overcame included.",
        "reason",
        lambda m: m.request_errors,
    ),
    "failed_calls_total": (
        "Filesystem calls that failed.",
        "reason",
        lambda m: m.filesystem.failures,
    ),
}


def lines(mounts: Mapping[str, MountStatus | None]) -> Iterator[str]:
    """By mountpoint. A mount that didn't answer has only `healthy`, and no store."""
    labelled = {
        f"mountpoint={_label(mountpoint)},store={_label(report.store if report else '')}": report
        for mountpoint, report in mounts.items()
    }
    answered = [(labels, report) for labels, report in labelled.items() if report]
    yield from _family(
        "healthy",
        "1 if the mount is healthy.",
        {labels: bool(report and not report.problem) for labels, report in labelled.items()},
    )
    for name, (help, number) in _NUMBERS.items():
        yield from _family(name, help, {labels: number(report) for labels, report in answered})
    for name, (help, label, tally) in _TALLIES.items():
        samples = {
            f"{labels},{label}={_label(kind)}": count
            for labels, report in answered
            for kind, count in sorted(tally(report).items())
        }
        yield from _family(name, help, samples)


def _family(name: str, help: str, samples: Mapping[str, float | None]) -> Iterator[str]:
    yield f"# HELP agent_memory_{name} {help}"
    yield f"# TYPE agent_memory_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    for labels, value in samples.items():
        if value is not None:
            yield f"agent_memory_{name}{{{labels}}} {int(value)}"


def _label(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"') + '"'
