"""`serve`: the local service, over HTTP or HTTPS."""

from typing import Any

import click

from agent_memory_fuse.app.reporting import logs
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import (
    FILE,
    Decorator,
    database_flag,
    database_path,
    log_options,
    option_group,
)
from agent_memory_fuse.cli.options.credential import CredentialFlags, credential_flags
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import MAX_FILE_SIZE, MAX_FILES, Dialect


def _option(name: str, help: str, **attributes: Any) -> Decorator:
    """No variable sets these, since the AGENT_MEMORY_* ones of the same names are for clients."""
    return click.option(name, help=help, show_default=True, **attributes)


@command(
    "serve --credential aksk:ID:SECRET",
    "serve --host 0.0.0.0 --tls-cert cert.pem --tls-key key.pem --credential-file key.txt",
)
@option_group("database", database_path, database_flag)
@_option("--host", "The address to listen on.", type=values.NAME, default="127.0.0.1")
@_option("--port", "The port; 0 picks a free one.", type=click.IntRange(0, 65535), default=8080)
@_option(
    "--protocol",
    "The dialect to speak.",
    type=values.Choice(*map(str, Dialect)),
    default="current",
)
@_option("--tls-cert", "A PEM certificate chain, to serve HTTPS.", type=FILE)
@_option("--tls-key", "Its private key, if that is in a file of its own.", type=FILE)
@credential_flags
@_option("--region", "Take only V4 signatures, for this region.", type=values.NAME)
@_option("--max-files", "The most files in a scope.", type=click.IntRange(min=1), default=MAX_FILES)
@_option(
    "--max-file-size",
    "The largest file.",
    type=values.SIZE,
    default=values.format_size(MAX_FILE_SIZE),
)
@_option("--delay", "Latency to add to each request.", type=values.DURATION, default="0s")
@log_options
def serve(credential: CredentialFlags, protocol: str, log: logs.LogOptions, **flags: Any) -> None:
    """Offer a local store to other programs, as the instance `local`.

    Clients must present the credential that is given here, which is read only once, even from a
    file or a command. An API key needs HTTPS.
    """
    import trio

    from agent_memory_fuse.app.runtime.connection import open_keyring
    from agent_memory_fuse.local.standalone import Settings, serve_until_signal

    if (source := credential.chosen()) is None:
        raise ConfigError(
            "give the credential that clients must present, such as --credential aksk:ID:SECRET, "
            "with an ID and a secret of your choice"
        )
    logs.configure(log)
    key = trio.run(open_keyring, source).current
    settings = Settings(key=key, dialect=Dialect(protocol), **flags)
    trio.run(serve_until_signal, settings, logs.announcements)
