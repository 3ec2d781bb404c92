"""`status`, for people, programs and Prometheus."""

from collections.abc import Iterator, Mapping

import click
import msgspec

from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options import json_option, mountpoint_option
from agent_memory_fuse.cli.output import print_json, print_table
from agent_memory_fuse.cli.values import format_size
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.daemon.requests import GetStatus, MountStatus
from agent_memory_fuse.model.text import printable


@command("status --mountpoint ~/memory")
@mountpoint_option
@json_option
@click.option("--prometheus", is_flag=True, help="Print the counters in Prometheus' text format.")
def status(mount: MountEntry, as_json: bool, prometheus: bool) -> None:
    """Show how a mount is doing. Exits with 0 only if it is healthy."""
    if as_json and prometheus:
        raise click.UsageError("Choose one of --json and --prometheus.")
    report = control_client.call(mount, GetStatus())
    if as_json:
        fields = msgspec.to_builtins(report)
        filesystem = fields.pop("filesystem")
        print_json(
            {"mountpoint": mount.mountpoint, "healthy": not report.problem} | fields | filesystem
        )
    elif prometheus:
        click.echo("\n".join(_metrics(mount, report)))
    else:
        print_table(None, _rows(report))
    if report.problem:
        click.get_current_context().exit(report.problem.failure_class.exit_code)


def _rows(report: MountStatus) -> Iterator[tuple[str, object]]:
    fs, error = report.filesystem, report.filesystem.last_error
    yield "health", report.problem.message if report.problem else "ok"
    yield "process", f"{report.pid}, version {report.version}"
    yield "service", report.endpoint
    yield "store", report.store
    yield "scope", report.scope
    yield "session", report.session
    yield "dialect", report.dialect or "not known yet"
    if report.at:
        yield "as of", report.at
    yield "read-only", "yes" if fs.read_only else "no"
    yield "credential", report.credential_kind
    yield "expires", report.credential_expires_at
    yield "files", fs.files
    yield "open files", fs.open_files
    yield "pending files", fs.pending_files
    yield "temporary files", fs.temporary_files
    for path in fs.unstorable_files:
        yield "can't be stored", path
    yield "merges", f"{fs.merges}, and {fs.merge_conflicts} conflict(s)"
    yield "recovery copies", f"{report.recovery_copies} in {report.recovery_folder}"
    yield "cache", f"{format_size(fs.cache_bytes)} of {format_size(fs.cache_limit)}"
    yield "requests", _tally(report.requests)
    yield "request errors", _tally(report.request_errors)
    yield "failed calls", _tally(fs.failures)
    yield "last error", error and f"{error.time} {error.operation}: {error.message}"


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items())) or "none"


def _metrics(mount: MountEntry, report: MountStatus) -> Iterator[str]:
    fs, expiry = report.filesystem, report.credential_expires_at
    gauges = {
        "healthy": report.problem is None,
        "read_only": fs.read_only,
        "files": fs.files,
        "open_files": fs.open_files,
        "pending_files": fs.pending_files,
        "temporary_files": fs.temporary_files,
        "unstorable_files": len(fs.unstorable_files),
        "failed_saves": fs.failed_saves,
        "unrecovered_saves": fs.unrecovered_saves,
        "recovery_copies": report.recovery_copies,
        "inodes": fs.inodes,
        "cache_bytes": fs.cache_bytes,
        "cache_limit_bytes": fs.cache_limit,
        **({"credential_expiry_timestamp_seconds": expiry.timestamp()} if expiry else {}),
    }
    counters = {
        "requests_total": ("action", report.requests),
        "request_errors_total": ("reason", report.request_errors),
        "failed_calls_total": ("reason", fs.failures),
    }
    labels = f"mountpoint={_label(mount.mountpoint)},store={_label(report.store)}"
    for name, value in gauges.items():
        yield f"# TYPE agent_memory_{name} gauge"
        yield f"agent_memory_{name}{{{labels}}} {int(value)}"
    for name, value in {"merges": fs.merges, "merge_conflicts": fs.merge_conflicts}.items():
        yield f"# TYPE agent_memory_{name}_total counter"
        yield f"agent_memory_{name}_total{{{labels}}} {value}"
    for name, (label, counts) in counters.items():
        yield f"# TYPE agent_memory_{name} counter"
        for kind, count in sorted(counts.items()):
            yield f"agent_memory_{name}{{{labels},{label}={_label(kind)}}} {count}"


def _label(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"') + '"'
