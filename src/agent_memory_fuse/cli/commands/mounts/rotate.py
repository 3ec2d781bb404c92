"""`rotate-credential`."""

import errno
import os

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.app.runtime.blocking import read_credential_from_stdin, within
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.options.common import MOUNTPOINT, setting
from agent_memory_fuse.cli.options.credential import stdin_timeout_option
from agent_memory_fuse.cli.output import complain, say
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control import protocol
from agent_memory_fuse.control.mount_table import MountEntry, require_mount_at
from agent_memory_fuse.daemon.requests import ROTATION_XATTR, RotateCredential
from agent_memory_fuse.model.credentials import parse_credential
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError


@command(f"{PROGRAM} rotate-credential --mountpoint ~/memory < sts.json")
@setting("--mountpoint", "A running mount.", type=MOUNTPOINT, required=True)
@stdin_timeout_option
def rotate_credential(mountpoint: str, credential_stdin_timeout: float) -> None:
    """Swap a running mount's credential for the one on stdin.

    It is JSON, apikey:KEY, aksk:ID:SECRET or sts:ID:SECRET:TOKEN. Open files stay open, and bad
    input leaves the old credential in place.
    """
    mount = require_mount_at(mountpoint)
    if os.isatty(0):
        complain("paste the credential, then press Enter and Ctrl-D")
    credential = read_credential_from_stdin(credential_stdin_timeout)
    parse_credential(credential, allow_bare_key=False)  # the xattr route couldn't say what is wrong
    try:
        control_client.call(mount, RotateCredential(credential))
    except control_client.Unreachable:
        _rotate_by_xattr(mount, credential)
    say("credential rotated")


def _rotate_by_xattr(mount: MountEntry, credential: bytes) -> None:
    path = mount.mountpoint
    try:
        within(protocol.SILENCE_LIMIT, lambda: os.setxattr(path, ROTATION_XATTR, credential))
    except PermissionError:
        raise StoreError(
            Reason.AUTH_REJECTED,
            f"{path} refused this user: it takes its owner, or root if mounted with --allow-other",
        ) from None
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise ConfigError(f"{path} refused the credential; its log says why") from None
        cause = error.strerror or "it doesn't answer"
        raise control_client.Unreachable(mount, cause) from None
