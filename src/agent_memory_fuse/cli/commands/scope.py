"""`scope`: the scopes of a store."""

from agent_memory_fuse.app.ops.stores import ListScopes
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.command import group
from agent_memory_fuse.cli.commands.calls import sender_to
from agent_memory_fuse.cli.options.common import json_option
from agent_memory_fuse.cli.options.connection import mount_or_connection
from agent_memory_fuse.cli.output import complain, print_json, say
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.scope import Scope


@group("scope list --local")
def scope() -> None:
    """Look at the scopes of a store."""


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


def _can_be_typed(scope: Scope) -> bool:
    """Another client may have put a `#` in a field, or blanks around one."""
    try:
        return Scope.parse(str(scope)) == scope
    except ConfigError:
        return False
