"""`doctor`."""

import click

from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.app.runtime.options import MountOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options.common import log_options, mountpoint_argument
from agent_memory_fuse.cli.options.mount import mount_options
from agent_memory_fuse.cli.output import print_table


@command(
    "doctor --endpoint https://demo.cn-hangzhou.ots.aliyuncs.com --instance demo \\\n"
    "    --store agent_files --credential-file key"
)
@mount_options
@log_options
@mountpoint_argument(required=False)
def doctor(options: MountOptions, log: logs.LogOptions, mountpoint: str | None) -> None:
    """Check what a mount with these flags needs, without writing anything."""
    import trio

    from agent_memory_fuse.daemon.doctor import examine

    logs.configure(log)
    findings = trio.run(examine, options, mountpoint)
    print_table(None, ((found.verdict, found.check, found.detail) for found in findings))
    codes = (found.failure.exit_code for found in findings if found.failure)
    click.get_current_context().exit(max(codes, default=0))
