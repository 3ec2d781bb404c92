"""Every failure as an OSError, with the mount's errno and a message that says what to do."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from agent_memory_fuse.app.reporting.failures import advice, classify
from agent_memory_fuse.model.errors import (
    ConfigError,
    FailureClass,
    MergeConflict,
    PosixError,
    Reason,
    StoreError,
)

MESSAGES = {
    errno.ENOENT: "there is no such file or folder; list or search to see what there is",
    errno.EISDIR: "this is a folder; name a file in it",
    errno.ENOTDIR: "a file is where this path needs a folder; choose another path",
    errno.ESTALE: "someone else changed the file after you read it; read it again, then redo this",
}
_ADVICE = {
    Reason.CONTENT_TOO_LARGE: "shorten it, or split it into several files",
    Reason.QUOTA_EXCEEDED: "delete a file, or join some",
}


@contextmanager
def as_os_errors(path: str | None = None) -> Iterator[None]:
    try:
        yield
    except PosixError as error:
        raise OSError(error.errno, MESSAGES.get(error.errno, str(error)), path) from None
    except StoreError as error:
        raise OSError(error.errno, explain(error), path) from None
    except ConfigError as error:
        may_pass = classify(error) is FailureClass.RETRYABLE
        raise OSError(errno.EAGAIN if may_pass else errno.EINVAL, str(error)) from None
    except UnicodeError:
        raise OSError(errno.EILSEQ, "only valid UTF-8 text can be read or stored", path) from None


def explain(error: StoreError) -> str:
    if error.outcome_open:
        return f"{error.message}; see what the file holds before you try again"
    if error.errno == errno.ESTALE and not isinstance(error, MergeConflict):
        return MESSAGES[errno.ESTALE]
    if error.reason in _ADVICE:
        return f"{error.message}; {_ADVICE[error.reason]}"
    if error.is_about_the_request or error.reason is Reason.READ_ONLY_STORE:
        return error.message
    return f"{error.message}; {advice(error)}"
