"""`status`, for people, programs and Prometheus."""

import os
from collections.abc import Iterator, Mapping

import click
import msgspec

from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.mounts import metrics
from agent_memory_fuse.cli.options.common import MOUNTPOINT, json_option, setting, typed
from agent_memory_fuse.cli.options.values import format_size
from agent_memory_fuse.cli.output import print_json, print_table, say
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.daemon.requests import GetStatus, MountStatus, Problem
from agent_memory_fuse.model.errors import ConfigError, FailureClass, StoreError

_AT_ONCE = 32

# A mount that doesn't answer has only a problem.
Answer = MountStatus | Problem


@command("status", "status --mountpoint ~/memory")
@setting("--mountpoint", "A running mount.  [default: list all of yours]", type=MOUNTPOINT)
@json_option
@click.option("--prometheus", is_flag=True, help="Print the counters in Prometheus' text format.")
def status(mountpoint: str | None, as_json: bool, prometheus: bool) -> None:
    """Show how one mount is doing, or list them all. Exits with 0 only if each is healthy."""
    if as_json and prometheus:
        raise click.UsageError("Choose one of --json and --prometheus.")
    report = None
    if mountpoint is None:
        if typed("profile"):  # or a health check would pass with nothing mounted
            raise ConfigError("the profile has no mountpoint; give --mountpoint")
        answers = _ask_all()
    else:
        mount = mount_table.require_mount_at(mountpoint)
        report = control_client.call(mount, GetStatus())
        answers = {mount.mountpoint: report}
    if as_json:
        objects = [_fields(*answer) for answer in answers.items()]
        print_json(objects[0] if report else objects)
    elif prometheus:
        reports = {path: a if isinstance(a, MountStatus) else None for path, a in answers.items()}
        click.echo("\n".join(metrics.lines(reports)))
    elif report:
        print_table(None, _rows(report))
    elif answers:
        header = ["MOUNTPOINT", "STORE", "SCOPE", "FILES", "PENDING", "HEALTH"]
        print_table(header, (_summary(*answer) for answer in answers.items()))
    else:
        say("no mounts")
    problems = filter(None, map(_problem, answers.values()))
    click.get_current_context().exit(max((p.failure_class.exit_code for p in problems), default=0))


def _ask_all() -> dict[str, Answer]:
    """Those that this user can control. At once, since a stuck one takes its whole time-out."""
    from concurrent.futures import ThreadPoolExecutor

    def ask(mount: MountEntry) -> tuple[str, Answer]:
        try:
            return mount.mountpoint, control_client.call(mount, GetStatus())
        except StoreError as error:
            return mount.mountpoint, Problem(error.reason.failure_class, error.message)
        except ConfigError as error:
            return mount.mountpoint, Problem(FailureClass.CONFIG, str(error))

    mounts = [mount for mount in mount_table.our_mounts() if os.geteuid() in (0, mount.owner)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(pool.map(ask, mounts))


def _problem(answer: Answer) -> Problem | None:
    return answer.problem if isinstance(answer, MountStatus) else answer


def _fields(mountpoint: str, answer: Answer) -> dict[str, object]:
    fields = msgspec.to_builtins(answer if isinstance(answer, MountStatus) else {"problem": answer})
    filesystem = fields.pop("filesystem", {})
    fields["warnings"] = answer.filesystem.warnings if isinstance(answer, MountStatus) else []
    return {"mountpoint": mountpoint, "healthy": not _problem(answer), **fields, **filesystem}


def _summary(mountpoint: str, answer: Answer) -> list[object]:
    if isinstance(answer, Problem):
        return [mountpoint, None, None, None, None, answer.message]
    fs = answer.filesystem
    return [mountpoint, answer.store, answer.scope, fs.files, fs.pending_files, _health(answer)]


def _health(report: MountStatus) -> str:
    warnings = (f"warning: {warning}" for warning in report.filesystem.warnings)
    return "; ".join([report.problem.message if report.problem else "ok", *warnings])


def _rows(report: MountStatus) -> Iterator[tuple[str, object]]:
    fs, error = report.filesystem, report.filesystem.last_error
    yield "health", _health(report)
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
    yield "max files", fs.max_files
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
