"""The control commands of every mount, and their replies."""

from datetime import datetime

import msgspec

from agent_memory_fuse.core.recovery import Copy
from agent_memory_fuse.core.status import FilesystemStatus
from agent_memory_fuse.daemon.control import Request
from agent_memory_fuse.model.errors import FailureClass

ROTATION_XATTR = "user.agent-memory-fuse.rotate-credential"


class Problem(msgspec.Struct, frozen=True):
    failure_class: FailureClass = msgspec.field(name="class")
    message: str


class MountStatus(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    pid: int
    endpoint: str  # or the database of a local mount
    store: str
    scope: str
    session: str
    dialect: str | None
    at: datetime | None
    credential_kind: str | None  # None on a local mount
    credential_expires_at: datetime | None
    filesystem: FilesystemStatus
    recovery_folder: str
    recovery_copies: int  # of this store and scope
    requests: dict[str, int]  # by action
    request_errors: dict[str, int]  # by reason, those that a retry overcame included
    problem: Problem | None  # None if the mount is healthy


class GetStatus(Request[MountStatus], frozen=True):
    pass


class RotateCredential(Request[None], frozen=True):
    credential: bytes


class AwaitShutdown(Request[int | None], frozen=True):
    """Sends one Progress once it is watching, and then expects an unmount.

    The reply is how many files couldn't be stored, or None if the mount goes on.
    """


class ApplyCopy(Request[bool], frozen=True):
    """The reply is False if the file already had this very content."""

    copy: Copy
    content: bytes
    to: str | None
    force: bool
