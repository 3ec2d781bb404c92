"""From the connection flags to a client, of the cloud or of the service within this process."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from agent_memory_fuse.client.connect import Connection, connect
from agent_memory_fuse.client.credentials import Credential, CredentialKind
from agent_memory_fuse.client.keyring import Keyring
from agent_memory_fuse.core.settings import Settings
from agent_memory_fuse.daemon.credentials import open_keyring
from agent_memory_fuse.daemon.options import ConnectionOptions, RemoteService


async def keyring_for(options: ConnectionOptions) -> Keyring:
    if isinstance(options.service, RemoteService):
        return await open_keyring(options.service.credential)
    return Keyring(Credential(CredentialKind.API_KEY, "the-local-service-takes-any-key"))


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
        yield await stack.enter_async_context(connecting)
