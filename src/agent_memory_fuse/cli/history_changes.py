"""`restore`, `undo` and `redact`: acting on the past."""

from itertools import count

import click

from agent_memory_fuse.app import history as requests
from agent_memory_fuse.app.failures import classify
from agent_memory_fuse.cli import values
from agent_memory_fuse.cli.calls import (
    call_with_progress,
    path_argument,
    point_options,
    print_notes,
    required,
)
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options import json_option, mountpoint_option
from agent_memory_fuse.cli.output import (
    complain,
    confirm,
    print_json,
    print_table,
    say,
    showing_progress,
)
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control.mount_table import MountEntry, locate
from agent_memory_fuse.control.protocol import Progress
from agent_memory_fuse.history.applying import Outcome, Status, carry_out
from agent_memory_fuse.history.plans import Action, Plan
from agent_memory_fuse.model.errors import ConfigError, StoreError
from agent_memory_fuse.model.items import Item

_dry_run_option = click.option("--dry-run", is_flag=True, help="Print the plan, and stop.")
_yes_option = click.option("--yes", "-y", is_flag=True, help="Go ahead without asking.")


@command("restore ~/memory/notes.md --at 2h", "restore ~/memory/people --at 2026-01-02 --dry-run")
@path_argument
@point_options
@_dry_run_option
@_yes_option
@json_option
def restore(
    path: str, point: requests.Point | None, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Bring back a version of a file or, with --at, a folder as it was."""
    mount, shown = locate(path)
    request = requests.PlanRestore(shown, required(point), dry_run)
    plan, is_folder = call_with_progress(mount, request)
    _offer(mount, plan, dry_run=dry_run, yes=yes or not is_folder, as_json=as_json)


@command("undo --mountpoint ~/memory --session run-42 --dry-run")
@mountpoint_option
@click.option("--session", type=values.NAME, metavar="ID", required=True, help="Whose changes.")
@_dry_run_option
@_yes_option
@json_option
def undo(mount: MountEntry, session: str, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Revert what one session did, except where others have changed a file since."""
    plan = call_with_progress(mount, requests.PlanUndo(session, dry_run))
    _offer(mount, plan, dry_run=dry_run, yes=yes, as_json=as_json)


@command("redact ~/memory/notes.md --version ID")
@path_argument
@click.option("--version", type=values.NAME, metavar="ID", required=True, help="Which one.")
@_yes_option
def redact(path: str, version: str, yes: bool) -> None:
    """Erase one version from history, for good."""
    mount, shown = locate(path)
    exposure = call_with_progress(mount, requests.PlanRedaction(shown, version))
    for warning in exposure.warnings:
        complain(f"warning: {warning}")
    if exposure.version.redacted:
        say(f"version {version} of {shown} is already redacted")
        return
    confirm(f"Erase version {version} of {shown}? This can't be undone.", yes=yes)
    control_client.call(mount, requests.Redact(exposure.version))
    say(f"redacted version {version} of {shown}")


def _offer(mount: MountEntry, plan: Plan, *, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Show the plan, apply it if that is wanted, and say what came of it."""
    outcomes = [Outcome(action) for action in plan.actions]
    applying = bool(outcomes) and not dry_run
    print_notes(plan.notes)
    if not as_json:
        _print_plan(plan)
    elif applying and not yes:
        raise ConfigError("with --json there is no plan to confirm; pass --dry-run or --yes")
    if applying:
        confirm(f"Make {len(outcomes)} change(s)?", yes=yes)
    try:
        if applying:
            _apply(mount, outcomes)
    finally:
        if as_json:
            print_json({"changes": list(map(_as_json, outcomes)), "left_alone": plan.left_alone})
        elif applying:
            _print_result(outcomes)
        else:
            say("nothing was changed" if outcomes else "nothing to change")
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        click.get_current_context().exit(classify(errors[-1]).exit_code)


def _apply(mount: MountEntry, outcomes: list[Outcome]) -> None:
    written = count()
    with showing_progress() as on_progress:

        def write(action: Action) -> Item | None:
            on_progress(Progress("changing files", next(written), len(outcomes)))
            return control_client.call(mount, requests.Perform(action))

        carry_out(outcomes, write)


def _print_plan(plan: Plan) -> None:
    rows = [_row(action) for action in plan.actions]
    rows += (["leave", skip.path, skip.reason] for skip in plan.left_alone)
    if rows:
        print_table(["ACTION", "PATH", "DETAIL"], rows)


def _row(action: Action) -> list[str | None]:
    detail = f"as in version {action.source.id}" if action.source else ""
    return [action.kind, action.path, f"to {action.to}" if action.to else detail]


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
    if isinstance(outcome.error, StoreError) and outcome.error.is_conflict:
        return "someone has changed this file, or taken the name, since the plan was made"
    return str(outcome.error) if outcome.error else None


def _as_json(outcome: Outcome) -> dict[str, object]:
    action = outcome.action
    return {
        "action": action.kind,
        "path": action.path,
        "to": action.to,
        "version": action.source and action.source.id,
        "status": outcome.status,
        "error": _cause(outcome),
    }
