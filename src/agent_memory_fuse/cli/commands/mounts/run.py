"""`run`, with one folder or with one for each profile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import TYPE_CHECKING, Any, cast

import click

from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.app.runtime.options import (
    CredentialOptions,
    MountOptions,
    RemoteService,
    own_places,
)
from agent_memory_fuse.cli.command import Command
from agent_memory_fuse.cli.commands.mounts.mount import mounter
from agent_memory_fuse.cli.commands.sync import (
    allow_deletes_option,
    in_place_of_mount,
    interval_option,
    keep_syncing,
)
from agent_memory_fuse.cli.options.common import (
    as_flags,
    log_options,
    mountpoint_argument,
    setting,
    typed,
)
from agent_memory_fuse.cli.options.mount import mount_options
from agent_memory_fuse.cli.options.profiles import Context, current, profile_mountpoint
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.paths import is_within

if TYPE_CHECKING:
    from agent_memory_fuse.app.runtime.lifetime import Lifetime
    from agent_memory_fuse.daemon.chain import Link


@dataclass(frozen=True, slots=True)
class _Folder:
    path: str
    options: MountOptions
    log: logs.LogOptions
    sync: bool
    interval: float
    allow_deletes: bool

    def link(self) -> "Link":
        if not self.sync:
            return mounter(self.options, self.log, self.path, create=True)
        synced = in_place_of_mount(
            self.options, self.path, self.interval, allow_deletes=self.allow_deletes
        )

        def hold(lifetime: "Lifetime") -> int:
            logs.configure(self.log)
            return keep_syncing(synced, lifetime)

        return hold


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
        links = [folder.link() for folder in _sharing_stdin(folders)]
        from agent_memory_fuse.daemon import chain

        ctx.exit(chain.run(links, ctx.params["program"]))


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
@log_options
@mountpoint_argument(required=False)
@click.argument("program", nargs=-1, metavar="-- COMMAND...")
def run(
    options: MountOptions,
    log: logs.LogOptions,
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
    if not sync and (needless := typed("interval", "allow_deletes")):
        raise ConfigError(f"give --sync, or leave out {as_flags(needless)}")
    return _Folder(mountpoint, options, log, sync, interval, allow_deletes)


def _refuse_overlap(folders: Sequence[_Folder]) -> None:
    for inner, outer in permutations(folders, 2):
        if is_within(mount_table.resolve(inner.path), mount_table.resolve(outer.path)):
            raise ConfigError(
                f"the mountpoints {outer.path} and {inner.path} overlap; "
                "give each profile a folder of its own"
            )
        for flag, file in own_places(inner.options.connection, inner.options.state_dir):
            if is_within(mount_table.resolve(str(file)), mount_table.resolve(outer.path)):
                raise ConfigError(
                    f"{file} is inside {outer.path}, another profile's folder; move {flag} out"
                )


def _sharing_stdin(folders: Sequence[_Folder]) -> Sequence[_Folder]:
    """It can be read only once, so where there are several, it is read here."""
    from agent_memory_fuse.app.runtime.blocking import read_credential_from_stdin

    shared, text = list(folders), None
    for index, folder in enumerate(folders if len(folders) > 1 else ()):
        connection = folder.options.connection
        service = connection.service
        if isinstance(service, RemoteService) and service.credential.stdin:
            text = text or read_credential_from_stdin(service.credential.stdin_timeout)
            service = replace(service, credential=CredentialOptions(value=text))
            options = replace(folder.options, connection=replace(connection, service=service))
            shared[index] = replace(folder, options=options)
    return shared
