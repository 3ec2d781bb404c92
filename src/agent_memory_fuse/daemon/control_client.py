"""The calling end of the control socket. Plain sockets, so that short commands start quickly."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import msgspec

from agent_memory_fuse.daemon import control
from agent_memory_fuse.daemon.mount_table import MountEntry
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError

ReplyT = TypeVar("ReplyT")


class Unreachable(StoreError):
    """The mount's process isn't listening here. Nothing was sent."""

    def __init__(self, mount: MountEntry, cause: str) -> None:
        super().__init__(Reason.NETWORK, f"can't reach the mount at {mount.mountpoint}: {cause}")


def call(
    mount: MountEntry,
    request: control.Request[ReplyT],
    on_progress: Callable[[control.Progress], None] = lambda progress: None,
) -> ReplyT:
    """Have the mount's process carry out `request`. Raises what its handler raised.

    A call may take any time, but fails if the process falls silent.
    """
    envelope = _encode(request)
    require_control_of(mount)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(control.SILENCE_LIMIT)
        _connect(connection, mount)
        try:
            with suppress(ConnectionError):  # it may have refused us already, with a reason
                connection.sendall(envelope)
            reply = _await_reply(connection, on_progress)
            return cast(ReplyT, msgspec.json.decode(reply, type=request.reply_type()))
        except TimeoutError:
            reason, problem = Reason.TIMEOUT, f"was silent for {control.SILENCE_LIMIT}s"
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


def _encode(request: control.Request[ReplyT]) -> bytes:
    try:
        envelope = control.line(control.Envelope(type(request).__name__, control.raw(request)))
    except UnicodeEncodeError:
        raise ConfigError("an argument is not UTF-8") from None
    if len(envelope) > control.MAX_REQUEST_BYTES:
        raise ConfigError(f"a mount takes requests of up to {control.MAX_REQUEST_BYTES >> 20} MiB")
    return envelope


def _connect(connection: socket.socket, mount: MountEntry) -> None:
    if not mount.source.startswith(control.SOURCE_PREFIX):
        raise Unreachable(mount, "it has no control socket")
    try:
        connection.connect(control.address(mount.source))
    except OSError:
        raise Unreachable(
            mount, "its process has ended (mount again), or runs in another network namespace"
        ) from None
    # Anyone can take an abstract name once its holder has died.
    listener = control.peer_uid(connection.getsockopt(*control.PEER_OPTION))
    if listener not in (0, mount.owner):
        raise Unreachable(mount, f"another user (uid {listener}) listens on its control socket")


def _await_reply(
    connection: socket.socket, on_progress: Callable[[control.Progress], None]
) -> msgspec.Raw:
    decoder = msgspec.json.Decoder(control.Message)
    with connection.makefile("rb") as lines:
        for message in map(decoder.decode, lines):
            match message:
                case control.Progress():
                    on_progress(message)
                case control.Success():
                    return message.reply
                case control.Failure():
                    raise message.error()
    raise EOFError
