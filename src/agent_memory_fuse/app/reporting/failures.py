"""How a failure reaches the user: a message and an exit code, never a traceback."""

import os
import traceback

from agent_memory_fuse.model.credentials import CredentialUnavailable
from agent_memory_fuse.model.errors import ConfigError, FailureClass, Reason, StoreError
from agent_memory_fuse.model.log_events import FailureEvent

_ADVICE = {
    Reason.NETWORK: "check --endpoint, the network and the proxy variables, then try again",
    Reason.TIMEOUT: "check --endpoint, the network and the proxy variables, then try again",
    Reason.STORE_NOT_FOUND: "check --store and --instance; `store create` makes a new store",
    Reason.TLS_MISMATCH: "check --endpoint; for a private authority, set SSL_CERT_FILE",
}
_ADVICE_BY_CLASS = {
    FailureClass.RETRYABLE: "the service is busy or failing; try again later",
    FailureClass.AUTH: "check the credential, its expiry and permissions, --region and the clock",
    FailureClass.CONFIG: "check --scope and --protocol, and that the store has file output",
    FailureClass.REJECTED: "check that --store names a store with file output",
    FailureClass.UNKNOWN: "check that --endpoint names the service, and not something in its way",
}


def classify(error: BaseException) -> FailureClass:
    if isinstance(error, StoreError):
        return error.reason.failure_class
    if isinstance(error, CredentialUnavailable):
        return FailureClass.RETRYABLE
    return FailureClass.CONFIG if isinstance(error, ConfigError) else FailureClass.UNKNOWN


def describe(error: BaseException) -> str:
    if isinstance(error, StoreError | ConfigError | OSError):
        return str(error)
    # The text of an exception that nobody expected might quote a secret.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return f"internal error: {type(error).__name__} at {place}"


def advice(error: StoreError) -> str:
    """What to do when the service can't be used at all."""
    return _ADVICE.get(error.reason) or _ADVICE_BY_CLASS[error.reason.failure_class]


def mount_error(error: StoreError) -> FailureEvent:
    """The event for a first listing that failed."""
    details = {"exit_code": classify(error).exit_code, "advice": advice(error)}
    return FailureEvent("mount_error", "list", error, details)
