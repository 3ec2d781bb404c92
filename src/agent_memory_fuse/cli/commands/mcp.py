"""`mcp`."""

import signal

import click

from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.library import setting_flags, store_for
from agent_memory_fuse.cli.options.common import log_options
from agent_memory_fuse.cli.options.connection import connection_options
from agent_memory_fuse.model.errors import ConfigError


@command("mcp --local", "mcp --profile org --read-only", params=setting_flags())
@connection_options
@log_options
def mcp(connection: ConnectionOptions, log: logs.LogOptions, **_: object) -> None:
    """Serve one scope as MCP tools, over stdin and stdout."""
    try:
        from agent_memory_fuse.adapters.mcp_server import serve
    except ImportError:
        from agent_memory_fuse.adapters.extras import how_to_install

        raise ConfigError(how_to_install("mcp")) from None
    logs.configure(log)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing can interrupt the wait for stdin
    with store_for(connection) as store:
        serve(store.scope(), read_only=store.read_only)


for option in mcp.params:  # stdin is taken. They stay, so that the refusal can say what to do.
    if isinstance(option, click.Option) and option.opts[0].startswith("--credential-stdin"):
        option.hidden = True
