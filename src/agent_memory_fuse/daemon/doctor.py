"""Tries what a mount needs, and writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import trio

from agent_memory_fuse.app.reporting.failures import advice, classify
from agent_memory_fuse.app.runtime.connection import connect_with, open_keyring
from agent_memory_fuse.app.runtime.options import (
    ConnectionOptions,
    LocalService,
    MountOptions,
    RemoteService,
)
from agent_memory_fuse.client.auth.credentials import Credential
from agent_memory_fuse.client.auth.signing import MAX_SKEW
from agent_memory_fuse.client.connect import Connection
from agent_memory_fuse.daemon import handed_over, host, mountpoint
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError, FailureClass, Reason, StoreError

_REQUEST_TIMEOUT = 35  # The service may take 30 s.

# One request passes these in turn, so its failure vouches for the ones before.
_STAGES = ("endpoint", "TLS", "clock", "credential", "store")
_STAGE_OF = {
    Reason.NETWORK: "endpoint",
    Reason.TIMEOUT: "endpoint",
    Reason.SERVER_ERROR: "endpoint",
    Reason.THROTTLED: "endpoint",
    Reason.UNKNOWN: "endpoint",
    Reason.TLS_MISMATCH: "TLS",
    Reason.AUTH_REJECTED: "credential",
}


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    detail: str
    failure: FailureClass | None = None
    tried: bool = True


async def examine(options: MountOptions, path: str | None) -> list[Finding]:
    findings = [_try("pyfuse3", host.check_binding)]
    we_mount = path is None or handed_over.descriptor_of(path) is None
    if we_mount:
        findings += [
            _try("/dev/fuse", host.check_device),
            _try("privileges", lambda: host.check_privilege(allow_other=options.allow_other)),
            _try("fusermount", mountpoint.find_fusermount),
        ]
    findings.append(_try("state folder", lambda: host.check_folder(options.state_dir)))
    service = options.connection.service
    if path is not None:
        creates = isinstance(service, LocalService)
        findings.append(_try("mountpoint", lambda: mountpoint.check(path, options, create=creates)))
        if we_mount:
            findings.append(_try("AppArmor", lambda: host.check_apparmor(path)))
    if isinstance(service, LocalService):
        return [*findings, _try("database", lambda: host.check_database(service.database))]
    reached = {finding.check: finding for finding in await _ask(options.connection, service)}
    return findings + [
        reached.get(stage, Finding(stage, "not reached", tried=False)) for stage in _STAGES
    ]


def _try(check: str, function: Callable[[], str]) -> Finding:
    try:
        return Finding(check, function())
    except ConfigError as error:
        return _failed(check, error)


def _failed(check: str, error: ConfigError | StoreError) -> Finding:
    detail = f"{error}; {advice(error)}" if isinstance(error, StoreError) else str(error)
    return Finding(check, detail, classify(error))


async def _ask(options: ConnectionOptions, service: RemoteService) -> list[Finding]:
    try:
        keyring = await open_keyring(service.credential)
    except ConfigError as error:
        return [_failed("credential", error)]
    try:
        async with connect_with(options, keyring) as connection:
            refusal = await _list_one_file(connection)
    except ConfigError as error:
        return [_failed("endpoint", error)]

    secure = service.endpoint.lower().startswith("https:")
    clock = _clock(connection.clock_skew)
    findings = [
        Finding("endpoint", service.endpoint),
        Finding("TLS", "the certificate verifies" if secure else "plain HTTP", tried=secure),
        clock,
        Finding("credential", _accepted(keyring.current)),
        Finding("store", f"{options.store} lists the scope {options.scope}"),
    ]
    if clock.failure:  # explains whatever the request ran into
        return findings[: findings.index(clock) + 1]
    if refusal:
        stage = _STAGE_OF.get(refusal.reason, "store")
        return [*findings[: _STAGES.index(stage)], _failed(stage, refusal)]
    return findings


async def _list_one_file(connection: Connection) -> StoreError | None:
    try:
        with trio.move_on_after(_REQUEST_TIMEOUT):
            await connection.store.list_page(paths.ROOT, limit=1)
            return None
    except StoreError as error:
        return error
    return StoreError(Reason.TIMEOUT, f"no answer within {_REQUEST_TIMEOUT}s")


def _clock(skew: float | None) -> Finding:
    if skew is None:
        return Finding("clock", "the reply had no date", tried=False)
    detail = f"{abs(skew):.0f}s {'behind' if skew > 0 else 'ahead of'} the service's"
    if abs(skew) > MAX_SKEW:
        return Finding("clock", f"{detail}; set it, for example by NTP", FailureClass.CONFIG)
    return Finding("clock", detail)


def _accepted(credential: Credential) -> str:
    expiry = f", expires {credential.expires_at.isoformat()}" if credential.expires_at else ""
    return f"accepted: {credential.kind}{expiry}"
