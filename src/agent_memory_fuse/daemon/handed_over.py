"""The mountpoint `/dev/fd/N`: a privileged parent has mounted /dev/fuse, and passed it on as N.

We don't know where that mount is, and only the parent can remove it.
"""

import os
import re
import select
import stat

from agent_memory_fuse.model.errors import ConfigError

_FUSE_DEVICE = (10, 229)


def descriptor_of(path: str) -> int | None:
    """None for an ordinary mountpoint, which the descriptor of a folder is too."""
    match = re.fullmatch(r"/dev/fd/([0-9]{1,9})", path)
    return int(match[1]) if match and not os.path.isdir(path) else None


def claim(descriptor: int) -> str:
    """Make it ready for serving, or raise ConfigError."""
    path = f"/dev/fd/{descriptor}"
    try:
        status = os.fstat(descriptor)
    except OSError:
        raise ConfigError(f"{path} is not open; the parent must let it be inherited") from None
    if not stat.S_ISCHR(status.st_mode) or status.st_rdev != os.makedev(*_FUSE_DEVICE):
        raise ConfigError(f"{path} is neither a folder nor an open /dev/fuse")
    poll = select.poll()
    poll.register(descriptor, select.POLLERR)
    if poll.poll(0):
        raise ConfigError(f"{path} is not mounted; the parent must mount it with fd={descriptor}")
    os.set_blocking(descriptor, True)  # pyfuse3 takes EAGAIN for a failure
    os.set_inheritable(descriptor, False)  # while a child held it, callers would hang after our end
    return f"{path} was mounted by the parent"
