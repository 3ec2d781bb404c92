"""From the connection flags to a client, of the cloud or of the service within this process."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import trio

from agent_memory_fuse.app.runtime.blocking import read_credential_from_stdin
from agent_memory_fuse.app.runtime.options import (
    ConnectionOptions,
    CredentialOptions,
    RemoteService,
)
from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.auth.sources import CredentialCommand, CredentialFile
from agent_memory_fuse.client.connect import Connection, connect
from agent_memory_fuse.memory.clock import deadline
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.credentials import parse_credential
from agent_memory_fuse.model.errors import ConfigError, StoreError
from agent_memory_fuse.model.store import LONGEST_READ

log = logging.getLogger(__name__)


async def open_keyring(options: CredentialOptions) -> Keyring:
    """Raises ConfigError."""
    if options.file is not None:
        return await Keyring.from_source(CredentialFile(options.file))
    if options.command is not None:
        return await Keyring.from_source(CredentialCommand(options.command))
    text = options.value or b""
    if options.stdin:
        text = await trio.to_thread.run_sync(
            read_credential_from_stdin, options.stdin_timeout, abandon_on_cancel=True
        )
    return Keyring(parse_credential(text))


@asynccontextmanager
async def connect_with(
    options: ConnectionOptions, keyring: Keyring, mount: Settings | None = None
) -> AsyncIterator[Connection]:
    """For a `mount`, the local service creates the store and adopts the mount's limits."""
    service = options.service
    connect_to = partial(
        connect,
        store=options.store,
        scope=options.scope,
        session=options.session,
        keyring=keyring,
        dialect=options.dialect,
    )
    async with AsyncExitStack() as stack:
        if isinstance(service, RemoteService):
            connecting = connect_to(
                endpoint=service.endpoint,
                instance=service.instance,
                region=service.region,
                allow_insecure_http=service.allow_insecure_http,
            )
        else:
            # Here, so that a cloud mount starts without them.
            from agent_memory_fuse.local.auth import INSTANCE
            from agent_memory_fuse.local.call import Limits
            from agent_memory_fuse.local.embedded import open_embedded

            embedded = open_embedded(
                service.database,
                create_store=options.store if mount else None,
                dialect=options.dialect,
                limits=Limits(mount.max_files, mount.max_file_size) if mount else None,
            )
            connecting = connect_to(
                endpoint="https://local.invalid",
                instance=INSTANCE,
                transport=await stack.enter_async_context(embedded),
            )
        connection = await stack.enter_async_context(connecting)
        await refuse_second_spelling(connection, options)
        yield connection


async def refuse_second_spelling(connection: Connection, options: ConnectionOptions) -> None:
    """The service compares bytes, so a scope that only looks the same is another memory."""
    if not options.store or options.scope == options.scope.composed():
        return
    cause = (
        f"the scope {str(options.scope)!a} spells a letter in an unusual way, such as with a "
        f"separate accent, so it is not the same memory as {str(options.scope.composed())!a}"
    )
    is_stored = True  # unless the service says otherwise: a synced folder must open offline
    with suppress(StoreError), deadline(LONGEST_READ):
        page = await connection.store.list_page(paths.ROOT, limit=1)
        is_stored = bool(page.items or page.folders or page.next_token)
        # With all of its files deleted, it still has a history.
        is_stored = is_stored or options.scope in await connection.stores.scopes(options.store)
    if not is_stored:
        raise ConfigError(f"{cause}; write it as {options.scope.composed()}")
    log.warning("%s", cause)
