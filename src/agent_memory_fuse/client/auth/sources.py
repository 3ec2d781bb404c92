"""Places from which a credential can be fetched again: a file, or a provider command."""

import contextlib
import logging
import os
import shlex
import signal
import stat
import subprocess
from pathlib import Path
from typing import Protocol

import trio

from agent_memory_fuse.model.credentials import MAX_CREDENTIAL_BYTES, CredentialUnavailable
from agent_memory_fuse.model.errors import ConfigError

log = logging.getLogger(__name__)

FETCH_TIMEOUT = 20.0
_CANNOT_RUN = (126, 127)  # the statuses of a shell, or of env, that was given no usable program


class CredentialSource(Protocol):
    @property
    def watched(self) -> bool:
        """Whether fetching is so cheap that it can be done all the time, to notice a change."""

    async def fetch(self) -> bytes:
        """The credential's text. Raises ConfigError, at the latest after a time-out."""


class CredentialFile:
    """A file that is opened by name each time, so that a swapped symlink is followed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._name = f"the credential file {str(path)!r}"
        self._mode: int | None = None

    @property
    def watched(self) -> bool:
        return self._mode is None or stat.S_ISREG(self._mode)

    async def fetch(self) -> bytes:
        if not self.watched:
            raise ConfigError(f"{self._name} is a pipe or device, which can be read only once")
        try:
            with trio.fail_after(FETCH_TIMEOUT):
                data, mode = await trio.to_thread.run_sync(self._read, abandon_on_cancel=True)
        except trio.TooSlowError:
            message = f"{self._name} gave nothing in {FETCH_TIMEOUT:g} s"
            raise CredentialUnavailable(message) from None
        except OSError as error:
            raise ConfigError(f"cannot read {self._name}: {error.strerror}") from None
        if mode != self._mode and stat.S_ISREG(mode) and mode & (stat.S_IRGRP | stat.S_IROTH):
            log.warning("%s is readable by others; restrict it with chmod 600", self._name)
        self._mode = mode
        return data

    def _read(self) -> tuple[bytes, int]:
        with self._path.open("rb") as file:
            return file.read(MAX_CREDENTIAL_BYTES + 1), os.fstat(file.fileno()).st_mode


class CredentialCommand:
    """A program that prints a credential.

    Its arguments and its stderr may hold secrets, so neither is ever shown.
    """

    watched = False

    def __init__(self, command: str, *, timeout: float = FETCH_TIMEOUT) -> None:
        try:
            self._arguments = shlex.split(command)
        except ValueError as error:
            raise ConfigError(f"cannot split the credential command: {error}") from None
        if not self._arguments:
            raise ConfigError("the credential command is empty")
        if "=" in self._arguments[0].partition("/")[0]:
            raise ConfigError("the credential command runs without a shell; use env NAME=VALUE ...")
        self._name = f"the credential command {self._arguments[0]!r}"
        self._timeout = timeout

    async def fetch(self) -> bytes:
        try:
            process = await trio.lowlevel.open_process(
                self._arguments,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise ConfigError(f"cannot run {self._name}: {error.strerror}") from None
        try:
            with trio.move_on_after(self._timeout):
                return await self._output(process)
            raise CredentialUnavailable(f"{self._name} timed out after {self._timeout:g} s")
        finally:
            if process.returncode is None:
                await _kill_with_children(process)

    async def _output(self, process: trio.Process) -> bytes:
        assert process.stdout is not None
        output = b""
        async with process.stdout:
            async for chunk in process.stdout:
                output += chunk
                if len(output) > MAX_CREDENTIAL_BYTES:
                    return output  # The parser refuses it and names the limit.
        if status := await process.wait():
            failure = ConfigError if status in _CANNOT_RUN else CredentialUnavailable
            raise failure(f"{self._name} failed with status {status}; run it to see why")
        if not output.strip():  # as from `curl | jq` while the network is down
            raise CredentialUnavailable(f"{self._name} printed nothing; run it to see why")
        return output


async def _kill_with_children(process: trio.Process) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with trio.move_on_after(1, shield=True):
        await process.wait()
