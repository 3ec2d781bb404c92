"""`store`: the memory stores of an instance."""

import os
import re
from pathlib import Path

import click
import msgspec

from agent_memory_fuse.app.ops.stores import CreateStore, GetStore, ListStores
from agent_memory_fuse.app.runtime.options import ConnectionOptions, LocalService
from agent_memory_fuse.cli.command import group
from agent_memory_fuse.cli.commands.calls import sender_to
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import json_option
from agent_memory_fuse.cli.options.connection import mount_or_connection
from agent_memory_fuse.cli.output import complain, print_json, print_table, say
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.model.conversations import StoreInfo
from agent_memory_fuse.model.errors import ConfigError, StoreError

_HEADER = ["NAME", "INPUT", "OUTPUT", "STORAGE MODE", "DESCRIPTION"]

_name_argument = click.argument("name", type=values.NAME)
_target_options = mount_or_connection(needs_store=False)


@group("store list --local")
def store() -> None:
    """Create and look at memory stores."""


@store.command(examples=["store create chat --input messages --output file --local"])
@_name_argument
@click.option(
    "--input",
    "input_type",
    type=values.Choice("file", "messages"),
    help="Whether clients write files, or send conversations.  [default: file]",
)
@click.option(
    "--output",
    "outputs",
    type=values.Choice("file", "structured"),
    multiple=True,
    help="What the store holds; may be repeated.  [default: file]",
)
@click.option(
    "--storage-mode",
    type=values.Choice("filemem", "file+ots", "ots"),
    help="For older deployments, in place of --input and --output.",
)
@click.option("--description", help="What the store is for.")
@_target_options
def create(
    target: MountEntry | ConnectionOptions,
    name: str,
    input_type: str | None,
    outputs: tuple[str, ...],
    storage_mode: str | None,
    description: str | None,
) -> None:
    """Create a store. By default it holds files that a mount can write."""
    if not re.fullmatch(r"[A-Za-z0-9_]{1,32}", name):
        raise ConfigError(f"a store's name is up to 32 letters, digits and _, unlike {name!r}")
    if storage_mode is None:
        info = StoreInfo(name, description, input_type or "file", sorted({*outputs} or {"file"}))
    elif input_type or outputs:
        raise ConfigError("--storage-mode can't be combined with --input or --output")
    else:
        info = StoreInfo(name, description, storage_mode=storage_mode)
    if database := _missing_database(target):
        from agent_memory_fuse.local.storage.database import Database

        Database(database).close()
    try:
        sender_to(target)(CreateStore(info))
    except StoreError as error:
        if error.outcome_open:
            complain(f"the store may have been created; check with `store show {name}`")
        raise
    say(f"created the store {name}")


@store.command("list", examples=["store list --mountpoint ~/memory"])
@json_option
@_target_options
def list_stores(target: MountEntry | ConnectionOptions, as_json: bool) -> None:
    """List the stores. Some deployments give only their names."""
    stores = []
    if database := _missing_database(target):
        complain(f"note: there is no database at {database}")
    else:
        stores = sorted(sender_to(target)(ListStores()), key=lambda info: info.name)
    if as_json:
        print_json([msgspec.structs.asdict(info) for info in stores])
    elif stores:
        print_table(_HEADER, map(_row, stores))
    else:
        say("no stores")


@store.command(examples=["store show chat --local --json"])
@_name_argument
@json_option
@_target_options
def show(target: MountEntry | ConnectionOptions, name: str, as_json: bool) -> None:
    """Show one store."""
    info = sender_to(target)(GetStore(name))
    if as_json:
        print_json(msgspec.structs.asdict(info))
    else:
        print_table(_HEADER, [_row(info)])


def _missing_database(target: MountEntry | ConnectionOptions) -> Path | None:
    if isinstance(target, ConnectionOptions) and isinstance(target.service, LocalService):
        return None if os.path.exists(target.service.database) else target.service.database
    return None


def _row(info: StoreInfo) -> list[str | None]:
    outputs = ",".join(info.output_types or ()) or None
    return [info.name, info.input_type, outputs, info.storage_mode, info.description]
