"""The log as collectors of the vendor's tool expect it, with no file's name in any line.

Nothing here looks for names. A line is built only from what can't be one: a log call's template,
which a test holds to be a literal, numbers, enums and the kind of an error.

Lines start with the local time, as `2026/01/02 03:04:05`, and have no level. A failure is a
headline, then its JSON event, whose `operation` is `mount`, `list`, `stat`, `read`, `create`,
`update`, `rename` or `delete`. `failure_lines` has the other fields that differ from ours. A
refused credential gets `auth_line` once, at any level, even if a renewal cures it.
"""

import logging
import os
from enum import Enum

from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.log_events import FailureEvent

# These never learn of a file.
ANNOUNCEMENTS_LOGGER = "agent_memory_fuse.announcements"
KEYRING_LOGGER = "agent_memory_fuse.client.auth.keyring"

_HEADLINES = {
    "mount_error": "initial directory load failed",
    "mutation_error": "file memory mutation error",
}
_PATH_SALT = b"agent-memory-fuse/mutation-path/v1\0"
_HIDDEN = "***"
_NO_REPLY = (Reason.NETWORK, Reason.TIMEOUT, Reason.TLS_MISMATCH)


def nameless_message(record: logging.LogRecord) -> str:
    if record.name in (ANNOUNCEMENTS_LOGGER, KEYRING_LOGGER):
        return record.getMessage()
    if not record.name.startswith("agent_memory_fuse."):
        return f"{_HIDDEN} (from {record.module}:{record.lineno})"
    template = str(record.msg)
    try:
        return template % tuple(map(_nameless, record.args)) if record.args else template
    except (TypeError, ValueError):
        return template


def auth_line(error: StoreError) -> str:
    code, request = error.service_code or "", error.request_id or ""
    cause = f"{error.http_status} {code}, requestId={request}"
    return f"file memory auth failed ({cause}): the service refused the credential"


def failure_lines(event: FailureEvent) -> str:
    error = event.error
    changes: dict[str, object] = {"operation": event.action}
    if event.path is not None:
        changes["path_sha256"] = sha256(_PATH_SALT + os.fsencode(event.path.removeprefix("/")))
        changes["message"] = _nameless(error)
        changes["category"] = _category(error)
        if error.http_status in (503, 504):
            changes["reason"] = Reason.THROTTLED
        if error.http_status is None and error.reason in _NO_REPLY:
            changes["sdk_kind"] = "transport_other"
    return f"{_HEADLINES[event.name]}\n{event.name} json: {event.json(**changes)}"


def _nameless(value: object) -> object:
    if value is None or isinstance(value, int | float | Enum):
        return value
    if isinstance(value, StoreError):
        return value.reason.value + (f", HTTP {value.http_status}" if value.http_status else "")
    if isinstance(value, OSError) and isinstance(value.errno, int):
        return os.strerror(value.errno)
    return type(value).__name__ if isinstance(value, BaseException) else _HIDDEN


def _category(error: StoreError) -> str:
    if error.http_status is not None:
        return "service"
    return "context" if error.reason is Reason.TIMEOUT else "client"
