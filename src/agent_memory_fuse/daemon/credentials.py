"""From the credential flags to the client's keyring."""

import trio

from agent_memory_fuse.client.credentials import parse_credential
from agent_memory_fuse.client.keyring import Keyring
from agent_memory_fuse.client.sources import CredentialCommand, CredentialFile
from agent_memory_fuse.daemon.blocking import read_credential_from_stdin
from agent_memory_fuse.daemon.options import CredentialOptions


async def open_keyring(options: CredentialOptions) -> Keyring:
    """Raises ConfigError."""
    if options.file is not None:
        return await Keyring.from_source(CredentialFile(options.file.expanduser()))
    if options.command is not None:
        return await Keyring.from_source(CredentialCommand(options.command))
    text = options.value or b""
    if options.stdin:
        text = await trio.to_thread.run_sync(
            read_credential_from_stdin, options.stdin_timeout, abandon_on_cancel=True
        )
    return Keyring(parse_credential(text))
