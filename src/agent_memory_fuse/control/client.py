"""The calling end of the control socket. Plain sockets, so that short commands start quickly."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import msgspec

from agent_memory_fuse.control import protocol
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError

ReplyT = TypeVar("ReplyT")


class Unreachable(StoreError):
    """The mount's process isn't listening here. Nothing was sent."""

    def __init__(self, mount: MountEntry, cause: str) -> None:
        super().__init__(Reason.NETWORK, f"can't reach the mount at {mount.mountpoint}: {cause}")


def call(
    mount: MountEntry,
    request: protocol.Request[ReplyT],
    on_progress: Callable[[protocol.Progress], None] = lambda progress: None,
) -> ReplyT:
    """Have the mount's process carry out `request`. Raises what its handler raised.

    A call may take any time, but fails if the process falls silent.
    """
    encoded = _encode(request)
    require_control_of(mount)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(protocol.SILENCE_LIMIT)
        _connect(connection, mount)
        try:
            with suppress(ConnectionError):  # it may have refused us already, with a reason
                connection.sendall(encoded)
            reply = _await_reply(connection, on_progress)
            return cast(ReplyT, msgspec.json.decode(reply, type=request.reply_type()))
        except TimeoutError:
            reason, problem = Reason.TIMEOUT, f"was silent for {protocol.SILENCE_LIMIT}s"
        except msgspec.ValidationError:
            reason, problem = Reason.UNKNOWN, "runs another version; mount again"
        except (ConnectionError, EOFError, msgspec.DecodeError):
            reason, problem = Reason.NETWORK, "ended before it answered"
    raise StoreError(reason, f"the process behind {mount.mountpoint} {problem}", outcome_open=True)


def require_control_of(mount: MountEntry) -> None:
    """Spare a stranger's mount our request, which may hold a secret. It would refuse anyway."""
    if os.geteuid() not in (0, mount.owner):
        raise StoreError(
            Reason.AUTH_REJECTED,
            f"only its owner (uid {mount.owner}) and root can control the mount at "
            f"{mount.mountpoint}",
        )


def _encode(request: protocol.Request[ReplyT]) -> bytes:
    try:
        encoded = protocol.line(request)
    except UnicodeEncodeError:
        raise ConfigError("an argument is not UTF-8") from None
    if len(encoded) > protocol.MAX_REQUEST_BYTES:
        raise ConfigError(f"a mount takes requests of up to {protocol.MAX_REQUEST_BYTES >> 20} MiB")
    return encoded


def _connect(connection: socket.socket, mount: MountEntry) -> None:
    if not mount.source.startswith(protocol.SOURCE_PREFIX):
        raise Unreachable(mount, "it has no control socket")
    try:
        connection.connect(protocol.address(mount.source))
    except OSError:
        raise Unreachable(
            mount, "its process has ended (mount again), or runs in another network namespace"
        ) from None
    # Anyone can take an abstract name once its holder has died.
    listener = protocol.peer_uid(connection.getsockopt)
    if listener not in (0, mount.owner):
        raise Unreachable(mount, f"another user (uid {listener}) listens on its control socket")


def _await_reply(
    connection: socket.socket, on_progress: Callable[[protocol.Progress], None]
) -> msgspec.Raw:
    decoder = msgspec.json.Decoder(protocol.Message)
    with connection.makefile("rb") as lines:
        for message in map(decoder.decode, lines):
            match message:
                case protocol.Progress():
                    on_progress(message)
                case protocol.Success():
                    return message.reply
                case protocol.Failure():
                    raise message.error()
    raise EOFError
