"""The one classification of failures, behind errnos, log events and exit codes."""

import errno
import os
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Self

import msgspec

READ_ONLY = "the scope is read-only here, by --read-only, --at, their profile key or the variable"


class FailureClass(StrEnum):
    """What a supervisor should do about a failure."""

    RETRYABLE = "retryable"
    AUTH = "auth"
    CONFIG = "config"
    REJECTED = "rejected"
    UNKNOWN = "unknown"

    @property
    def exit_code(self) -> int:
        return {"unknown": 1, "retryable": 2, "auth": 3, "config": 4, "rejected": 4}[self]


class Reason(StrEnum):
    """Why an operation failed. The values appear in log events, so they never change."""

    THROTTLED = "throttled", errno.EAGAIN, FailureClass.RETRYABLE
    SERVER_ERROR = "server_error", errno.EAGAIN, FailureClass.RETRYABLE
    TIMEOUT = "timeout", errno.EAGAIN, FailureClass.RETRYABLE
    NETWORK = "network", errno.EAGAIN, FailureClass.RETRYABLE
    LOCK_CONFLICT = "lock_conflict", errno.EAGAIN, FailureClass.RETRYABLE
    AUTH_REJECTED = "auth_rejected", errno.EACCES, FailureClass.AUTH
    STORE_NOT_FOUND = "store_not_found", errno.ENOENT, FailureClass.CONFIG
    VALIDATION_FAILED = "validation_failed", errno.EINVAL, FailureClass.CONFIG
    TLS_MISMATCH = "tls_mismatch", errno.EIO, FailureClass.CONFIG
    READ_ONLY_STORE = "read_only_store", errno.EROFS, FailureClass.CONFIG
    CONTENT_TOO_LARGE = "content_too_large", errno.EFBIG, FailureClass.REJECTED
    INVALID_ENCODING = "invalid_encoding", errno.EILSEQ, FailureClass.REJECTED
    QUOTA_EXCEEDED = "quota_exceeded", errno.ENOSPC, FailureClass.REJECTED
    ALREADY_EXISTS = "already_exists", errno.EEXIST, FailureClass.REJECTED
    STALE_VERSION = "stale_version", errno.ESTALE, FailureClass.REJECTED
    FORBIDDEN = "forbidden", errno.EPERM, FailureClass.REJECTED
    UNKNOWN = "unknown", errno.EIO, FailureClass.UNKNOWN

    errno: int
    failure_class: FailureClass

    def __new__(cls, value: str, number: int, failure_class: FailureClass) -> Self:
        reason = str.__new__(cls, value)
        reason._value_ = value
        reason.errno = number
        reason.failure_class = failure_class
        return reason


@dataclass(eq=False, repr=False)
class StoreError(Exception):
    """The service refused or failed a request, or is certain to refuse it.

    The message is safe to log: it holds no secret and no file content.
    `outcome_open` means that a write may have been carried out all the same.
    """

    reason: Reason
    message: str
    _: KW_ONLY
    http_status: int | None = None
    service_code: str | None = None
    request_id: str | None = None
    outcome_open: bool = False

    def __post_init__(self) -> None:
        super().__init__(self.message)
        self.errno = self.reason.errno

    @property
    def retryable(self) -> bool:
        return self.reason.failure_class is FailureClass.RETRYABLE

    @property
    def is_conflict(self) -> bool:
        """Whether another writer got there first."""
        return self.reason in (Reason.STALE_VERSION, Reason.ALREADY_EXISTS)

    @property
    def is_about_the_request(self) -> bool:
        """Whether it was judged and found wrong, which says nothing of any other."""
        rejected = self.reason.failure_class is FailureClass.REJECTED
        return rejected or self.reason is Reason.VALIDATION_FAILED

    def event_fields(self) -> dict[str, str | int]:
        """The fields that the `mount_error` and `mutation_error` log events share."""
        fields = {
            "class": self.reason.failure_class.value,
            "reason": self.reason.value,
            "http_status": self.http_status,
            "service_code": self.service_code,
            "request_id": self.request_id,
        }
        return {name: value for name, value in fields.items() if value is not None}


class ConfigError(Exception):
    """Input or surroundings that the user must fix. The message says how."""


class PosixError(Exception):
    """An ordinary answer, such as ENOENT, and no failure to log."""

    def __init__(self, errno: int) -> None:
        super().__init__(os.strerror(errno))
        self.errno = errno


class Refusal(StoreError):
    """A change that one of our own rules forbids. No request was made, and nothing has failed."""

    def __init__(self, number: int, message: str) -> None:
        reasons = {errno.EEXIST: Reason.ALREADY_EXISTS, errno.EPERM: Reason.FORBIDDEN}
        super().__init__(reasons.get(number, Reason.VALIDATION_FAILED), message)
        self.errno = number


class FinalConflict(StoreError):
    """A conflict with another writer that trying again on the newest version must not get past."""


class ChangedMeanwhile(FinalConflict):
    def __init__(self) -> None:
        message = "someone else changed the file after it was last read here; read it again"
        super().__init__(Reason.STALE_VERSION, message)


class MergeConflict(FinalConflict):
    def __init__(self, why: str) -> None:
        message = f"someone else changed the file meanwhile, and {why}; read it again"
        super().__init__(Reason.STALE_VERSION, message)
        self.why = why


class NameTaken(FinalConflict):
    """The destination of a move."""


class LastError(msgspec.Struct, frozen=True):
    time: str  # RFC 3339
    operation: str
    reason: str
    message: str


def first_error(error: BaseException) -> BaseException:
    """What went wrong inside any number of nurseries."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
