"""A deadline for calls that take none, without trio."""

import os
import queue
import threading
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from agent_memory_fuse.model.credentials import MAX_CREDENTIAL_BYTES
from agent_memory_fuse.model.errors import ConfigError

T = TypeVar("T")


def within(seconds: float, function: Callable[[], T]) -> T:
    """Call `function`, but leave it behind and raise TimeoutError if it takes too long."""
    outcome: queue.SimpleQueue[T | OSError] = queue.SimpleQueue()

    def work() -> None:
        try:
            outcome.put(function())
        except OSError as error:
            outcome.put(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        result = outcome.get(timeout=min(seconds, threading.TIMEOUT_MAX))
    except queue.Empty:
        raise TimeoutError from None
    if isinstance(result, OSError):
        raise result
    return result


def read_credential_from_stdin(timeout: float) -> bytes:
    try:
        return within(timeout, _all_of_stdin)
    except TimeoutError:
        raise ConfigError(
            f"stdin didn't end within {timeout:g}s; send the credential, then close it"
        ) from None
    except OSError as error:
        raise ConfigError(f"can't read the credential from stdin: {error.strerror}") from None


@cache  # It can be read only once, and several profiles may need it.
def _all_of_stdin() -> bytes:
    """Up to the end of input, or just past the limit on a credential."""
    data = b""
    while len(data) <= MAX_CREDENTIAL_BYTES and (chunk := os.read(0, MAX_CREDENTIAL_BYTES)):
        data += chunk
    return data
