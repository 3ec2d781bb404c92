"""Tries what a mount needs, and writes nothing."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal

import trio
from msgspec.structs import replace

from agent_memory_fuse.app.reporting.failures import advice, classify
from agent_memory_fuse.app.runtime.connection import connect_with, open_keyring
from agent_memory_fuse.app.runtime.options import (
    ConnectionOptions,
    LocalService,
    MountOptions,
    RemoteService,
)
from agent_memory_fuse.client.auth.signing import MAX_SKEW
from agent_memory_fuse.client.connect import Connection
from agent_memory_fuse.daemon import handed_over, host, mountpoint
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.credentials import Credential
from agent_memory_fuse.model.errors import ConfigError, FailureClass, Reason, StoreError
from agent_memory_fuse.model.items import Operation, Version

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
_NEEDED_FOR = {
    "GetItem": "reading a file",
    "ListItemVersions": "history, watch, and whatever needs GetItemVersion",
    "GetItemVersion": "show, diff, blame, restore, undo, redact, --at and .amf/history",
    "ListMemoryStoreScopes": "scope list",
    "GetMemoryStore": "store show",
    "ListMemoryStores": "store list",
    "GetMemoryTask": "task and remember --wait",
}


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    detail: str
    verdict: Literal["ok", "skip", "warn", "FAIL"] = "ok"  # with "warn", a mount works all the same
    exit_code: int = 0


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
        creates = options.connection.is_local
        findings.append(_try("mountpoint", lambda: mountpoint.check(path, options, create=creates)))
        if we_mount:
            findings.append(_try("AppArmor", lambda: host.check_apparmor(path)))
    if isinstance(service, LocalService):
        return [*findings, _try("database", lambda: host.check_database(service.database))]
    stages = {stage: Finding(stage, "not reached", "skip") for stage in _STAGES}
    stages |= {finding.check: finding for finding in await _ask(options.connection, service)}
    return [*findings, *stages.values()]


def _try(check: str, function: Callable[[], str]) -> Finding:
    try:
        return Finding(check, function())
    except ConfigError as error:
        return _failed(check, error)


def _failed(check: str, error: ConfigError | StoreError) -> Finding:
    detail = f"{error}; {advice(error)}" if isinstance(error, StoreError) else str(error)
    return Finding(check, detail, "FAIL", classify(error).exit_code)


async def _ask(options: ConnectionOptions, service: RemoteService) -> list[Finding]:
    try:
        keyring = await open_keyring(service.credential)
    except ConfigError as error:
        return [_failed("credential", error)]
    try:
        async with connect_with(options, keyring) as connection:
            refusal = await _refusal_of(partial(connection.store.list_page, paths.ROOT, limit=1))
            actions = [] if refusal else await _try_read_actions(connection, options.store)
    except ConfigError as error:
        return [_failed("endpoint", error)]

    secure = service.endpoint.lower().startswith("https:")
    plain = Finding("TLS", "plain HTTP", "skip")
    clock = _clock(connection.channel.clock_skew)
    findings = [
        Finding("endpoint", service.endpoint),
        Finding("TLS", "the certificate verifies") if secure else plain,
        clock,
        Finding("credential", _accepted(keyring.current)),
        Finding("store", f"{options.store} lists the scope {options.scope}"),
    ]
    if clock.exit_code:  # explains whatever the request ran into
        return findings[: findings.index(clock) + 1]
    if refusal:
        stage = _STAGE_OF.get(refusal.reason, "store")
        return [*findings[: _STAGES.index(stage)], _failed(stage, refusal)]
    return findings + actions


async def _try_read_actions(connection: Connection, name: str) -> list[Finding]:
    """Permissions are granted action by action. Being told "no such thing" shows one."""
    store, stores, absent = connection.store, connection.stores, "doctor"

    async def get_version() -> None:
        """An empty scope doesn't show its dialect, and only `legacy` names a version by number."""
        version = Version(absent, absent, Operation.CREATED, datetime.now(UTC), None, None, None, 0)
        try:
            await store.version_content(version)
        except StoreError as error:
            if error.reason is not Reason.VALIDATION_FAILED:
                raise
            await store.version_content(replace(version, seq=1))

    calls: dict[str, Callable[[], Awaitable[object]]] = {
        "GetItem": partial(store.get, f"/{absent}.md", with_content=False),
        "ListItemVersions": partial(store.list_versions, item_id=absent),
        "GetItemVersion": get_version,
        "ListMemoryStoreScopes": partial(stores.scopes, name),
        "GetMemoryStore": partial(stores.get, name),
        "ListMemoryStores": stores.list_all,
        "GetMemoryTask": partial(connection.conversations.task, absent),
    }
    return [_permission(action, await _refusal_of(call)) for action, call in calls.items()]


def _permission(action: str, refusal: StoreError | None) -> Finding:
    if refusal is None:
        return Finding(action, "allowed")
    if refusal.reason is not Reason.AUTH_REJECTED:  # A request may be checked before its sender.
        return Finding(action, f"can't tell: {refusal}", "skip")
    detail = f"denied, so {_NEEDED_FOR[action]} won't work"
    if action == "GetItem":
        return Finding(action, detail, "FAIL", FailureClass.AUTH.exit_code)
    return Finding(action, detail, "warn")


async def _refusal_of(call: Callable[[], Awaitable[object]]) -> StoreError | None:
    try:
        with trio.move_on_after(_REQUEST_TIMEOUT):
            await call()
            return None
    except StoreError as error:
        return error
    return StoreError(Reason.TIMEOUT, f"no answer within {_REQUEST_TIMEOUT}s")


def _clock(skew: float | None) -> Finding:
    if skew is None:
        return Finding("clock", "the reply had no date", "skip")
    detail = f"{abs(skew):.0f}s {'behind' if skew > 0 else 'ahead of'} the service's"
    if abs(skew) > MAX_SKEW:
        return _failed("clock", ConfigError(f"{detail}; set it, for example by NTP"))
    return Finding("clock", detail)


def _accepted(credential: Credential) -> str:
    expiry = f", expires {credential.expires_at.isoformat()}" if credential.expires_at else ""
    return f"accepted: {credential.kind}{expiry}"
