"""Reads a profile from the settings file, and checks it."""

import difflib
import os
import re
import stat
import tomllib
from collections import ChainMap
from collections.abc import Callable, Iterable
from datetime import date
from pathlib import Path
from typing import Any

import click
from platformdirs import user_config_path

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.cli.options.values import refuse_secret
from agent_memory_fuse.cli.output import complain
from agent_memory_fuse.model.errors import ConfigError

_MAX_BYTES = 1024 * 1024
# tomllib's time and memory grow with the square of a key's parts.
_MAX_KEY_PARTS = 16
_DOTTED_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(f"(?:{_DOTTED_PART}){{{_MAX_KEY_PARTS}}}")
_LONGEST_QUOTE = 200
_VALUES = "; a value is true, false, a number, or text in straight 'quotes'"

# By key. Going through them all imports every command.
Settings = Callable[[], Iterable[tuple[str, click.Parameter]]]


def load(file: str | None, name: str | None, settings: Settings) -> ChainMap[str, Any]:
    """What the profile `name` gives, over the top of the file. A value is a text, or a list."""
    path = Path(os.path.expanduser(file or user_config_path(PROGRAM) / "config.toml")).absolute()
    top, is_public = _read(path, settings)
    profiles = top.pop("profiles", {})
    if not (isinstance(profiles, dict) and all(isinstance(p, dict) for p in profiles.values())):
        raise ConfigError(f"{path}: each profile needs a heading such as [profiles.NAME]")
    given = ChainMap({}, _checked(top, str(path), path.parent, settings))
    if name is not None:
        if name not in profiles:
            known = ", ".join(profiles) or "none"
            raise ConfigError(f"{path} has no [profiles.{name}]; it has {known}")
        given |= _checked(profiles[name], f"{path}, profile {name}", path.parent, settings)
    if "credential" in given and is_public:
        complain(f"anyone can read the credential in {path}; restrict it with chmod 600")
    return given


def as_key(word: str) -> str:
    return word.strip().lstrip("-").lower().replace("_", "-")


def _read(path: Path, settings: Settings) -> tuple[dict[str, Any], bool]:
    """The content, and whether every user may read it."""
    try:
        with path.open("rb") as file:
            data, mode = file.read(_MAX_BYTES + 1), os.fstat(file.fileno()).st_mode
    except OSError as error:
        raise ConfigError(f"can't read the settings file {path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is larger than a settings file may be, which is 1 MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it with that encoding") from None
    if key := _LONG_KEY.search(text):
        line = text.count("\n", 0, key.start()) + 1
        raise ConfigError(f"{path}, line {line}: a key may have {_MAX_KEY_PARTS} dotted parts")
    try:
        return tomllib.loads(text), bool(mode & stat.S_IROTH)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML: {_explain(str(error), text, settings)}") from None


def _explain(cause: str, text: str, settings: Settings) -> str:
    """The parser's cause, and its line, without the words of one that may hold a secret."""
    if not (place := re.search(r"\(at line (\d+), column \d+\)$|\(at end of document\)$", cause)):
        return cause
    line = text.split("\n")[int(place[1]) - 1] if place[1] else text.rstrip().rpartition("\n")[2]
    line = line.removesuffix("\r")[:_LONGEST_QUOTE]
    keys = {"profiles", *dict(settings())}
    key = as_key(re.findall(r"[\w-]+|$", line)[0])
    if key not in keys or re.search("credential|@", line, re.IGNORECASE):
        line = re.sub(r"[\w-]+", lambda word: word[0] if as_key(word[0]) in keys else "***", line)
    hint = _VALUES if cause.startswith("Invalid value") else ""
    return f"{cause}: {line.encode('ascii', 'backslashreplace').decode()}{hint}"


def _checked(table: dict[str, Any], place: str, folder: Path, settings: Settings) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for word, value in table.items():
        try:
            if isinstance(value, dict):
                raise ConfigError("no such table; a profile's heading is [profiles.NAME]")
            if (key := as_key(word)) in checked:
                raise ConfigError("it is given twice")
            setting = _setting(key, settings)
            each = value if setting.multiple and isinstance(value, list) else [value]
            texts = [_as_typed(one, setting, folder) for one in each]
            checked[key] = texts if setting.multiple else texts[0]
        except (ConfigError, click.BadParameter) as error:
            raise ConfigError(f"{place}: {word}: {error}") from None
    return checked


def _setting(key: str, settings: Settings) -> click.Parameter:
    for known, setting in settings():
        if known == key:
            return setting
    alike = difflib.get_close_matches(key, dict(settings()), n=1)
    raise ConfigError("no such setting" + "".join(f"; did you mean {key}?" for key in alike))


def _as_typed(value: object, setting: click.Parameter, folder: Path) -> str:
    """The value as its flag would take it, once it is known to be good."""
    is_switch = isinstance(setting.type, click.types.BoolParamType)
    # TOML turns the mode 0o644 into 420, which would read as another mode.
    kinds = str if setting.type.name == "mode" else str | int | date
    if not isinstance(value, kinds) or (isinstance(value, bool) and not is_switch):
        raise ConfigError("it must be " + ("true or false" if is_switch else "in quotes"))
    if not (text := str(value).strip()):
        raise ConfigError("it is empty")
    if "\0" in text:
        raise ConfigError("it holds a NUL")
    if isinstance(setting.type, click.Path):
        refuse_secret(text)
        text = str(folder / os.path.expanduser(text))
    setting.type.convert(text, setting, None)
    return text
