"""What mounting needs of this machine. A check says what it found, or raises ConfigError."""

import importlib
import os
import re
import stat
from pathlib import Path

from agent_memory_fuse.control import mount_table
from agent_memory_fuse.daemon import apparmor
from agent_memory_fuse.daemon.mountpoint import find_fusermount
from agent_memory_fuse.model.errors import ConfigError

_DEVICE = "/dev/fuse"
_FUSE_CONF = Path("/etc/fuse.conf")
_CAP_SYS_ADMIN = 1 << 21
_SQLITE_MAGIC = b"SQLite format 3\0"
_STATUS = Path("/proc/self/status")
WITHOUT_FUSE = "Or do without FUSE: `sync` and `run --sync` keep an ordinary folder in step"


def check_binding() -> str:
    try:
        importlib.import_module("pyfuse3")
    except ImportError as error:
        raise ConfigError(
            f"mounting needs pyfuse3 and libfuse 3 ({error}); `scripts/setup` installs them. "
            + WITHOUT_FUSE
        ) from None
    return "loads"


def require_proc() -> None:
    if not _STATUS.exists():
        raise ConfigError(f"mounting needs /proc; mount it. {WITHOUT_FUSE}")


def check_device() -> str:
    try:
        os.close(os.open(_DEVICE, os.O_RDWR))
    except PermissionError:
        raise ConfigError(
            f"this user may not open {_DEVICE}; as root, run `chmod 666 {_DEVICE}`, "
            f"or start the container with --device {_DEVICE}. {WITHOUT_FUSE}"
        ) from None
    except OSError as error:
        raise ConfigError(
            f"{_DEVICE} is missing ({error.strerror}); run `modprobe fuse`, "
            f"or start the container with --device {_DEVICE}. {WITHOUT_FUSE}"
        ) from None
    return "opens for reading and writing"


def check_privilege(*, allow_other: bool) -> str:
    if _process_flags("CapEff") & _CAP_SYS_ADMIN:
        return "has CAP_SYS_ADMIN"
    if not _process_flags("CapBnd") & _CAP_SYS_ADMIN:
        raise ConfigError(
            "mounting needs CAP_SYS_ADMIN; start the container with --cap-add SYS_ADMIN. "
            + WITHOUT_FUSE
        )
    fusermount = find_fusermount()
    if not os.stat(fusermount).st_mode & stat.S_ISUID:
        raise ConfigError(f"{fusermount} is not setuid; as root, run `chmod u+s {fusermount}`")
    if _process_flags("NoNewPrivs"):
        raise ConfigError(
            f"no_new_privs keeps {fusermount} from mounting; turn off NoNewPrivileges in "
            f"systemd, or allow privilege escalation in the container. {WITHOUT_FUSE}"
        )
    if allow_other and os.getuid() != 0 and not _others_may_be_allowed():
        raise ConfigError(f"--allow-other needs the line user_allow_other in {_FUSE_CONF}")
    return f"mounts through {fusermount}"


def check_apparmor(mountpoint: str) -> str:
    if _process_flags("CapEff") & _CAP_SYS_ADMIN:
        return "mounting needs no fusermount3"
    return apparmor.check(mount_table.resolve(mountpoint))


def check_folder(path: Path) -> str:
    if os.path.exists(path) and not path.is_dir():
        raise ConfigError(f"{path} is not a folder; choose another place")
    return _check_writable(path)


def check_database(path: Path) -> str:
    """By its first bytes, since SQLite would create files beside it."""
    found = _check_writable(path)
    if not path.exists():
        return found
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_SQLITE_MAGIC)) in (b"", _SQLITE_MAGIC):
                return found
    raise ConfigError(f"{path} is not a database; give another --database")


def _check_writable(path: Path) -> str:
    """Whether `path` can be written to, or created, which is left undone."""
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    if not os.access(nearest, os.R_OK | os.W_OK) or not (nearest == path or nearest.is_dir()):
        raise ConfigError(f"can't write to {path}; choose another place, or correct {nearest}")
    return str(path) if nearest == path else f"{path} will be created"


def _process_flags(name: str) -> int:
    require_proc()
    status = _STATUS.read_text(errors="replace")
    match = re.search(rf"^{name}:\s*(\w+)", status, re.MULTILINE)
    return int(match[1], 16) if match else 0


def _others_may_be_allowed() -> bool:
    try:
        lines = _FUSE_CONF.read_bytes().splitlines()
    except PermissionError:
        return True  # only fusermount can tell
    except FileNotFoundError:
        return False
    return any(line.partition(b"#")[0].strip() == b"user_allow_other" for line in lines)
