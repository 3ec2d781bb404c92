"""How a failure reaches the user: a message and an exit code, never a traceback."""

import os
import traceback

from agent_memory_fuse.model.errors import ConfigError, FailureClass, StoreError


def first_error(error: BaseException) -> BaseException:
    """What went wrong inside any number of nurseries."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def classify(error: BaseException) -> FailureClass:
    if isinstance(error, StoreError):
        return error.reason.failure_class
    return FailureClass.CONFIG if isinstance(error, ConfigError) else FailureClass.UNKNOWN


def describe(error: BaseException) -> str:
    if isinstance(error, StoreError | ConfigError | OSError):
        return str(error)
    # The text of an exception that nobody expected might quote a secret.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return f"internal error: {type(error).__name__} at {place}"
