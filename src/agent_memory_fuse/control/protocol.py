"""The control socket's protocol, shared by both ends.

The socket is abstract, has a random name, and is published as the mount's source, so that the
mount table alone leads to it. A connection carries one call: a `Request` one way, then any number
of `Heartbeat` and `Progress` messages and one `Success` or `Failure`. Each is a line of JSON.
"""

import socket
import struct
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, get_args

import msgspec

from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError

SOURCE_PREFIX = "agent-memory-fuse:"
MAX_REQUEST_BYTES = 64 * 1024 * 1024
HEARTBEAT_INTERVAL = 2
SILENCE_LIMIT = 10
NOT_UNDERSTOOD = (
    "the mount doesn't understand this request; if it runs another version, mount again"
)

ReplyT = TypeVar("ReplyT")


class Caller(Protocol):
    async def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        """Report a step. If the caller has gone, the operation ends here, never in mid-write."""


class Request(msgspec.Struct, Generic[ReplyT], frozen=True, tag=True, tag_field="command"):
    """A command: `class Count(Request[int], frozen=True)` is answered with an int.

    The class's name identifies it on the wire.
    """

    # It changes something, or plans to unless it is a `dry_run`. A read-only command sends none.
    writes: ClassVar[bool] = False

    async def answer(self, context: Any, caller: Caller, /) -> ReplyT:
        """It sets its own deadlines, and raises StoreError or ConfigError."""
        raise ConfigError(NOT_UNDERSTOOD)

    @classmethod
    def reply_type(cls) -> Any:
        return get_args(vars(cls)["__orig_bases__"][0])[0]


class Heartbeat(msgspec.Struct, frozen=True, tag=True):
    """Tells a long call from a stuck daemon."""


class Progress(msgspec.Struct, frozen=True, tag=True):
    label: str
    done: int = 0
    total: int | None = None


class Success(msgspec.Struct, frozen=True, tag=True):
    reply: msgspec.Raw


class Failure(msgspec.Struct, frozen=True, tag=True):
    """A StoreError or, with no reason, a ConfigError."""

    message: str
    reason: Reason | None = None
    http_status: int | None = None
    service_code: str | None = None
    request_id: str | None = None
    outcome_open: bool = False

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if not isinstance(error, StoreError):
            return cls(str(error))
        return cls(**{name: getattr(error, name) for name in cls.__struct_fields__})

    def error(self) -> StoreError | ConfigError:
        if self.reason is None:
            return ConfigError(self.message)
        return StoreError(**msgspec.structs.asdict(self))


Message = Heartbeat | Progress | Success | Failure


def line(message: Request[Any] | Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def address(source: str) -> str:
    """The socket of the mount with this source."""
    return "\0" + source


def peer_uid(getsockopt: Callable[[int, int, int], bytes]) -> int:
    """The user at the other end of a socket. Like a mount, it needs Linux."""
    layout = struct.Struct("iII")
    _pid, uid, _gid = layout.unpack(getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))
    return int(uid)
