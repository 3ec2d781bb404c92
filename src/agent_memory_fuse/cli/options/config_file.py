"""Reads a profile from the settings file, and checks it."""

import difflib
import os
import stat
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import click
from platformdirs import user_config_path

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.cli.options.settings import Given, Setting, Source
from agent_memory_fuse.cli.options.values import refuse_secret
from agent_memory_fuse.cli.output import complain
from agent_memory_fuse.model.errors import ConfigError

_MAX_BYTES = 1024 * 1024

Settings = Callable[[], Iterable[Setting]]


def load(file: str | None, name: str | None, settings: Settings) -> dict[str, Given]:
    """By key: what the top of the file gives, and over that the profile `name`."""
    path = Path(os.path.expanduser(file or user_config_path(PROGRAM) / "config.toml")).absolute()
    top, is_public = _read(path)
    profiles = top.pop("profiles", {})
    if not (isinstance(profiles, dict) and all(isinstance(p, dict) for p in profiles.values())):
        raise ConfigError(f"{path}: each profile needs a heading such as [profiles.NAME]")
    given = dict(_Table(path, None, settings).check(top))
    if name is not None:
        if name not in profiles:
            known = ", ".join(profiles) or "none"
            raise ConfigError(f"{path} has no [profiles.{name}]; it has {known}")
        given.update(_Table(path, name, settings).check(profiles[name]))
    if "credential" in given and is_public:
        complain(f"anyone can read the credential in {path}; restrict it with chmod 600")
    return given


def as_key(word: str) -> str:
    return word.strip().lstrip("-").lower().replace("_", "-")


def _read(path: Path) -> tuple[dict[str, Any], bool]:
    """The content, and whether every user may read it."""
    try:
        with path.open("rb") as file:
            data, mode = file.read(_MAX_BYTES + 1), os.fstat(file.fileno()).st_mode
    except OSError as error:
        raise ConfigError(f"can't read the settings file {path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is larger than a settings file may be, which is 1 MiB")
    try:
        return tomllib.loads(data.decode("utf-8-sig")), bool(mode & stat.S_IROTH)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it with that encoding") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML: {error}. Text goes in 'quotes'") from None


@dataclass(frozen=True, slots=True)
class _Table:
    file: Path
    profile: str | None  # None at the top of the file
    settings: Settings

    def check(self, table: dict[str, object]) -> Iterator[tuple[str, Given]]:
        place = f"{self.file}, profile {self.profile}" if self.profile else self.file
        source = Source.PROFILE if self.profile else Source.TOP_OF_FILE
        seen = set()
        for word, value in table.items():
            try:
                if isinstance(value, dict):
                    raise ConfigError("no such table; a profile's heading is [profiles.NAME]")
                if (key := as_key(word)) in seen:
                    raise ConfigError("it is given twice")
                seen.add(key)
                yield key, Given(self._as_typed(value, self._setting(key)), source)
            except (ConfigError, click.BadParameter) as error:
                raise ConfigError(f"{place}: {word}: {error}") from None

    def _setting(self, key: str) -> Setting:
        for setting in self.settings():
            if setting.key == key:
                return setting
        alike = difflib.get_close_matches(key, {setting.key for setting in self.settings()}, n=1)
        raise ConfigError("no such setting" + "".join(f"; did you mean {key}?" for key in alike))

    def _as_typed(self, value: object, setting: Setting) -> str:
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
            text = str(self.file.parent / os.path.expanduser(text))
        setting.type.convert(text, setting, None)
        return text
