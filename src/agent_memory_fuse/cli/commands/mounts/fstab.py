"""`mount -t fuse.agent-memory-fuse` and fstab, which reach this program through mount.fuse3."""

import os
import pwd
import shlex
from contextlib import suppress
from pathlib import Path

import click

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.app.runtime.options import MountOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.mounts.mount import log_file_option, mount_in_background
from agent_memory_fuse.cli.options.common import mountpoint_argument
from agent_memory_fuse.cli.options.config_file import as_key
from agent_memory_fuse.cli.options.mount import mount_options
from agent_memory_fuse.cli.options.profiles import Context
from agent_memory_fuse.cli.output import complain
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control import mount_table
from agent_memory_fuse.daemon.requests import GetStatus, place_of
from agent_memory_fuse.model.errors import ConfigError, StoreError

NO_PROFILE = "none"
# For mount(8) and systemd, or added unasked. Every mount is nosuid, nodev and noatime.
_NOT_OURS = {
    *("defaults", "rw", "auto", "noauto", "nofail", "-netdev", "comment", "exec", "async"),
    *("user", "users", "nouser", "owner", "group", "dev", "nodev", "suid", "nosuid"),
    *("atime", "noatime", "relatime", "nodiratime"),
}


def main(program: click.Command, source: str, mountpoint: str, options: str) -> object:
    _use_own_home()
    flags = [] if source == NO_PROFILE else [f"--profile={source}"]
    flags += filter(None, map(_as_flag, _split(options)))
    root = Context(program, info_name=PROGRAM)  # so that a profile may hold other commands' keys
    return _mount.main([*flags, "--", mountpoint], "mount", parent=root, standalone_mode=False)


def _split(options: str) -> list[str]:
    """No shell reads fstab, so quotes arrive here. Kept, they would name another scope."""
    words = shlex.shlex(options, posix=True)
    words.whitespace, words.whitespace_split = ",", True
    words.commenters = words.escape = ""
    try:
        return list(words)
    except ValueError:
        raise ConfigError("a quote in the mount options isn't closed") from None


def _as_flag(option: str) -> str | None:
    word, equals, value = option.partition("=")
    key = as_key(word)
    if not key or key.startswith("x-") or word.replace("_", "-") in _NOT_OURS:
        return None
    if key == "noexec":  # which `user` implies
        complain("note: noexec has no effect on this mount")
        return None
    if key == "remount":
        raise ConfigError("a running mount can't change its options; unmount it, and mount again")
    if key == "credential":
        raise ConfigError("anyone can read mount options; use credential_file=PATH instead")
    return "--read-only" if key == "ro" else f"--{key}{equals}{value}"


def _use_own_home() -> None:
    """The option `setuid=USER` changes the user, but leaves root's HOME."""
    with suppress(KeyError):
        if os.geteuid() != 0 and os.environ.get("HOME") in (None, "/root"):
            os.environ["HOME"] = pwd.getpwuid(os.geteuid()).pw_dir


@command("mount -t fuse.agent-memory-fuse PROFILE /mnt/memory")
@log_file_option
@mount_options
@mountpoint_argument()
def _mount(options: MountOptions, mountpoint: str, log_file: Path | None) -> None:
    if not _is_mounted_already(options, mountpoint):
        click.get_current_context().exit(mount_in_background(options, mountpoint, log_file))


def _is_mounted_already(options: MountOptions, mountpoint: str) -> bool:
    """`mount -a` can't tell, since the source in the mount table isn't the one in fstab."""
    if (mount := mount_table.mount_at(mountpoint)) is None:
        return False
    try:
        found = control_client.call(mount, GetStatus())
    except StoreError:
        return False
    wanted = place_of(options.connection), options.connection.store, str(options.connection.scope)
    is_strict_enough = found.filesystem.read_only or not options.settings.read_only
    return (found.endpoint, found.store, found.scope) == wanted and is_strict_enough
