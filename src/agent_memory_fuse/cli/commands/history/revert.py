"""`restore`, `undo` and `redact`: acting on the past."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import click

from agent_memory_fuse.app.ops import history as requests
from agent_memory_fuse.app.ops.context import Sender
from agent_memory_fuse.app.reporting.failures import classify
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.calls import (
    call_with_progress,
    point_options,
    print_notes,
    required,
    sender_to,
)
from agent_memory_fuse.cli.commands.history.authors import author_meant
from agent_memory_fuse.cli.commands.history.consent import Consent, consent_options
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import state_dir_option
from agent_memory_fuse.cli.options.connection import (
    Place,
    mount_or_connection,
    path_in_mount_or_scope,
    path_or_whole_scope,
)
from agent_memory_fuse.cli.output import (
    complain,
    confirm,
    print_json,
    print_table,
    say,
    showing_progress,
)
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.control.protocol import Progress
from agent_memory_fuse.history.revert.apply import Outcome, Results, Status, carry_out
from agent_memory_fuse.history.revert.plans import Plan, RevertAction
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.ages import When
from agent_memory_fuse.model.errors import ConfigError, StoreError

_MOST_LINES = 20  # of one file, in a plan that is printed


@command("restore ~/memory/notes.md --at 2h", "restore ~/memory/people --at 2026-01-02 --dry-run")
@point_options
@consent_options
@state_dir_option
@path_in_mount_or_scope()
def restore(place: Place, point: requests.Point | None, consent: Consent, state_dir: Path) -> None:
    """Bring back a version of a file or, with --at, a folder as it was."""
    send = sender_to(place.target, state_dir)
    request = requests.PlanRestore(place.path, required(point), consent.dry_run)
    plan, is_folder = call_with_progress(send, request)
    _offer(
        send,
        plan,
        consent if is_folder else consent._replace(yes=True),
        "{} file(s) are not restored",
    )


@command("undo --mountpoint ~/memory --session run-42 --dry-run", "undo --local --session run-42")
@click.option(
    "--session", "author", type=values.AUTHOR, metavar="ID", required=True, help="Whose changes."
)
@click.option("--since", type=values.TIME, help="Only its changes from this time on.")
@consent_options
@state_dir_option
@mount_or_connection(needs_store=True, selects_author=True)
def undo(
    target: MountEntry | ConnectionOptions,
    author: str,
    since: When | None,
    consent: Consent,
    state_dir: Path,
) -> None:
    """Take back what one session did, and keep what others have done since."""
    send = sender_to(target, state_dir)
    request = requests.PlanUndo(author_meant(send, author), consent.dry_run, since)
    plan = call_with_progress(send, request)
    _offer(send, plan, consent, "the session's changes to {} file(s) are not taken back")


@command(
    "redact ~/memory/notes.md --version ID",
    "redact --mountpoint ~/memory --containing-file leaked.txt --dry-run",
)
@click.option("--version", type=values.NAME, metavar="ID", help="Erase this version of PATH.")
@click.option(
    "--containing-file",
    metavar="FILE",
    help="Erase every version, recovery copy and sync base with FILE's text; - reads stdin.",
)
@consent_options
@state_dir_option
@path_or_whole_scope()
def redact(
    place: Place,
    version: str | None,
    containing_file: str | None,
    consent: Consent,
    state_dir: Path,
) -> None:
    """Erase one version from history, or all that hold a secret, for good."""
    is_whole_scope = place.path == paths.ROOT
    if containing_file is not None and version is None:
        if not is_whole_scope:
            raise ConfigError("--containing-file searches the whole scope; leave out PATH")
        from agent_memory_fuse.cli.commands.history.scrub import scrub_scope

        scrub_scope(place.target, containing_file, state_dir, consent)
    elif version is None or containing_file is not None or is_whole_scope:
        raise ConfigError("give either a file's PATH and --version, or --containing-file")
    elif consent.dry_run or consent.as_json:
        raise ConfigError("--dry-run and --json need --containing-file")
    else:
        _redact_version(sender_to(place.target, state_dir), place.path, version, yes=consent.yes)


def _redact_version(send: Sender, shown: str, version: str, *, yes: bool) -> None:
    exposure = call_with_progress(send, requests.PlanRedaction(shown, version))
    for warning in exposure.warnings:
        complain(f"warning: {warning}")
    if exposure.version.redacted:
        say(f"version {version} of {shown} is already redacted")
        return
    confirm(f"Erase version {version} of {shown}? This can't be undone.", yes=yes)
    send(requests.Redact(exposure.version))
    say(f"redacted version {version} of {shown}")


def _offer(send: Sender, plan: Plan, consent: Consent, if_left_alone: str) -> None:
    """Show the plan, apply it if that is wanted, and say what came of it."""
    outcomes = [Outcome(action) for action in plan.actions]
    print_notes(plan.notes)
    question = f"Make {len(outcomes)} change(s)?"
    applying = consent.ask(partial(_print_plan, plan), question, is_empty=not outcomes)
    try:
        if applying:
            _apply(send, outcomes)
    finally:
        if consent.as_json:
            print_json({"changes": list(map(_as_json, outcomes)), "left_alone": plan.left_alone})
        elif applying:
            _print_result(outcomes)
        else:
            say("nothing was changed" if outcomes else "nothing to change")
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        click.get_current_context().exit(classify(errors[-1]).exit_code)
    if plan.left_alone:
        complain(if_left_alone.format(len(plan.left_alone)))
        click.get_current_context().exit(1)


def _apply(send: Sender, outcomes: list[Outcome]) -> None:
    written = 0
    with showing_progress() as on_progress:

        def write(actions: list[RevertAction]) -> Results:
            nonlocal written
            on_progress(Progress("changing files", written, len(outcomes)))
            written += len(actions)
            results, at_once = send(requests.Perform(actions))
            return [failure.error() if failure else made for made, failure in results], at_once

        carry_out(outcomes, write)


def _print_plan(plan: Plan) -> None:
    rows: list[Sequence[str | None]] = [row for action in plan.actions for row in _rows(action)]
    rows += (["leave", skip.path, skip.reason] for skip in plan.left_alone)
    if rows:
        print_table(["ACTION", "PATH", "DETAIL"], rows)


def _rows(action: RevertAction) -> Iterator[list[str]]:
    detail = f"as in version {action.source.id}" if action.source else ""
    if action.merged is not None:
        detail = "keeping what others wrote"
    yield [action.kind, action.path, f"to {action.to}" if action.to else detail]
    yield from (["", "", f"{line[0]} {line[1:]}"] for line in action.lines[:_MOST_LINES])
    if (more := len(action.lines) - _MOST_LINES) > 0:
        yield ["", "", f"and {more} more line(s), which --json lists"]


def _print_result(outcomes: list[Outcome]) -> None:
    done = sum(outcome.status is Status.DONE for outcome in outcomes)
    if done < len(outcomes):
        print_table(
            ["RESULT", "ACTION", "PATH", "CAUSE"],
            (
                [o.status.replace("_", " "), o.action.kind, o.action.path, _cause(o)]
                for o in outcomes
            ),
        )
        complain(f"made only {done} of {len(outcomes)} change(s); run it again to see what is left")
    else:
        say(f"made {done} change(s)")


def _cause(outcome: Outcome) -> str | None:
    error = outcome.error
    if isinstance(error, StoreError) and error.is_conflict and error.http_status:
        return "someone has changed this file, or taken the name, since the plan was made"
    return str(error) if error else None


def _as_json(outcome: Outcome) -> dict[str, object]:
    action = outcome.action
    return {
        "action": action.kind,
        "path": action.path,
        "to": action.to,
        "version": action.source and action.source.id,
        "lines": action.lines,
        "status": outcome.status,
        "error": _cause(outcome),
    }
