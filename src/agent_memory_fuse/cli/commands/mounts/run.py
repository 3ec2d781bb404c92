"""`run`, with one folder or with one for each profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, Any, cast

import click

from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.app.runtime.options import MountOptions, own_places
from agent_memory_fuse.cli.command import Command
from agent_memory_fuse.cli.commands.mounts.mount import mounter
from agent_memory_fuse.cli.commands.sync import (
    allow_deletes_option,
    in_place_of_mount,
    interval_option,
    keep_syncing,
)
from agent_memory_fuse.cli.options.common import as_flags, mountpoint_argument, setting, typed
from agent_memory_fuse.cli.options.mount import mount_options
from agent_memory_fuse.cli.options.profiles import Context, current, profile_mountpoint
from agent_memory_fuse.control.mount_table import lies_in
from agent_memory_fuse.model.errors import ConfigError

if TYPE_CHECKING:
    from agent_memory_fuse.app.runtime.lifetime import Lifetime
    from agent_memory_fuse.daemon.chain import Link


@dataclass(frozen=True, slots=True)
class _Folder:
    path: str
    options: MountOptions
    hold: "Link"


class _Run(Command):
    """Reads its flags once for each profile. Its function describes that profile's folder."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["run.words"] = list(args)
        return super().parse_args(ctx, args)

    def parse_words(self, ctx: click.Context, own: list[str], remainder: list[str]) -> list[str]:
        """What follows `--` is never the mountpoint."""
        extra = super().parse_words(ctx, own, [])
        ctx.params["program"] = (*(ctx.params["program"] or ()), *remainder[1:])
        if not ctx.resilient_parsing:
            if not remainder and profile_mountpoint():  # or we'd mount on the command
                ctx.fail("The command goes after --.")
            if not ctx.params["program"]:
                ctx.fail("Missing argument '-- COMMAND...'.")
        return extra

    def invoke(self, ctx: click.Context) -> Any:
        names = cast(Context, ctx).profile_names
        if len(names) > 1 and typed("mountpoint"):
            ctx.fail("With several profiles, each needs its own `mountpoint`. Give none here.")
        # All are parsed first, since the function takes the credential out of the environment.
        contexts = [ctx] + [
            self.make_context(ctx.info_name, ctx.meta["run.words"], ctx.parent, only_profile=name)
            for name in names[1:]
        ]
        folders = [click.Command.invoke(self, context) for context in contexts]
        _refuse_overlap(folders)
        from agent_memory_fuse.app.runtime.blocking import read_credential_from_stdin
        from agent_memory_fuse.daemon import chain

        for credential in (folder.options.connection.credential for folder in folders):
            if credential.stdin and len(folders) > 1:  # now, so that each process inherits it
                read_credential_from_stdin(credential.stdin_timeout)
        ctx.exit(chain.run([folder.hold for folder in folders], ctx.params["program"]))


@click.command(
    cls=_Run,
    examples=[
        "run --local /memory -- python agent.py",
        "run --profile org --profile user -- python agent.py",
        "run --sync --local memory -- python agent.py",
    ],
)
@setting("--sync", "Sync an ordinary folder, for a machine with no FUSE.", is_flag=True)
@interval_option
@allow_deletes_option
@mount_options
@mountpoint_argument(required=False)
@click.argument("program", nargs=-1, metavar="-- COMMAND...")
def run(
    options: MountOptions,
    mountpoint: str | None,
    program: Sequence[str],
    sync: bool,
    interval: float,
    allow_deletes: bool,
) -> _Folder:
    """Mount, run a command, store what it wrote, and unmount.

    With several profiles, each is mounted. With --sync there is no mount: the folder is synced
    before, during and after the command. Exits with the command's code, or with 1 if that is 0
    but a save failed.
    """
    if mountpoint is None:
        if name := current().profile_name:
            raise ConfigError(f"the profile {name} has no mountpoint")
        raise click.UsageError("The mountpoint goes before --, or in each profile.")
    if not sync:
        if needless := typed("interval", "allow_deletes"):
            raise ConfigError(f"give --sync, or leave out {as_flags(needless)}")
        return _Folder(mountpoint, options, mounter(options, mountpoint, create=True))
    synced = in_place_of_mount(options, mountpoint, interval, allow_deletes=allow_deletes)

    def hold(lifetime: "Lifetime") -> int:
        logs.configure(options.log)
        return keep_syncing(synced, lifetime)

    return _Folder(mountpoint, options, hold)


def _refuse_overlap(folders: Sequence[_Folder]) -> None:
    for inner, outer in permutations(folders, 2):
        if lies_in(inner.path, outer.path):
            raise ConfigError(
                f"the mountpoints {outer.path} and {inner.path} overlap; "
                "give each profile a folder of its own"
            )
        for flag, file in own_places(inner.options.connection, inner.options.state_dir):
            if lies_in(file, outer.path):
                raise ConfigError(
                    f"{file} is inside {outer.path}, another profile's folder; move {flag} out"
                )
