"""Where AppArmor lets fusermount3 mount. Ubuntu confines it from 25.04 on.

Only root can ask the kernel what is loaded, so this reads the profile's files. It doesn't know all
of their language, and takes what it doesn't know to allow the mount.
"""

import re
from collections import defaultdict
from pathlib import Path

from agent_memory_fuse.control.mount_table import FILESYSTEM_TYPE
from agent_memory_fuse.model.errors import ConfigError

_ENABLED = Path("/sys/module/apparmor/parameters/enabled")
_POLICY = Path("/etc/apparmor.d")
_PROFILE = "fusermount3"

_INCLUDE = re.compile(r'^\s*#?include\s+(?:if\s+exists\s+)?[<"](.+?)[>"]', re.MULTILINE)
_VARIABLE = re.compile(r"^\s*(@\{\w+\})\s*\+?=(.*)", re.MULTILINE)
_MOUNT_RULE = re.compile(r"^\s*(?:(?:audit|allow)\s+)*mount\b(.*),\s*$", re.MULTILINE)
_PATTERN_PART = re.compile(r"@\{\w+\}|\*\*|\[.*?\]|\\?.")
_WILDCARDS = {
    "**": "(?:.+|(?<!/))",  # after a slash, stars need a name
    "*": "(?:[^/]+|(?<!/))",
    "?": "[^/]",
    "{": "(?:",
    ",": "|",
    "}": ")",
    "/": "(?:/|(?<=/))",  # repeated slashes count as one
}


def check(mountpoint: str) -> str:
    """`mountpoint` is absolute, with no symlink in it."""
    policy = _enforced_policy()
    if not policy:
        return f"doesn't confine {_PROFILE}"
    if _allows(policy, mountpoint):
        return f"lets {_PROFILE} mount at {mountpoint}"
    folder = '"' + re.sub(r'([][*?{}^"\\@,])', r"\\\1", mountpoint) + '/"'
    raise ConfigError(
        f"AppArmor doesn't let {_PROFILE} mount at {mountpoint}. Use a folder in your home or "
        f"under /mnt, /media or /tmp. Or, as root, add the lines "
        f"`mount fstype={FILESYSTEM_TYPE} -> {folder},` and `umount {folder},` to "
        f"{_POLICY}/local/{_PROFILE}, and run `apparmor_parser -r {_POLICY}/{_PROFILE}`"
    )


def _enforced_policy() -> str:
    try:
        if _ENABLED.read_text().strip() != "Y":
            return ""
        if any((_POLICY / off / _PROFILE).exists() for off in ("disable", "force-complain")):
            return ""
        policy = re.sub(r"(^|\s)#.*", "", _with_includes(_POLICY / _PROFILE, set()))
    except OSError:
        return ""
    return "" if re.search(r"flags\s*=\s*\([^)]*(complain|unconfined)", policy) else policy


def _with_includes(path: Path, seen: set[Path]) -> str:
    if path in seen or not path.exists():
        return ""
    seen.add(path)
    if path.is_dir():
        return "\n".join(_with_includes(file, seen) for file in sorted(path.iterdir()))
    text = path.read_text(errors="replace")
    return _INCLUDE.sub(lambda include: _with_includes(_POLICY / include[1], seen), text)


def _allows(policy: str, mountpoint: str) -> bool:
    variables: dict[str, list[str]] = defaultdict(list)
    for name, values in _VARIABLE.findall(policy):
        variables[name] += [value.strip('"') for value in values.split()]

    def translate(part: re.Match[str]) -> str:
        text = part[0]
        if text.startswith("@{"):
            choices = (_PATTERN_PART.sub(translate, value) for value in variables.get(text, ["**"]))
            return f"(?:{'|'.join(choices)})"
        return text if text[0] == "[" else _WILDCARDS.get(text, re.escape(text[-1]))

    path = f"{mountpoint}/"
    targets = [rule.partition("->")[2].strip(' \t"') for rule in _MOUNT_RULE.findall(policy)]
    try:
        return not targets or any(
            re.fullmatch(_PATTERN_PART.sub(translate, target or "**"), path) for target in targets
        )
    except (re.error, RecursionError):
        return True
