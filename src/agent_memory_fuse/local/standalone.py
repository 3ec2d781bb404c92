"""The service as a process of its own, for `serve`."""

import logging
import signal
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from agent_memory_fuse.local.actions.transcripts import MIN_FILE_SIZE
from agent_memory_fuse.local.auth import INSTANCE, Guard
from agent_memory_fuse.local.call import Limits
from agent_memory_fuse.local.gateway import Gateway
from agent_memory_fuse.local.server import load_certificate, serve_http
from agent_memory_fuse.local.service import Service
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.model.credentials import Credential, CredentialKind
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    database: Path
    host: str
    port: int
    dialect: Dialect
    tls_cert: Path | None
    tls_key: Path | None
    key: Credential
    region: str | None
    max_files: int
    max_file_size: int
    delay: float

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise ConfigError("--tls-key needs --tls-cert")
        if self.key.kind is CredentialKind.API_KEY and not self.tls_cert:
            raise ConfigError("an API key needs HTTPS; give --tls-cert, or use aksk:ID:SECRET")
        if self.max_file_size < MIN_FILE_SIZE:
            raise ConfigError(f"--max-file-size must be at least {MIN_FILE_SIZE} bytes")


async def serve_until_signal(settings: Settings, log: logging.Logger) -> None:
    """Returns on SIGTERM or SIGINT, once the writes in progress are on disk."""
    tls = load_certificate(settings.tls_cert, settings.tls_key) if settings.tls_cert else None
    guard = Guard([settings.key], settings.region and settings.region.lower())
    limits = Limits(settings.max_files, settings.max_file_size)
    listen = partial(serve_http, tls=tls, max_request_size=limits.max_request_size)
    with (
        trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals,
        closing(Database(settings.database)) as database,
    ):
        gateway = Gateway(Service(database, settings.dialect, limits), guard, delay=settings.delay)
        async with trio.open_nursery() as nursery:
            url = await nursery.start(listen, gateway.handle, settings.host, settings.port)
            details = f"instance={INSTANCE} protocol={settings.dialect}"
            log.info("serving %s", f"{url} {details} database={settings.database}")
            await anext(signals)
            nursery.cancel_scope.cancel()
