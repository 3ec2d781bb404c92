"""`doctor`."""

import click

from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.app.runtime.options import MountOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options.common import mountpoint_argument
from agent_memory_fuse.cli.options.mount import mount_options
from agent_memory_fuse.cli.output import print_table


@command(
    "doctor --endpoint https://demo.cn-hangzhou.ots.aliyuncs.com --instance demo \\\n"
    "    --store agent_files --credential-file key"
)
@mount_options
@mountpoint_argument(required=False)
def doctor(options: MountOptions, mountpoint: str | None) -> None:
    """Check what a mount with these flags needs, without writing anything."""
    import trio

    from agent_memory_fuse.daemon.doctor import examine

    logs.configure(options.log)
    findings = trio.run(examine, options, mountpoint)
    print_table(None, ((found.verdict, found.check, found.detail) for found in findings))
    click.get_current_context().exit(max(found.exit_code for found in findings))
