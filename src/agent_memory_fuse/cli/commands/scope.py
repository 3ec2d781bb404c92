"""`scope`: the scopes of a store."""

import os
from pathlib import Path

import click

from agent_memory_fuse.app.ops.erase import EraseScopes, SurveyScopes
from agent_memory_fuse.app.ops.stores import ListScopes
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.command import group
from agent_memory_fuse.cli.commands.calls import (
    call_with_progress,
    dry_run_option,
    sender_to,
    yes_option,
)
from agent_memory_fuse.cli.options.common import json_option, state_dir_option
from agent_memory_fuse.cli.options.connection import mount_or_connection
from agent_memory_fuse.cli.output import complain, confirm, print_json, print_table, say
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.daemon.requests import Relist
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.scope import Scope, ScopeRange


@group("scope list --local")
def scope() -> None:
    """List the scopes of a store, or erase some."""


@scope.command("list", examples=["scope list --profile org", "scope list --mountpoint ~/memory"])
@json_option
@mount_or_connection(needs_store=True)
def list_scopes(target: MountEntry | ConnectionOptions, as_json: bool) -> None:
    """List the store's scopes, one a line, as --scope takes them."""
    listed = set(sender_to(target)(ListScopes()))
    names = sorted(str(found) for found in listed if _can_be_typed(found))
    if as_json:
        print_json(names)
    else:
        for name in names:
            say(name)
    if left_out := len(listed) - len(names):
        complain(f"note: left out {left_out} scope(s) that --scope can't name")
    elif not listed:
        complain("note: the service lists no scopes; its list may lag behind writes")


@scope.command("delete", examples=["scope delete 'app#ada#*#*' --local --dry-run"])
@click.argument("text", metavar="RANGE")
@dry_run_option
@yes_option
@json_option
@state_dir_option
@mount_or_connection(needs_store=True)
def delete(
    target: MountEntry | ConnectionOptions,
    text: str,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    state_dir: Path,
) -> None:
    """Erase every file and all history of a scope, or of a range such as app#ada#*#*, for good."""
    from agent_memory_fuse.app.ops.erase_local import Traces

    scopes, send = ScopeRange.parse(text), sender_to(target, state_dir)
    if as_json and not (dry_run or yes):
        raise ConfigError("with --json there is no plan to confirm; pass --dry-run or --yes")
    survey = call_with_progress(send, SurveyScopes(scopes, dry_run))
    traces = Traces(scopes, survey.origin)
    traces.search([state_dir, Path(os.fsdecode(survey.state_dir))])
    traces.left += (
        f"{found}: it is spelt {str(found)!a}, and the range {str(scopes)!a}"
        for found in survey.lookalikes
    )
    plan = [(str(found), f"{files} file(s), and all history") for found, files in survey.files]
    plan += (trace[:2] for trace in traces.found)
    if plan and not as_json:
        print_table(["SCOPE", "TO ERASE"], sorted(plan, key=lambda row: row[0]))
    if plan and not dry_run:
        confirm(f"Erase all of {scopes}? This can't be undone.", yes=yes)
    # With nothing to see, a run that was cut short may still have left bytes in a database.
    if not dry_run and (plan or yes or survey.is_local):
        traces.left[:0] = call_with_progress(send, EraseScopes(scopes, survey))
        traces.erase()
        if isinstance(target, MountEntry):
            send(Relist())
    if as_json:
        found = [{"scope": str(name), "files": files} for name, files in survey.files]
        local = [{"scope": trace.scope, "what": trace.what} for trace in traces.found]
        print_json({"scopes": found, "on_this_machine": local, "left": traces.left})
    else:
        for what in traces.left:
            say(f"not erased: {what}")
        done = f"{scopes} is not wholly erased" if traces.left else f"erased {scopes}"
        say(
            f"found nothing in {scopes}" if not plan else "nothing was changed" if dry_run else done
        )
    click.get_current_context().exit(1 if traces.left else 0)


def _can_be_typed(scope: Scope) -> bool:
    """Another client may have put a `#` in a field, or blanks around one."""
    try:
        return Scope.parse(str(scope)) == scope
    except ConfigError:
        return False
